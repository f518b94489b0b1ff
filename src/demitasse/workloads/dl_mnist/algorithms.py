"""What the original's algorithm names mean here: a kind of kernel, and a vendor's device."""

from demitasse.devices import selection
from demitasse.devices.base import Device
from demitasse.kernels.step import Kind
from demitasse.workloads.onednn import environment

SEARCH = None  # all kinds are timed, and the fastest runs

KINDS: dict[str, Kind | None] = {
    "CUDNN_IMPLICIT_GEMM": "implicit_gemm",
    "CUDNN_IMPLICIT_PRECOMP_GEMM": "implicit_gemm",
    "CUDNN_GEMM": "gemm",
    "CUDNN_DIRECT": "direct",
    "CUDNN_FFT": "fft",
    "CUDNN_FFT_TILING": "fft",
    "CUDNN_WINOGRAD": "winograd",
    "CUDNN_WINOGRAD_NONFUSED": "winograd",
    "CUDNN_FIND_BEST_ALGO": SEARCH,
    "ONEDNN_AUTO": SEARCH,
    "ONEDNN_DIRECT": "direct",
    "ONEDNN_WINOGRAD": "winograd",
    "MIOPEN_IMPLICIT_GEMM": "implicit_gemm",
    "MIOPEN_GEMM": "gemm",
    "MIOPEN_DIRECT": "direct",
    "MIOPEN_FFT": "fft",
    "MIOPEN_WINOGRAD": "winograd",
    "MIOPEN_FIND_BEST_ALGO": SEARCH,
}

_BACK_ENDS = {"CUDNN": "cuda", "ONEDNN": "sycl", "MIOPEN": "hip"}


def device_for(back_end: str | None, algorithm: str | None) -> tuple[Device, str]:
    """The first that the selector leaves. Or else a GPU of the program's or the algorithm's back end, or the
    best device and the reason for it."""
    if (selected := environment.selected()) is not None:
        return selection.named(next(iter(selected))), f"{environment.SELECTOR} selects it"
    back_end = back_end or (algorithm and _BACK_ENDS[algorithm.partition("_")[0]])
    if not back_end:
        return selection.best(), ""
    for name, found in selection.survey(back_end).devices.items():
        if found.is_gpu and not found.problem:
            return selection.named(name), ""
    return selection.best(), f"there is no {back_end} GPU"
