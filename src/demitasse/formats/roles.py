"""Telling what a file is, once it has turned out not to be what was asked for."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from demitasse.errors import FileError, import_extra
from demitasse.formats import files, schema, wire
from demitasse.formats.files import FilePath

NET = "a net definition (.prototxt)"
SOLVER = "a solver definition (.prototxt)"
WEIGHTS = "a weights file (.caffemodel)"
STATE = "a solver state (.solverstate)"
BLOB = "a single blob, such as a mean image (.binaryproto)"
ONNX = "an ONNX model (.onnx)"
HDF5 = "an HDF5 file of data"

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SIGNATURES = {
    rb"\Z": "an empty file",
    rb"version https://git-lfs": "a Git LFS pointer (`git lfs pull` fetches the file itself)",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page (download the raw file)",
    rb"\xff\xfe|\xfe\xff|[ -~]\0[ -~]\0[ -~]\0": "UTF-16 text (save it as UTF-8)",
    rb"\x1f\x8b": "a gzip archive",
    rb"(?s)PK\x03\x04.{26}[^/]*/data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF": "a PyTorch file (.pt or .pth)",
    rb'(?s).{4}\0{4}\{\s*["}]': "a safetensors file",
    rb"(?s).{4}TFL3": "a TensorFlow Lite model",
    rb"GGUF": "a GGUF model",
    rb"\x80[\x02-\x05][\x95}\]c(]": "a Python pickle",
    rb"MATLAB 5\.0 MAT": "a MATLAB file that is not HDF5 (save it with -v7.3)",
    rb"PK\x03\x04": "a zip archive",
    rb"\x93NUMPY": "a NumPy array (.npy)",
    rb"\x89PNG|\xff\xd8\xff": "an image",
}


def has_hdf5_signature(file: BinaryIO) -> bool:
    """It may follow a block of 512, 1024 or more bytes, as in MATLAB's files."""
    for offset in (0, *(1 << power for power in range(9, 21))):
        file.seek(offset)
        if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
            return True
    return False


def _hdf5_role(path: FilePath) -> str:
    h5py = import_extra("h5py", "hdf5")
    with h5py.File(path, "r") as file:
        if "model_weights" in file or "layer_names" in file.attrs:
            return "a Keras model"
        return STATE if "iter" in file else WEIGHTS if isinstance(file.get("data"), h5py.Group) else HDF5


def _text_role(start: bytes) -> str | None:
    words = {word.decode() for word in re.findall(rb"(\w+)\s*[:{<]", re.sub(rb"#.*", b"", start))}
    net, solver = set(schema.NetParameter.DESCRIPTOR.fields_by_name), {"base_lr", "lr_policy", "max_iter"}
    if words & (solver | {"net", "train_net", "net_param", "train_net_param"}):
        return SOLVER
    return NET if words & (net - {"name", "debug_info"}) else None


def _binary_role(content: memoryview) -> str | None:
    found = set()
    with suppress(FileError):
        for number, kind, _ in itertools.islice(wire.fields(content), 64):
            found.add((number, kind))
    if {(1, wire.VARINT), (7, wire.BYTES)} <= found and (2, wire.VARINT) not in found:
        return ONNX
    if {(1, wire.VARINT), (2, wire.BYTES)} <= found:
        return STATE
    if found & {(100, wire.BYTES), (2, wire.BYTES)}:
        return WEIGHTS
    return BLOB if (5, wire.BYTES) in found and found & {(4, wire.VARINT), (7, wire.BYTES)} else None


def role_of(path: FilePath) -> str | None:
    """What a file seems to be, as words for a message."""
    if not os.path.isfile(path):
        return None
    with suppress(OSError, KeyError, RuntimeError, ImportError):
        with open(path, "rb") as file:
            if has_hdf5_signature(file):
                return _hdf5_role(path)
        content = files.read_bytes(path)
        start = bytes(content[:65536])
        for signature, role in _SIGNATURES.items():
            if re.match(signature, start):
                return role
        return _binary_role(content) if re.search(rb"[\0-\x08\x0e-\x19]", start) else _text_role(start)
    return None


@contextmanager
def expecting(path: FilePath, wanted: str) -> Iterator[None]:
    """If reading a file fails because it is another kind of file, say that instead."""
    try:
        yield
    except FileError:
        role = role_of(path)
        if role in (None, wanted):
            raise
        raise FileError(f"{path}: this is {role}, but {wanted} is needed here") from None
