"""What conv, deconv, ip and matmul share: their memories, and their factors' scales and zero points."""

from collections.abc import Iterable
from typing import NamedTuple

from demitasse import ops
from demitasse.devices.precision import Precision
from demitasse.ops.quantization import MOST_TERMS
from demitasse.ops.tensor import Cast, Operand, Shape, Tensor
from demitasse.ops.types import INT8, UINT8
from demitasse.workloads.benchdnn import attributes, data_types, tags
from demitasse.workloads.benchdnn.attributes import Masks
from demitasse.workloads.benchdnn.case import Case, Memory
from demitasse.workloads.benchdnn.fills import Fill, factor_fills

BIAS = Fill(gain=1 / 8)

_STEADY = ("common", "host_scalar", "0", "per_oc")
_POINT = ops.Window((1,), (1,), (0,), (1,))
_PRECISIONS: dict[str, Precision] = {"bf16": "bf16", "f16": "fp16"}


class Memories(NamedTuple):
    source: Memory
    weights: Memory
    bias: Memory | None
    target: Memory

    @classmethod
    def of(
        cls, case: Case, source: Shape, weights: Shape, bias: Shape, target: Shape, images: str
    ) -> "Memories":
        """`images` is the tag that `any` means for the source and the destination."""
        types, strides, options = case.each("dt", 3), case.strides(3), case.options
        bias_type = options["bia-dt"]
        if bias_type == data_types.UNDEFINED and case.direction.endswith("B"):
            bias_type = "f32"
        has_bias = bias_type != data_types.UNDEFINED and case.direction != "BWD_D"
        return cls(
            case.memory("src", source, types[0], options["stag"], images, strides[0]),
            case.memory("wei", weights, types[1], options["wtag"], tags.PLAIN, strides[1]),
            case.memory("bia", bias, bias_type) if has_bias else None,
            case.memory("dst", target, types[2], options["dtag"], images, strides[2]),
        )


def weights(case: Case, memory: Memory, fill: Fill) -> Tensor:
    """As in oneDNN, packing weights of any format is not timed."""
    return case.input(memory, fill, constant=memory.is_chosen)


def fills(case: Case, terms: int, target: Memory) -> tuple[Fill, Fill]:
    """For a forward product, in which scales may change along the sum."""
    entries = attributes.entries(case.options[attributes.SCALES])
    varying = [
        own for key, own in entries.items() if key != "dst" and (own.groups or own.policy not in _STEADY)
    ]
    return factor_fills(terms, target.type, attributes.SPREAD ** len(varying))


def choose_precision(case: Case, first: Memory, second: Memory) -> None:
    if first.type == second.type:
        case.precision = _PRECISIONS.get(first.type.name, "fp32")


class Factor(NamedTuple):
    values: Tensor
    zero_point: Operand = 0
    early_scale: Tensor | None = None  # one that changes along the sum
    late_scale: Operand = 1  # one that can wait for the sum

    @classmethod
    def of(cls, case: Case, argument: str, values: Tensor, summed: Iterable[int], masks: Masks) -> "Factor":
        zero_point = attributes.zero_point(case, argument, values.shape, masks)
        scale = attributes.scale(case, argument, values.shape, masks)
        if isinstance(scale, Tensor) and any(scale.shape[axis] > 1 for axis in summed):
            return cls(values, zero_point, scale)
        return cls(values, zero_point, None, scale)

    @property
    def is_bare(self) -> bool:
        return self.early_scale is None and self.zero_point == 0

    def real(self) -> Tensor:
        centred = self.values - self.zero_point
        return centred if self.early_scale is None else centred * self.early_scale


def as_bytes(source: Factor, weights: Factor, terms: int) -> tuple[Tensor, int] | None:
    """The source and its zero point, if the kernels for integers can take this product."""
    values, zero_point = source.values, source.zero_point
    if values.dtype not in (UINT8, INT8) or weights.values.dtype != INT8 or terms > MOST_TERMS:
        return None
    if not weights.is_bare or source.early_scale is not None or isinstance(zero_point, Tensor):
        return None
    if values.dtype == INT8:
        values, zero_point = Tensor(Cast(), [values + 128], values.shape, UINT8), zero_point + 128
    return (values, int(zero_point)) if zero_point in range(256) else None


def integer_product(rows: Tensor, columns: Tensor, zero_point: int) -> Tensor:
    """(M, K) by (N, K), as a convolution."""
    images, filters = rows.reshape(*rows.shape, 1), columns.reshape(*columns.shape, 1)
    return ops.convolve_integers(images, filters, zero_point, _POINT, (1,)).reshape(
        rows.shape[0], columns.shape[0]
    )
