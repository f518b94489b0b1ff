"""The ways to pool, each forward and backward, for the Pooling and SPP layers."""

from dataclasses import dataclass

from demitasse import ops
from demitasse.errors import ModelError
from demitasse.ops import Array, Shape, Tensor, Window, describe

_SIZE, _STRIDE = range(2)  # the rows of a kernel's `window`, which has a column for each of three axes


def pooled_shape(window: Window, inputs: Shape, *, round_up: bool) -> Shape:
    outputs = []
    for size, kernel, stride, pad in zip(inputs, window.size, window.stride, window.pad):
        if pad >= kernel:
            raise ModelError(
                f"the pad of {describe(window.pad)} must be less than the kernel of {describe(window.size)}"
            )
        count = (size + 2 * pad - kernel + (stride - 1) * round_up) // stride + 1
        # Caffe drops a last window that starts past the input, but only if some axis is padded.
        outputs.append(count - (any(window.pad) and (count - 1) * stride >= size + pad))
    if any(size < 1 for size in (*inputs, *outputs)):
        raise ModelError(
            f"an input of {describe(inputs)} is too small for the kernel of {describe(window.size)}"
        )
    return tuple(outputs)


@dataclass
class Method:
    window: Window
    inputs: Shape
    outputs: Shape

    def forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def backward(self, x: Tensor, diff: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def is_global(self) -> bool:
        """Then a reduction does the work, with a kernel that does not depend on the size of the image."""
        return self.window.size == self.inputs and not any(self.window.pad)

    def _sum(self, x: Tensor) -> Tensor:
        return (
            ops.total(x, range(2, x.rank)) if self.is_global else ops.sum_pool(x, self.window, self.outputs)
        )

    def _spread(self, diff: Tensor) -> Tensor:
        if self.is_global:
            return diff.broadcast(*diff.shape[:2], *self.inputs)
        return ops.sum_pool_gradient(diff, self.window, self.inputs)


class Largest(Method):
    def forward(self, x: Tensor) -> Tensor:
        if self.is_global:
            return ops.largest(x, range(2, x.rank))
        return ops.max_pool(x, self.window, self.outputs)

    def backward(self, x: Tensor, diff: Tensor) -> Tensor:
        return ops.max_pool_gradient(x, diff, self.window)


class Average(Method):
    def _shares(self) -> Tensor | float:
        return ops.window_shares(self.window, self.inputs, self.outputs, self.window.pad)

    def forward(self, x: Tensor) -> Tensor:
        return self._sum(x) * self._shares()

    def backward(self, x: Tensor, diff: Tensor) -> Tensor:
        shares = self._shares()
        # One share for all windows can go into the epilogue of the kernel, which saves a pass.
        return self._spread(diff * shares) if isinstance(shares, Tensor) else self._spread(diff) * shares


class Expected(Method):
    """Stochastic pooling in TEST: the average of a window, weighted by its own values."""

    def _scale(self, x: Tensor) -> Tensor:
        total = self._sum(x)
        return ops.where(total > 0, 1 / total, 0)

    def forward(self, x: Tensor) -> Tensor:
        return self._sum(x * x) * self._scale(x)

    def backward(self, x: Tensor, diff: Tensor) -> Tensor:
        scaled = diff * self._scale(x)
        return 2 * x * self._spread(scaled) - self._spread(scaled * self.forward(x))


def _at_tap(n: int, c: int, z: int, y: int, x: int, images: Array, window: Array, tap: int) -> float:
    height, width = int(window[_SIZE, 1]), int(window[_SIZE, 2])
    u = z * int(window[_STRIDE, 0]) + tap // width // height
    v = y * int(window[_STRIDE, 1]) + tap // width % height
    w = x * int(window[_STRIDE, 2]) + tap % width
    return (
        images[n, c, u, v, w] if u < images.shape[2] and v < images.shape[3] and w < images.shape[4] else 0.0
    )


def _draw(
    n: int, c: int, z: int, y: int, x: int, images: Array, window: Array, taps: int, noise: Array
) -> float:
    total = 0.0
    for tap in range(taps):
        total += _at_tap(n, c, z, y, x, images, window, tap)
    threshold, total = (1 - noise[n, c, z, y, x]) * total, 0.0
    for tap in range(taps):
        total += _at_tap(n, c, z, y, x, images, window, tap)
        if total >= threshold:
            return tap
    return 0


def _drawn(n: int, c: int, z: int, y: int, x: int, images: Array, window: Array, choices: Array) -> float:
    return _at_tap(n, c, z, y, x, images, window, int(choices[n, c, z, y, x]))


def _first_window(window: Array, axis: int, position: int) -> int:
    return max((position - int(window[_SIZE, axis])) // int(window[_STRIDE, axis]) + 1, 0)


def _give_back(n: int, c: int, u: int, v: int, w: int, diff: Array, window: Array, choices: Array) -> float:
    deep, down, across = int(window[_STRIDE, 0]), int(window[_STRIDE, 1]), int(window[_STRIDE, 2])
    total = 0.0
    for z in range(_first_window(window, 0, u), min(u // deep + 1, diff.shape[2])):
        for y in range(_first_window(window, 1, v), min(v // down + 1, diff.shape[3])):
            for x in range(_first_window(window, 2, w), min(w // across + 1, diff.shape[4])):
                row = (u - z * deep) * int(window[_SIZE, 1]) + v - y * down
                if int(choices[n, c, z, y, x]) == row * int(window[_SIZE, 2]) + w - x * across:
                    total += diff[n, c, z, y, x]
    return total


def _five_axes(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:2], *[1] * (5 - x.rank), *x.shape[2:])


class Drawn(Method):
    """Stochastic pooling in TRAIN: one value of each window, drawn in proportion to its size."""

    choices: Tensor  # the tap drawn in each window: from `draw`, or kept from the forward pass

    def _table(self) -> Tensor:
        window = self.window.in_three_dimensions()
        return ops.table([window.size, window.stride])

    def draw(self, x: Tensor, noise: Tensor) -> Tensor:
        noise = _five_axes(noise)
        return ops.compute(_draw, noise.shape, _five_axes(x), self._table(), self.window.taps, noise)

    def forward(self, x: Tensor) -> Tensor:
        y = ops.compute(_drawn, self.choices.shape, _five_axes(x), self._table(), self.choices)
        return y.reshape(*x.shape[:2], *self.outputs)

    def backward(self, x: Tensor, diff: Tensor) -> Tensor:
        gradient = ops.compute(_give_back, _five_axes(x).shape, _five_axes(diff), self._table(), self.choices)
        return gradient.reshape(*x.shape)
