/* The HIP runtime and hiprtc, as far as the back end uses them, forwarded to the CUDA driver and NVRTC.

   With it the HIP back end's own host code and source run on an NVIDIA card, or on the mock driver.
   HIP's statuses have CUDA's numbers wherever the back end looks at them. Where ROCm is stricter
   than CUDA, so is this: see rocm_rules.h. */

#include <cuda.h>
#include <nvrtc.h>
#include <stdio.h>
#include <string.h>

#include "rocm_rules.h"

#undef cuEventElapsedTime /* the first version is in every driver */
extern "C" CUresult cuEventElapsedTime(float *, CUevent, CUevent);

typedef CUresult hipError_t;
typedef nvrtcResult hiprtcResult;

#define TARGET "gfx942"

extern "C" {

hipError_t hipInit(unsigned flags) { return cuInit(flags); }
hipError_t hipRuntimeGetVersion(int *version) { return *version = 60000001, CUDA_SUCCESS; }
hipError_t hipDrvGetErrorName(hipError_t error, const char **name) { return cuGetErrorName(error, name); }
hipError_t hipGetDeviceCount(int *count) { return cuDeviceGetCount(count); }
hipError_t hipDeviceGet(int *card, int ordinal) { return cuDeviceGet(card, ordinal); }
hipError_t hipDeviceGetName(char *name, int size, int card) { return cuDeviceGetName(name, size, card); }
hipError_t hipDeviceTotalMem(size_t *size, int card) { return cuDeviceTotalMem(size, card); }

hipError_t hipDeviceGetAttribute(int *value, int attribute, int card) {
#define MAP(number, name) if (attribute == number) return cuDeviceGetAttribute(value, CU_DEVICE_ATTRIBUTE_##name, card);
    MAP(2, ASYNC_ENGINE_COUNT) MAP(5, CLOCK_RATE) MAP(18, KERNEL_EXEC_TIMEOUT) MAP(23, COMPUTE_CAPABILITY_MAJOR)
    MAP(26, MAX_BLOCK_DIM_X) MAP(27, MAX_BLOCK_DIM_Y) MAP(28, MAX_BLOCK_DIM_Z)
    MAP(29, MAX_GRID_DIM_X) MAP(30, MAX_GRID_DIM_Y) MAP(31, MAX_GRID_DIM_Z)
    MAP(56, MAX_THREADS_PER_BLOCK) MAP(58, MAX_PITCH) MAP(61, COMPUTE_CAPABILITY_MINOR) MAP(63, MULTIPROCESSOR_COUNT)
    MAP(67, PCI_BUS_ID) MAP(68, PCI_DEVICE_ID) MAP(69, PCI_DOMAIN_ID) MAP(71, MAX_REGISTERS_PER_BLOCK)
    MAP(74, MAX_SHARED_MEMORY_PER_BLOCK) MAP(81, TEXTURE_ALIGNMENT) MAP(83, TOTAL_CONSTANT_MEMORY) MAP(87, WARP_SIZE)
    return CUDA_ERROR_INVALID_VALUE;
}

hipError_t hipGetDevicePropertiesR0600(char *properties, int) {
    memset(properties, 0, 1472);
    strcpy(properties + 1160, TARGET ":sramecc+:xnack-"); /* gcnArchName */
    return CUDA_SUCCESS;
}

hipError_t hipGetDevice(int *card) { return *card = rocm::current_card, CUDA_SUCCESS; }

hipError_t hipSetDevice(int card) {
    static CUcontext contexts[64];
    rocm::current_card = card;
    CUresult status = contexts[card] ? CUDA_SUCCESS : cuDevicePrimaryCtxRetain(&contexts[card], card);
    return status ? status : cuCtxSetCurrent(contexts[card]);
}

hipError_t hipMalloc(void **address, size_t size) { return cuMemAlloc((CUdeviceptr *)address, size); }
hipError_t hipFree(void *address) { return cuMemFree(CUdeviceptr(address)); }
hipError_t hipMemGetInfo(size_t *free, size_t *total) { return cuMemGetInfo(free, total); }
hipError_t hipHostMalloc(void **address, size_t size, unsigned flags) { return cuMemHostAlloc(address, size, flags); }

hipError_t hipMemcpyHtoDAsync(void *target, const void *source, size_t size, CUstream stream) {
    return cuMemcpyHtoDAsync(CUdeviceptr(target), source, size, stream);
}
hipError_t hipMemcpyDtoHAsync(void *target, void *source, size_t size, CUstream stream) {
    return cuMemcpyDtoHAsync(target, CUdeviceptr(source), size, stream);
}

hipError_t hipMemcpyDtoDAsync(void *target, void *source, size_t size, CUstream stream) {
    return cuMemcpyDtoDAsync(CUdeviceptr(target), CUdeviceptr(source), size, stream);
}

hipError_t hipStreamCreateWithFlags(CUstream *stream, unsigned flags) { return cuStreamCreate(stream, flags); }
hipError_t hipStreamSynchronize(CUstream stream) { return cuStreamSynchronize(stream); }
hipError_t hipStreamQuery(CUstream stream) { return cuStreamQuery(stream); }
hipError_t hipEventCreateWithFlags(CUevent *event, unsigned flags) { return cuEventCreate(event, flags); }
hipError_t hipEventRecord(CUevent event, CUstream stream) { return rocm::record(event, stream), cuEventRecord(event, stream); }
hipError_t hipStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return rocm::wait(event) ? cuStreamWaitEvent(stream, event, flags) : CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
}
hipError_t hipEventSynchronize(CUevent event) {
    return rocm::is_of_a_capturing_stream(event) ? CUDA_ERROR_CAPTURED_EVENT : cuEventSynchronize(event);
}
hipError_t hipEventElapsedTime(float *time, CUevent start, CUevent end) { return cuEventElapsedTime(time, start, end); }

hipError_t hipModuleLoadData(CUmodule *module, const void *image) { return cuModuleLoadData(module, image); }
hipError_t hipModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return cuModuleGetFunction(function, module, name);
}
hipError_t hipModuleLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                 CUstream stream, void **parameters, void **extra) {
    if (extra) return CUDA_ERROR_NOT_SUPPORTED; /* its end marker differs */
    rocm::ArgumentWriter writer;
    if (!writer.is_alone) return CUDA_ERROR_ILLEGAL_STATE;
    if (!rocm::fits_a_launch(grid_x, block_x)) return CUDA_ERROR_INVALID_VALUE;
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, parameters, 0);
}

hipError_t hipStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return rocm::begin_capture(stream), cuStreamBeginCapture(stream, mode);
}
hipError_t hipStreamEndCapture(CUstream stream, CUgraph *graph) {
    return rocm::end_capture(stream), cuStreamEndCapture(stream, graph);
}
hipError_t hipGraphInstantiateWithFlags(CUgraphExec *result, CUgraph graph, unsigned long long flags) {
    rocm::ArgumentWriter writer;
    return writer.is_alone ? cuGraphInstantiateWithFlags(result, graph, flags) : CUDA_ERROR_ILLEGAL_STATE;
}
hipError_t hipGraphUpload(CUgraphExec graph, CUstream stream) { return cuGraphUpload(graph, stream); }
hipError_t hipGraphLaunch(CUgraphExec graph, CUstream stream) {
    rocm::ArgumentWriter writer;
    return writer.is_alone ? cuGraphLaunch(graph, stream) : CUDA_ERROR_ILLEGAL_STATE;
}
hipError_t hipGraphDestroy(CUgraph graph) { return cuGraphDestroy(graph); }
hipError_t hipGraphExecDestroy(CUgraphExec graph) { return cuGraphExecDestroy(graph); }

hiprtcResult hiprtcVersion(int *major, int *minor) { return nvrtcVersion(major, minor); }
hiprtcResult hiprtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int count,
                                 const char **headers, const char **names) {
    return nvrtcCreateProgram(program, source, name, count, headers, names);
}

/* Compiles for the first card. The other options are clang's, and mean nothing to NVRTC. */
hiprtcResult hiprtcCompileProgram(nvrtcProgram program, int count, const char **options) {
    if (!count || strcmp(options[0], "--offload-arch=" TARGET)) return NVRTC_ERROR_INVALID_OPTION;
    int major, minor;
    if (cuInit(0) || hipDeviceGetAttribute(&major, 23, 0) || hipDeviceGetAttribute(&minor, 61, 0))
        return NVRTC_ERROR_INTERNAL_ERROR;
    char target[64];
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d%d", major, minor);
    const char *translated[] = {target, "--disable-warnings"};
    return nvrtcCompileProgram(program, 2, translated);
}

hiprtcResult hiprtcGetProgramLogSize(nvrtcProgram program, size_t *size) { return nvrtcGetProgramLogSize(program, size); }
hiprtcResult hiprtcGetProgramLog(nvrtcProgram program, char *log) { return nvrtcGetProgramLog(program, log); }
hiprtcResult hiprtcGetCodeSize(nvrtcProgram program, size_t *size) { return nvrtcGetCUBINSize(program, size); }
hiprtcResult hiprtcGetCode(nvrtcProgram program, char *code) { return nvrtcGetCUBIN(program, code); }
hiprtcResult hiprtcDestroyProgram(nvrtcProgram *program) { return nvrtcDestroyProgram(program); }
}
