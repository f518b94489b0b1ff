"""A case in the words of a verbose line."""

from demitasse.workloads.benchdnn import attributes, tags
from demitasse.workloads.benchdnn.case import Case, Memory
from demitasse.workloads.benchdnn.descriptors import Problem
from demitasse.workloads.benchdnn.options import Driver
from demitasse.workloads.onednn import verbose

_PROPAGATIONS = {
    **dict.fromkeys(("FWD_B", "FWD_D"), "forward_training"),
    "FWD_I": "forward_inference",
    "BWD_D": "backward_data",
    **dict.fromkeys(("BWD_W", "BWD_WB"), "backward_weights"),
    "BWD_DW": "backward",
}


def _memory(case: Case, memory: Memory) -> str:
    strides = "x".join(map(str, memory.format.strides)) if isinstance(memory.format, tags.Strided) else ""
    flags = "f0"
    if memory.role == "bia" and "bia-mask" in case.options:
        flags += f"_mask{case.options['bia-mask']}"
    if memory.role == "dst" and case.options.get("oflag"):
        masks = {flag[0]: flag[1] for flag in attributes.split(case.options["oflag"])}
        fields = [(1, "s8m", masks.get("s8s8_comp")), (8, "zpm", masks.get("zp_comp"))]
        flags = f"f{sum(bit for bit, _, mask in fields if mask)}"
        flags += "".join(f":{key}{mask}" for _, key, mask in fields if mask)
    if memory.role == "src" and case.options.get("grouped"):
        axis, count, *_ = case.options["grouped"].split(":")
        return f"src:{memory.type.name}::sparse:grouped:{axis}:{count}::f0"
    own = memory.role, memory.type.name, memory.tag
    return verbose.memory(*own, is_chosen=memory.is_chosen, strides=strides, flags=flags)


def primitive(driver: Driver, case: Case, problem: Problem, kernel: str) -> verbose.Primitive:
    has_direction = "dir" in case.options or "prop" in case.options
    return verbose.Primitive(
        driver.primitive,
        kernel,
        _PROPAGATIONS[case.direction] if has_direction else "undef",
        " ".join(_memory(case, memory) for memory in case.memories),
        " ".join(f"{name}:{'+'.join(own.values())}" for name, own in case.applied.items() if own),
        driver.auxiliary(case.options),
        problem.in_full(),
    )
