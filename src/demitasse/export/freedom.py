"""Which sizes of a net's inputs may change, found by trying other sizes, and which outputs' sizes follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from demitasse.errors import Error
from demitasse.export.builder import Sizes
from demitasse.net.net import Net
from demitasse.ops import Shape

Place = tuple[str, int]  # an input and one of its axes

# The axis of their tops that depends on the data.
_COUNTS_BY_DATA = {
    **dict.fromkeys(("DetectionOutput", "YoloDetectionOutput", "Yolov3DetectionOutput"), 2),
    **dict.fromkeys(("Filter", "NonMaxSuppression", "NonZero", "Proposal"), 0),
}


@dataclass
class Freedom:
    """Free sizes have names. The places that share a name must change together."""

    net: Net
    places: dict[str, list[Place]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.declared = {name: self.net.blobs[name].shape for name in self.net.inputs}
        self._trials: dict[str, tuple[int, dict[str, Shape]]] = {}  # for each name: a size, and the outputs

    def size(self, name: str) -> int:
        blob, axis = self.places[name][0]
        return self.declared[blob][axis]

    def reshape(self, sizes: Mapping[str, int]) -> bool:
        """Give the net these sizes, and the declared ones elsewhere. Returns whether it takes them."""
        shapes = {blob: list(shape) for blob, shape in self.declared.items()}
        for name, size in sizes.items():
            for blob, axis in self.places[name]:
                shapes[blob][axis] = size
        try:
            for blob, shape in shapes.items():
                self.net.blobs[blob].reshape(*shape)
            self.net.reshape()
        except Error:
            return False
        return True

    def _try(self, name: str, places: list[Place]) -> bool:
        # A little more is not enough: pooling's rounding lets a net of one size take its neighbours too.
        self.places[name] = places
        for size in (2 * self.size(name), 2 * self.size(name) - 1):
            if size > self.size(name) and self.reshape({name: size}):
                self._trials[name] = size, {blob: self.net.blobs[blob].shape for blob in self.net.outputs}
                return True
        del self.places[name]
        return False

    def _free(self, word: str, axis: int, inputs: list[str]) -> None:
        """Let each input change by itself if it can, and else together with the others of its size."""
        bound: dict[int, list[Place]] = {}

        def name(blob: str) -> str:
            return f"{blob}_{word}" if word in self.places else word

        for blob in inputs:
            if not self._try(name(blob), [(blob, axis)]):
                bound.setdefault(self.declared[blob][axis], []).append((blob, axis))
        for places in bound.values():
            if len(places) > 1:
                self._try(name(places[0][0]), places)

    def explore(self) -> None:
        types = {node.layer.type for node in self.net.nodes}
        ranks = {blob: len(shape) for blob, shape in self.declared.items()}
        if types & {"RNN", "LSTM"}:
            self._free("steps", 0, [blob for blob, rank in ranks.items() if rank])
            self._free("batch", 1, [blob for blob, rank in ranks.items() if rank > 1])
        else:
            self._free("batch", 0, [blob for blob, rank in ranks.items() if rank])
        if "SPP" not in types:  # its windows follow the image's size, and ONNX's are constants
            for word, axis in (("height", 2), ("width", 3)):
                self._free(word, axis, [blob for blob, rank in ranks.items() if rank == 4])
        self.reshape({})

    def input_sizes(self, blob: str) -> Sizes:
        names = {place: name for name, places in self.places.items() for place in places}
        return [names.get((blob, axis), size) for axis, size in enumerate(self.declared[blob])]

    def _output_size(self, blob: str, axis: int) -> int | str | None:
        size = self.net.blobs[blob].shape[axis]
        causes = [name for name, (_, shapes) in self._trials.items() if shapes[blob][axis] != size]
        if len(causes) == 1:
            tried, shapes = self._trials[causes[0]]
            if causes[0].endswith(("batch", "steps")) and (size, shapes[blob][axis]) == (
                self.size(causes[0]),
                tried,
            ):
                return causes[0]
        return f"{blob}_{axis}" if causes else size

    def output_sizes(self) -> dict[str, Sizes]:
        by_data: dict[str, range | list[int]] = {}
        for node in self.net.nodes:
            spec = node.layer.spec
            if any(blob in by_data for blob in spec.bottom):
                by_data |= {name: range(len(top.shape)) for name, top in zip(spec.top, node.tops)}
            elif spec.type in _COUNTS_BY_DATA:
                by_data |= {name: [_COUNTS_BY_DATA[spec.type]] for name in spec.top}
        return {
            blob: [
                f"{blob}_{axis}" if axis in by_data.get(blob, ()) else self._output_size(blob, axis)
                for axis in range(len(self.net.blobs[blob].shape))
            ]
            for blob in self.net.outputs
        }
