"""Each call, constant and structure that we bind, against NVIDIA's headers and AMD's own bindings."""

import ctypes
import json
import re
import subprocess

import pytest
from devices.drivers import builder, installed, run_python

from demitasse.devices import hip
from demitasse.devices.cuda_like import api, tensor_maps

_POINTER_TYPES = r"CU(context|deviceptr|event|function|graph|graphExec|module|stream)|\w+rtcProgram"
_POINTER_TYPES += r"|hip(Event|Function|Graph|GraphExec|Module|Stream)_t"
_TYPES = {
    _POINTER_TYPES: ctypes.c_void_p,
    r"int|CUresult|CUdevice|CU\w+_attribute|hipError_t|hipDeviceAttribute_t|\w+CaptureMode": ctypes.c_int,
    r"CUtensorMap\w+": ctypes.c_int,
    "unsigned int|cuuint32_t": ctypes.c_uint,
    "unsigned long long": ctypes.c_ulonglong,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
}

# Our name: CUDA's, HIP's.
ATTRIBUTES = {
    "major": ("COMPUTE_CAPABILITY_MAJOR", "ComputeCapabilityMajor"),
    "minor": ("COMPUTE_CAPABILITY_MINOR", "ComputeCapabilityMinor"),
    "shared_bytes": ("MAX_SHARED_MEMORY_PER_BLOCK", "MaxSharedMemoryPerBlock"),
    "registers": ("MAX_REGISTERS_PER_BLOCK", "MaxRegistersPerBlock"),
    "warp": ("WARP_SIZE", "WarpSize"),
    "pitch": ("MAX_PITCH", "MaxPitch"),
    "threads": ("MAX_THREADS_PER_BLOCK", "MaxThreadsPerBlock"),
    **{f"block_{axis.lower()}": (f"MAX_BLOCK_DIM_{axis}", f"MaxBlockDim{axis}") for axis in "XYZ"},
    **{f"grid_{axis.lower()}": (f"MAX_GRID_DIM_{axis}", f"MaxGridDim{axis}") for axis in "XYZ"},
    "clock": ("CLOCK_RATE", "ClockRate"),
    "constant_bytes": ("TOTAL_CONSTANT_MEMORY", "TotalConstantMemory"),
    "texture_alignment": ("TEXTURE_ALIGNMENT", "TextureAlignment"),
    "copy_engines": ("ASYNC_ENGINE_COUNT", "AsyncEngineCount"),
    "multiprocessors": ("MULTIPROCESSOR_COUNT", "MultiprocessorCount"),
    "timeout": ("KERNEL_EXEC_TIMEOUT", "KernelExecTimeout"),
    "pci_domain": ("PCI_DOMAIN_ID", "PciDomainId"),
    "pci_bus": ("PCI_BUS_ID", "PciBusId"),
    "pci_device": ("PCI_DEVICE_ID", "PciDeviceId"),
}
CONSTANTS = {
    "OUT_OF_MEMORY": ("CUDA_ERROR_OUT_OF_MEMORY", "hipError_t.hipErrorOutOfMemory"),
    "NO_DEVICE": ("CUDA_ERROR_NO_DEVICE", "hipError_t.hipErrorNoDevice"),
    "NOT_READY": ("CUDA_ERROR_NOT_READY", "hipError_t.hipErrorNotReady"),
    "STREAM_NON_BLOCKING": ("CU_STREAM_NON_BLOCKING", "hipStreamNonBlocking"),
    "EVENT_DISABLE_TIMING": ("CU_EVENT_DISABLE_TIMING", "hipEventDisableTiming"),
    "CAPTURE_RELAXED": ("CU_STREAM_CAPTURE_MODE_RELAXED", "hipStreamCaptureMode.hipStreamCaptureModeRelaxed"),
}
CUDA_CONSTANTS = {
    "PROGRAMMATIC_DEPENDENT_LAUNCH": "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION",
    "REPLACE_DEPENDENCIES": "CU_STREAM_SET_CAPTURE_DEPENDENCIES",
    "DYNAMIC_SHARED_LIMIT": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
    "DYNAMIC_SHARED_OF_CARD": "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
}


def _plain_type(spelling):
    return next(kind for pattern, kind in _TYPES.items() if re.fullmatch(pattern, spelling))


def _agrees(parameter, ours):
    spelling = re.sub(r"\bconst\b|\w+\s*$", "", parameter).strip()
    if not spelling.endswith("*"):
        return ours is _plain_type(spelling)
    if ours in (ctypes.c_void_p, ctypes.c_char_p):
        return True
    target = spelling.removesuffix("*").strip()  # of a result
    return _agrees(f"{target} result", ours._type_)


def _check_calls(vendor, declarations, renamed):
    calls = [call for call in [*api.DRIVER.values(), *api.COMPILER.values()] if getattr(call, vendor)]
    for call in calls:
        symbol = getattr(call, vendor)
        declared = re.search(
            rf"(?:Result|CUresult|hipError_t)\s+{renamed.get(symbol, symbol)}\s*\((.*?)\)", declarations, re.S
        )
        assert declared, symbol
        parameters = declared[1].split(",")
        assert len(parameters) == len(call.parameters), symbol
        assert all(map(_agrees, parameters, call.parameters)), symbol


@pytest.fixture(scope="module")
def cuda_headers():
    """After the preprocessor, so that each call has the versioned name that the driver exports."""
    command = ["c++", "-E", "-P", "-x", "c++", *map(builder().header, ("cuda.h", "nvrtc.h"))]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_cuda_calls(cuda_headers):
    """The header declares the first version of a call only for the driver's own use."""
    name = "cuStreamUpdateCaptureDependencies"
    (first,) = re.findall(rf"\*PFN_{name}_v11030\)(.*);", builder().header("cudaTypedefs.h").read_text())
    declarations = f"{cuda_headers} CUresult {name}{first};"
    _check_calls("cuda", declarations, {"cuEventElapsedTime": "cuEventElapsedTime_v2"})


def test_no_call_needs_more_than_a_cuda_12_driver():
    """NVIDIA declares a type for each version of a call, named after the driver that brought it."""
    declared = builder().header("cudaTypedefs.h").read_text()
    for symbol in filter(None, (call.cuda for call in api.DRIVER.values())):
        name, _, revision = symbol.partition("_v")
        drivers = sorted({int(version) for version in re.findall(rf"\*PFN_{name}_v(\d+)\)", declared)})
        assert drivers[-1 if revision else 0] <= 12000, symbol


def test_cuda_constants(cuda_headers):
    values = {
        name: int(value, 0) for name, value in re.findall(r"(CU\w+)\s*=\s*(0x\w+|[1-9]\d*)", cuda_headers)
    }
    for ours, attribute in api.ATTRIBUTES.items():
        assert attribute.cuda == values[f"CU_DEVICE_ATTRIBUTE_{ATTRIBUTES[ours][0]}"], ours
    for ours, (theirs, _) in CONSTANTS.items():
        assert getattr(api, ours) == values[theirs], ours
    for ours, theirs in CUDA_CONSTANTS.items():
        assert getattr(api, ours) == values[theirs], ours


def test_tensor_map_constants(cuda_headers):
    def numbered(name):
        listed = re.search(rf"enum CUtensorMap{name}_enum {{(.*?)}}", cuda_headers, re.S)[1]
        return re.findall(r"CU_TENSOR_MAP_(\w+)", listed)

    types = [numbered("DataType")[number] for number, _ in tensor_maps.TYPES.values()]
    assert " ".join(types).replace("DATA_TYPE_", "") == "UINT8 UINT8 FLOAT16 FLOAT32 BFLOAT16 TFLOAT32"
    assert all(numbered("Swizzle")[n] == f"SWIZZLE_{size}B" for size, n in tensor_maps.SWIZZLES.items())
    assert numbered("L2promotion")[tensor_maps.L2_PROMOTION] == "L2_PROMOTION_L2_128B"


def test_hip_calls():
    folder = installed("hip-bindings") / "rocm" / "bindings"
    declarations = re.sub(
        "#.*", "", "".join((folder / name).read_text() for name in ("cyhip.pxd", "cyhiprtc.pxd"))
    )
    _check_calls("hip", declarations, {"hipGetDevicePropertiesR0600": "hipGetDeviceProperties"})
    assert 'hipDeviceProp_t "hipDeviceProp_tR0600"' in declarations


def _from_amd(script):
    result = run_python(
        "-c",
        f"import ctypes\nfrom rocm.bindings.hip import *\n{script}",
        PYTHONPATH=str(installed("hip-bindings")),
    )
    assert not result.returncode, result.stderr
    return result.stdout.strip()


def test_hip_constants():
    ours = {
        f"hipDeviceAttribute_t.hipDeviceAttribute{ATTRIBUTES[key][1]}": a.hip
        for key, a in api.ATTRIBUTES.items()
    }
    ours |= {theirs: getattr(api, name) for name, (_, theirs) in CONSTANTS.items()}
    assert (
        dict(zip(ours, json.loads(_from_amd(f"print([int(value) for value in [{', '.join(ours)}]])"))))
        == ours
    )


def test_hip_structure():
    script = f"""
properties = hipDeviceProp_t()
ctypes.memmove(int(properties) + {hip.Properties.gcnArchName.offset}, b"gfx90a", 7)
print(properties.c_sizeof(), properties.gcnArchName)
"""
    assert _from_amd(script) == f"{ctypes.sizeof(hip.Properties)} gfx90a"


def test_the_real_hip_runtime_has_every_call():
    rocm = installed("rocm")
    script = "from demitasse.devices import selection; print(selection.survey('hip').absence)"
    result = run_python(
        "-c", script, ROCM_PATH=str(rocm), LD_LIBRARY_PATH=str(rocm / "lib"), HIP_VISIBLE_DEVICES="-1"
    )
    assert "the driver is installed, but" in result.stdout, result.stdout + result.stderr
