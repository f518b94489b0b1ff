"""Builds stand-ins for the vendors' libraries, and prints the settings under which demitasse finds them.

    env $(python tests/devices/stand_ins/build.py mock DIR) demitasse selftest -device cuda:0
    env $(python tests/devices/stand_ins/build.py hip-on-cuda DIR) demitasse selftest -device hip:0

`mock` needs no card, and offers cuda:0, cuda:1, hip:0 and hip:1. `hip-on-cuda` needs an NVIDIA card.
"""

import ctypes
import subprocess
import sys
from pathlib import Path

from cuda import pathfinder

SOURCES = Path(__file__).resolve().parent


def header(name):
    """cuda.h or nvrtc.h."""
    return Path(pathfinder.find_nvidia_header_directory("nvrtc" if name == "nvrtc.h" else "cudart"), name)


def _build(source, target, *libraries):
    """No SONAME is set, so loading a stand-in by its path does not make it the process's real driver."""
    target.parent.mkdir(parents=True, exist_ok=True)
    includes = [f"-I{header(name).parent}" for name in ("cuda.h", "nvrtc.h")]
    links = [word for path in libraries for word in (path, f"-Wl,-rpath,{path.parent}")]
    flags = [
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-Wl,--no-undefined,--no-as-needed",
        f'-DSOURCE_FOLDER="{SOURCES}"',
    ]
    subprocess.run(["c++", *flags, *includes, SOURCES / source, *links, "-ldl", "-o", target], check=True)
    return target


def hip_on_cuda(folder, driver, nvrtc):
    # NVRTC's folder is searched first, since the driver's may hold another library of that name.
    builtins = sorted(nvrtc.parent.glob("libnvrtc-builtins.so.*"))  # which NVRTC 13.0 does not find by itself
    runtime = _build("hip_on_cuda.cpp", folder / "lib" / "libamdhip64.so", nvrtc, *builtins, driver)
    runtime.with_name("libhiprtc.so").unlink(missing_ok=True)
    runtime.with_name("libhiprtc.so").symlink_to(runtime.name)
    return {"ROCM_PATH": str(folder)}


def mock(folder):
    driver = _build("mock_driver.cpp", folder / "lib" / "libcuda.so.1")
    nvrtc = _build("mock_nvrtc.cpp", folder / "lib" / "libnvrtc.so.13")
    # Once a library of NVRTC's name is loaded, the real one is not looked for.
    settings = {"LD_LIBRARY_PATH": str(driver.parent), "LD_PRELOAD": nvrtc.name}
    return settings | hip_on_cuda(folder, driver, nvrtc)


def real_nvrtc():
    return Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)


def _real_driver():
    ctypes.CDLL("libcuda.so.1")
    return next(Path(word) for word in Path("/proc/self/maps").read_text().split() if "/libcuda.so" in word)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["mock", folder]:
            settings = mock(Path(folder).resolve())
        case ["hip-on-cuda", folder]:
            settings = hip_on_cuda(Path(folder).resolve(), _real_driver(), real_nvrtc())
        case _:
            sys.exit(__doc__)
    print(*(f"{name}={value}" for name, value in settings.items()))
