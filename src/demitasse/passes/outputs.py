"""Give each output a tensor of its own, of a type that it can hold.

A tensor that goes to two outputs is then stored twice by the kernel that computes it, and not copied.
"""

from collections import defaultdict

from demitasse.ops.tensor import Cast, Read, Tensor
from demitasse.ops.types import SIXTEEN_BIT
from demitasse.passes.graph import Graph, Target, needed, unshaped


def run(graph: Graph, target: Target) -> Graph:
    outputs, claimed = {}, set()
    casts: dict[Tensor, list[Tensor]] = defaultdict(list)
    for key, tensor in graph.outputs.items():
        source, dtype = unshaped(tensor), graph.ports[key].dtype
        if not source.size or (isinstance(source.op, Read) and source.op.source == key):
            continue
        dtype = source.dtype if source.dtype in SIXTEEN_BIT else dtype
        if source in claimed or source.dtype != dtype:
            casts[source].append(Tensor(Cast(), [source], source.shape, dtype))
            source = casts[source][-1]
        claimed.add(source)
        outputs[key] = source
    order = [item for tensor in graph.tensors for item in (tensor, *casts.get(tensor, ()))]
    return Graph(needed(order, outputs.values()), outputs, graph.ports)
