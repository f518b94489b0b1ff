"""Image files give OpenCV's pixels, or an error."""

import io

import numpy as np
import pytest
from data.samples import pictures
from PIL import Image, PngImagePlugin

from demitasse.data import images
from demitasse.errors import FileError

RGB = pictures(1, (32, 48, 3))[0]
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="3"/></x:xmpmeta>'


def encoded(kind, values=RGB, **options):
    file = io.BytesIO()
    Image.fromarray(values).save(file, kind, **options)
    return file.getvalue()


def png_text(key, text):
    info = PngImagePlugin.PngInfo()
    info.add_itxt(key, text, zip=True)
    return {"pnginfo": info}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", {"xmp": XMP}),
        ("WEBP", {"xmp": XMP}),
        ("TIFF", {"tiffinfo": {700: XMP}}),
        ("PNG", png_text("XML:com.adobe.xmp", XMP.decode())),
        ("PNG", png_text("history", "x" * (2 << 20))),
        ("PNG", {"icc_profile": bytes(2 << 20)}),
        ("JPEG", {"exif": b"Exif\0\0not a table of tags"}),
    ],
)
def test_metadata_changes_nothing(kind, options):
    np.testing.assert_array_equal(images.decode(encoded(kind, **options)), images.decode(encoded(kind)))


@pytest.mark.parametrize(
    ("kind", "place", "damage"),
    [("PNG", 33, b"\0\0\0\3tEXta\0b1234"), ("JPEG", 2, b"\xff\xe2\0\x0eICC_PROFILE\0")],
)
def test_damaged_metadata_changes_nothing(kind, place, damage):
    content = encoded(kind)
    np.testing.assert_array_equal(
        images.decode(content[:place] + damage + content[place:]), images.decode(content)
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_the_image(orientation):
    from PIL import ImageOps

    exif = Image.Exif()
    exif[0x112] = orientation
    content = encoded("JPEG", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    np.testing.assert_array_equal(images.decode(content), expected.transpose(2, 0, 1)[::-1])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_but_no_pixels(options):
    content = encoded("JPEG", **options)
    for missing in (1, 2):
        np.testing.assert_array_equal(images.decode(content[:-missing]), images.decode(content))
    for end in (-30, content.rindex(b"\xff\xd3") if "restart_marker_blocks" in options else -300):
        with pytest.raises(FileError, match="cut short"):
            images.decode(content[:end])


@pytest.mark.parametrize(
    ("content", "values"),
    [
        (b"P5\n# a mask\n3 1\n20\n\0\7\x14", [0, 7, 20]),
        (b"P6 1 1 20\n\1\2\3", [3, 2, 1]),
        (b"P5 2 1 1023\n\1\0\3\xff", [1, 3]),
        (b"P2 3 1 20\n0 7 20\n", [0, 89, 255]),
    ],
)
def test_a_netpbm_maximum(content, values):
    assert images.decode(content, content.startswith(b"P6")).ravel().tolist() == values


def test_grey_is_rounded_as_each_decoder_does():
    green = np.array([[[0, 200, 0], [0, 1, 0]]], np.uint8)
    assert images.decode(encoded("PNG", green), False).tolist() == [[[117, 0]]]
    assert images.decode(encoded("BMP", green), False).tolist() == [[[117, 1]]]


def test_a_tiffs_alpha_darkens_it():
    content = encoded("TIFF", np.array([[[200, 100, 0, 51]]], np.uint8))
    assert images.decode(content).ravel().tolist() == [0, 20, 40]


def test_deep_pixels_do_not_turn_black_in_silence(warned):
    for kind in (np.float32, np.int32):
        with pytest.raises(FileError, match="floats, signed or of 32 bits"):
            images.decode(encoded("TIFF", np.ones((2, 2), kind)))
    depth = encoded("PNG", np.full((2, 2), 200, np.uint16))
    with pytest.raises(FileError, match=r"16 bits\. Set force_gray"):
        images.decode(depth, None)
    assert not images.decode(depth).any() and "black" in warned[0]
