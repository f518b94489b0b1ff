"""Image files as Caffe sees them through OpenCV: uint8, channels x height x width, blue before red."""

import io
import math
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.data import image_repairs
from demitasse.data.resampling import Cut, Resizing
from demitasse.data.resizing import resize, resize_packed
from demitasse.errors import Error, FileError, MissingExtraError, ModelError, concerning, import_extra
from demitasse.formats import files
from demitasse.formats.files import FilePath
from demitasse.log import log

Pixels = NDArray[Any]
Size = tuple[int, int]  # height, width

MAX_PIXELS = 80_000_000

SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".ppm",
    ".pgm",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".jp2",
}
SUFFIXES |= {".avif", ".heic", ".heif"}

_ENCODINGS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000")
# Pillow knows more, some of which start other programs. TGA has no signature, so it comes last.
_FORMATS = (*_ENCODINGS, "AVIF", "SUN", "DIB", "ICO", "PCX", "PSD", "QOI", "SGI", "DDS", "TGA")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_PILLOW_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    SyntaxError,
    EOFError,
    OverflowError,
    RuntimeError,
    IndexError,
    struct.error,
)
_OVERSAMPLING = 2  # the fewest pixels, along each axis, that are decoded for one that is kept
_GREY_MODES = ("1", "L")
_ORIENTATION, _BITS_PER_SAMPLE, _EXTRA_SAMPLES = 0x112, 0x102, 0x152  # tags of TIFF and EXIF
_SIDEWAYS = 5, 6, 7, 8  # orientations
_TURNS = dict(
    enumerate(
        [
            "FLIP_LEFT_RIGHT",
            "ROTATE_180",
            "FLIP_TOP_BOTTOM",
            "TRANSPOSE",
            "ROTATE_270",
            "TRANSVERSE",
            "ROTATE_90",
        ],
        2,
    )
)
_SAVE_OPTIONS: dict[str, Any] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}
# Blue, green, red and the rounding, in 15 bits. OpenCV has one rule for some formats, and libpng another.
_GREY_WEIGHTS = dict.fromkeys(("BMP", "PPM", "TIFF", "SUN"), (3736, 19234, 9798, 1 << 14))
_GREY_WEIGHTS["PNG"] = 3737, 19234, 9797, 0


def shape_words(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def check_size(height: int, width: int) -> None:
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise FileError(f"an image of {height} x {width} is outside the limit of 1 to {MAX_PIXELS:,} pixels")


class Resize(NamedTuple):
    """What is to become of one image."""

    resizing: Resizing
    key: int  # of its random numbers
    whole: Size | None = None  # the image's own size, if it is decoded at a fraction of that

    def _cut(self, size: Size) -> Cut:
        height, width = self.whole or size
        cut = self.resizing.cut((height, width), self.key)
        check_size(*cut.size)
        left, top, right, bottom = cut.box
        down, across = size[0] / height, size[1] / width
        box = left * across, top * down, min(right * across, size[1]), min(bottom * down, size[0])
        return cut._replace(box=box)

    def of(self, pixels: Pixels) -> Pixels:
        return self.resizing.padded(self._cut(pixels.shape[1:]).of(pixels))

    def of_image(self, image: Any) -> Pixels:
        return self.resizing.padded(_channels(self._cut(image.size[::-1]).of_image(image)))

    def share_needed(self, size: Size) -> float:
        """Of the pixels along each axis."""
        (left, top, right, bottom), (height, width), _ = self._cut(size)
        return _OVERSAMPLING * max(height / (bottom - top), width / (right - left))


def _open(file: BinaryIO) -> Any:
    from PIL import Image

    start = file.read(32)
    file.seek(0)
    if start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and b"avif" not in start:
        try:
            return import_extra("pillow_heif", "heic").HeifImageFile(file)
        except MissingExtraError as error:
            raise FileError(f"it is in the format HEIC, and {error}") from None
    return Image.open(file, formats=_FORMATS)


def is_image(path: FilePath) -> bool:
    """Whether a file starts as an image that can be read, whatever its name."""
    from PIL import Image

    with suppress(*_PILLOW_ERRORS, Image.DecompressionBombError, Image.DecompressionBombWarning):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                is_common = file.read(3) in (b"\x89PN", b"\xff\xd8\xff")  # whose metadata may stop Pillow
                file.seek(0)
                return is_common or bool(_open(file))
    return False


def _bits(image: Any, content: bytes) -> int:
    """In each value. Pillow does not tell, for images in colour."""
    if image.format == "PNG":
        return content[24]
    if image.format == "TIFF":
        return max(image.tag_v2.get(_BITS_PER_SAMPLE, [1]))
    return 16 if image.mode.startswith("I") else 8


def _orientation(exif: bytes | None) -> Any:
    """Only EXIF counts, where Pillow would go by XMP too. EXIF that is damaged turns nothing."""
    from PIL import Image

    if exif:
        with suppress(*_PILLOW_ERRORS):
            tags = Image.Exif()
            tags.load(exif)
            return tags.get(_ORIENTATION, 1)
    return 1


def _upright_image(image: Any) -> Any:
    from PIL import Image

    turn = _TURNS.get(_orientation(image.info.get("exif")))
    return image.transpose(Image.Transpose[turn]) if turn else image


def _upright(pixels: Pixels, exif: bytes | None) -> Pixels:
    orientation = _orientation(exif)
    if orientation in _SIDEWAYS:
        pixels = pixels.swapaxes(-2, -1)
    down, across = (-1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[..., ::down, ::across]


def _high_bytes(image: Any) -> Any:
    from PIL import Image

    values = np.asarray(image)
    if 0 < values.max() < 256:
        log.warning(
            "An image of 16 bits has no value above 255. Caffe keeps the upper 8 bits, so it is black."
        )
    return Image.fromarray((values >> 8).astype(np.uint8))


def _check_depth(image: Any, bits: int, color: bool | None) -> None:
    advice = "or give the values to an HDF5Data layer"
    if image.mode == "F" or bits > 16 or (image.format == "TIFF" and image.mode == "I"):
        raise FileError(f"its pixels are floats, signed or of 32 bits. Save it with 8 bits, {advice}")
    if color is None and bits > 8:
        raise FileError(
            f"its pixels have {bits} bits. Set force_gray or force_color to keep the upper 8, {advice}"
        )


def _channels(image: Any) -> Pixels:
    """Grey, or blue, green, red and perhaps alpha."""
    is_premultiplied = image.format == "TIFF" and image.mode == "RGBA" and _EXTRA_SAMPLES in image.tag_v2
    if image.mode.startswith("I"):
        image = _high_bytes(image)
    mode = "L" if image.mode in _GREY_MODES else "RGBA" if image.has_transparency_data else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    if mode == "RGB":
        planes = bytearray().join([image.tobytes("raw", band) for band in "BGR"])
        return np.frombuffer(planes, np.uint8).reshape(3, image.height, image.width)
    bands = (image.convert("RGBa") if is_premultiplied else image).split()  # as libtiff gives them to OpenCV
    return np.stack([*bands[2::-1], *bands[3:]])


def _grey(pixels: Pixels, image_format: str) -> Pixels:
    *weights, rounding = _GREY_WEIGHTS.get(image_format, (3735, 19235, 9798, 1 << 14))
    total = sum((plane * np.int32(weight) for plane, weight in zip(pixels, weights)), np.int32(rounding))
    return np.asarray(total >> 15, np.uint8)[None]


def _sized(pixels: Pixels, size: Size | None, then: Resize | None) -> Pixels:
    pixels = resize(pixels, *size) if size else pixels
    return then.of(pixels) if then else np.ascontiguousarray(pixels)


def _pixels(
    content: bytes, color: bool | None, size: Size | None = None, then: Resize | None = None
) -> Pixels:
    with _open(io.BytesIO(content)) as image:
        check_size(image.height, image.width)
        _check_depth(image, _bits(image, content), color)
        least = None
        # A JPEG can be decoded at a fraction of its size. Those of tests never are, so that they are exact.
        if then and then.resizing.is_random and not size and image.format in ("JPEG", "MPO"):
            is_turned = color is not None and _orientation(image.info.get("exif")) in _SIDEWAYS
            whole = image.size if is_turned else image.size[::-1]
            then, share = then._replace(whole=whole), then.share_needed(whole)
            least = math.ceil(image.width * share), math.ceil(image.height * share)
        if color is False or least:  # a JPEG's own grey channel differs from one computed from its colours
            image.draft("L" if color is False else None, least)
        image.info.pop("xmp", None)  # Pillow would turn a TIFF by it
        if size and color and image.mode == "RGB":  # a photo need not be split into planes at its full size
            packed = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint32).reshape(image.height, image.width)
            return _sized(resize_packed(_upright(packed, image.info.get("exif")), *size), None, then)
        if then and not size and color is not False and image.mode == "RGB":  # likewise
            image.load()  # a PNG's metadata may follow its pixels
            if not image.has_transparency_data:
                return then.of_image(_upright_image(image) if color else image)
        pixels = _channels(image)
    if color:
        pixels = pixels.repeat(3, 0) if len(pixels) == 1 else pixels[:3]
    elif color is False and len(pixels) > 1:
        pixels = _grey(pixels, image.format)
    if color is not None:
        pixels = _upright(pixels, image.info.get("exif"))
    return _sized(pixels, size, then)


def _unended_jpeg(content: bytes, color: bool | None) -> Pixels | None:
    """The pixels of a JPEG that lacks nothing but its closing bytes."""
    if content.startswith(image_repairs.JPEG_START):
        with suppress(*_PILLOW_ERRORS):
            pixels, other = (
                _pixels(ended, color) for ended in image_repairs.endings(image_repairs.plain(content))
            )
            return pixels if np.array_equal(pixels, other) else None
    return None


def decode(
    content: bytes, color: bool | None = True, size: Size | None = None, then: Resize | None = None
) -> Pixels:
    """Three channels, one, or with None as many as the file has. Only None ignores EXIF's orientation.

    The image is stretched to `size` as in Caffe, and `then` resized as transform_param says.
    """
    from PIL import Image

    try:
        return _pixels(image_repairs.plain(content), color, size, then)
    except Error:
        raise
    except Image.UnidentifiedImageError:
        raise FileError(
            f"it is damaged, or not an image in one of the formats {', '.join(_FORMATS)}, HEIC"
        ) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise FileError(f"the image is past the limit of {MAX_PIXELS:,} pixels") from None
    except _PILLOW_ERRORS as error:
        if (pixels := _unended_jpeg(content, color)) is not None:
            return _sized(pixels, size, then)
        raise FileError(f"the image is damaged or cut short ({error})") from None


def read_file(path: FilePath) -> bytes:
    with files.accessing(path), open(path, "rb") as file:
        return file.read()


def read_image(
    path: FilePath, color: bool | None = True, size: Size | None = None, then: Resize | None = None
) -> Pixels:
    content = read_file(path)
    with concerning(str(path)):
        return decode(content, color, size, then)


def format_of(suffix: str) -> str:
    """The format that a file name's ending, such as "jpg" or ".png", stands for."""
    from PIL import Image

    name = Image.registered_extensions().get("." + suffix.lower().lstrip("."))
    if name not in _ENCODINGS:
        raise ModelError(f"images cannot be encoded as {suffix!r}: try png or jpg")
    return name


def format_in(content: bytes) -> str | None:
    """The format of a file that `decode` has accepted, if it is one to encode in."""
    with _open(io.BytesIO(image_repairs.plain(content))) as image:
        name = "JPEG" if image.format == "MPO" else image.format
    return name if name in _ENCODINGS else None


def encode(pixels: Pixels, image_format: str) -> bytes:
    """The file of a grey or a colour image, at OpenCV's quality."""
    from PIL import Image

    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels[::-1].transpose(1, 2, 0))
    file = io.BytesIO()
    image.save(file, image_format, **_SAVE_OPTIONS.get(image_format, {}))
    return file.getvalue()
