"""Reading pictures as the data layers do. Worker processes import this, so it stays clear of the engine."""

import re

from demitasse.data import images
from demitasse.data.resampling import Cover, Stretch
from demitasse.errors import FileError
from demitasse.formats.preparation import Preparation
from demitasse.prediction.preparation import Preparer


class FilePreparer(Preparer):
    """Decodes a large JPEG at a fraction of its size, which is several times as fast."""

    def __init__(self, preparation: Preparation, *, mirror: bool = False) -> None:
        super().__init__(preparation)
        size = preparation.resize
        self._resize = images.Resize(Cover(size, size) if preparation.fit == "cover" else Stretch(size), 0)
        self._direction = -1 if mirror else 1

    def read(self, picture: str) -> images.Pixels:
        return images.read_image(picture, self.shape[0] == 3, then=self._resize)[..., :: self._direction]


def fault_of(path: str) -> str | None:
    """Why a file cannot be trained on."""
    if re.search(r"[\r\n]|[\s,;]$", path):
        return f"{path!r}: a list of images cannot hold this name. Rename it"
    try:
        images.read_image(path, then=images.Resize(Stretch((16, 16)), 0))
    except FileError as error:
        return str(error)
    return None
