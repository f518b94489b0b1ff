"""The passes that turn a graph of tensors into steps for one kind of device, in their order."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from demitasse.errors import ModelError
from demitasse.passes import (
    constants,
    decompose,
    defer,
    flatten,
    fuse,
    hoist,
    layouts,
    loops,
    outputs,
    pairs,
    printing,
    quantize,
    recompute,
    schedule,
    share,
    siblings,
    simplify,
    softmax,
    store,
    thin,
    types,
)
from demitasse.passes.graph import Graph, Target
from demitasse.passes.step_list import StepList

PASSES: dict[str, Callable[[Any, Target], Any]] = {
    "decompose": decompose.run,
    "recompute": recompute.run,
    "hoist": hoist.run,
    "simplify": simplify.run,
    "softmax": softmax.run,
    "quantize": quantize.run,
    "share": share.run,
    "thin": thin.run,
    "types": types.run,
    "outputs": outputs.run,
    "fuse": fuse.run,  # from here on, groups of tensors
    "layouts": layouts.run,  # from here on, steps on buffers
    "store": store.run,
    "constants": constants.run,
    "loops": lambda steps, target: loops.run(steps, target, lower),
    "defer": defer.run,
    "flatten": flatten.run,
    "pairs": pairs.run,
    "siblings": siblings.run,
    "schedule": schedule.run,
}
# Before the passes, and after the runtime has chosen the kernels and placed their buffers.
STAGES = ("trace", *PASSES, "allocate")


def show(stage: str, describe: Callable[[], str]) -> None:
    """Print, if DEMITASSE_PRINT_GRAPH names the stage."""
    if not (wanted := os.environ.get("DEMITASSE_PRINT_GRAPH", "").lower().replace(",", " ").split()):
        return
    if unknown := [name for name in wanted if name not in (*STAGES, "all")]:
        raise ModelError(
            f"DEMITASSE_PRINT_GRAPH names {unknown[0]!r}; it may name {', '.join(STAGES)} or all"
        )
    if stage in wanted or "all" in wanted:
        sys.stderr.write(f"# after {stage}\n{describe()}\n")


def results(graph: Graph, target: Target) -> Iterator[tuple[str, Any]]:
    """What each pass gives. The last is the list of steps."""
    result: Any = graph
    for stage in STAGES[:-1]:
        if stage in PASSES:
            result = PASSES[stage](result, target)
        show(stage, lambda: printing.describe(result))  # noqa: B023
        yield stage, result


def run_until(last: str, graph: Graph, target: Target) -> Any:
    """What the pass of this name gives."""
    return next(result for stage, result in results(graph, target) if stage == last)


def lower(graph: Graph, target: Target) -> StepList:
    return run_until(STAGES[-2], graph, target)
