"""Pictures of where a classifier goes wrong: a confusion matrix, and a sheet of the worst mistakes."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from demitasse.data.images import Pixels
from demitasse.reports.terminal import printable

SHEET_PICTURES = 24

_COLUMNS, _THUMBNAIL = 6, 256
_MOST_CLASSES = 40  # in the matrix. Of more, it shows those that are confused the most
_LONGEST = 26  # letters in a line of a caption


def _short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 + 1 :]}"


@contextmanager
def _figure(width: float, height: float, file: io.BytesIO) -> Iterator[Any]:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}), warnings.catch_warnings():  # a $ in a name is no formula
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        figure.savefig(file, format="png")


def confusion_matrix(counts: Sequence[Sequence[int]], names: Sequence[str]) -> bytes:
    """A row for each true class, shaded by its shares."""
    matrix = np.array(counts)
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    confusions = matrix.sum(0) + matrix.sum(1) - 2 * matrix.diagonal()
    shown = np.sort(np.argsort(-confusions, kind="stable")[:_MOST_CLASSES])
    matrix, shares = matrix[np.ix_(shown, shown)], shares[np.ix_(shown, shown)]
    side, file = 3.5 + 0.38 * len(shown), io.BytesIO()
    with _figure(side, side, file) as figure:
        axes, labels = figure.subplots(), [_short(names[index]) for index in shown]
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(shown)), labels, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(shown)), labels)
        axes.set(xlabel="Predicted class", ylabel="True class")
        if len(shown) < len(names):
            axes.set_title(f"The {len(shown)} most confused of {len(names)} classes")
        for row, column in zip(*matrix.nonzero()):
            color = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, matrix[row, column], ha="center", va="center", color=color, fontsize=9)
    return file.getvalue()


def thumbnail(pixels: Pixels) -> Any:
    from PIL import Image

    image = Image.fromarray(pixels[::-1].transpose(1, 2, 0))
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return image


def sheet(mistakes: Sequence[tuple[Any, Sequence[str]]]) -> bytes:
    """Each mistake is a `thumbnail` and the lines of its caption."""
    columns, file = min(len(mistakes), _COLUMNS) or 1, io.BytesIO()
    rows = math.ceil(len(mistakes) / columns) or 1
    with _figure(2.1 * columns, 2.5 * rows, file) as figure:
        places = figure.subplots(rows, columns, squeeze=False).ravel()
        for axes in places:
            axes.set_axis_off()
        for axes, (image, lines) in zip(places, mistakes):
            axes.imshow(image)
            axes.set_title("\n".join(map(_short, lines)), fontsize=9)
        if not mistakes:
            figure.text(0.5, 0.5, "No mistakes", ha="center")
    return file.getvalue()
