"""Image files that Pillow would refuse or read otherwise than OpenCV, rewritten so that it does not."""

import re

import numpy as np

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"eXIf")
_NETPBM = re.compile(rb"(P[2356](?:(?:\s|#[^\r\n]*+)++\d++){2}(?:\s|#[^\r\n]*+)++)(\d{1,5})(?=\s)")
JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_METADATA = (*range(0xE2, 0xEE), 0xEF)  # the segments that say nothing of colours or orientation


def _plain_png(png: bytes) -> bytes:
    """Pillow refuses text and profiles that are large or damaged, though no pixel depends on them."""
    view, kept, position = memoryview(png), [], len(_PNG)
    while position < len(png):
        end = position + 12 + int.from_bytes(png[position : position + 4])
        if png[position + 4 : position + 8] in _PNG_CHUNKS:
            kept.append(view[position:end])
        position = end
    return b"".join([_PNG, *kept])


def _plain_jpeg(jpeg: bytes) -> bytes:
    """The same for profiles, thumbnails and Photoshop's notes."""
    kept, position = [JPEG_START], len(JPEG_START)
    while (
        jpeg[position : position + 1] == b"\xff" and b"\xe0" <= jpeg[position + 1 : position + 2] <= b"\xef"
    ):
        end = position + 2 + int.from_bytes(jpeg[position + 2 : position + 4])
        is_stub = end - position < 16  # too short for a header of JFIF or Adobe
        if jpeg[position + 1] not in _JPEG_METADATA and not is_stub:
            kept.append(jpeg[position:end])
        position = end
    return b"".join([*kept, memoryview(jpeg)[position:]])


def _plain_netpbm(header: re.Match[bytes], values: bytes) -> bytes:
    """Pillow stretches values so that the maximum is white. OpenCV does so only for bytes written as text."""
    most = int(header[2])
    if header[1][:2] in (b"P2", b"P3") and 0 < most < 255:
        numbers = np.array(re.sub(rb"#[^\r\n]*", b"", values).split(), np.int64).clip(0, most) * 255 // most
        values = b" " + " ".join(map(str, numbers.tolist())).encode()
    return header[1] + (b"255" if most < 256 else b"65535") + values


def plain(content: bytes) -> bytes:
    if content.startswith(JPEG_START):
        return _plain_jpeg(content)
    if content.startswith(_PNG):
        return _plain_png(content)
    if header := _NETPBM.match(content):
        return _plain_netpbm(header, content[header.end() :])
    return content


def endings(jpeg: bytes) -> tuple[bytes, bytes]:
    """A JPEG with two different ends. They give the same pixels only if none is missing."""
    noise = b"".join(b"\xa5" * 64 + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8))
    return jpeg + _JPEG_END, jpeg.removesuffix(b"\xff") + noise * 2 + _JPEG_END
