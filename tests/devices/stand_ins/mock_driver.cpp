/* A CUDA driver with two cards, which runs kernels on the CPU. Compiling it against cuda.h checks the types.

   It is as awkward as a real one may be: nothing runs until the host waits for it, new memory holds NaN and
   ends at a guard page, a call needs the right context in the calling thread, a graph runs the latest
   node that it may, and memory or a graph that is freed is gone at once, even if queued work needs it. */

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "blocks.h"

#undef cuEventElapsedTime
#undef cuStreamUpdateCaptureDependencies

typedef std::function<CUresult()> Work;
typedef std::map<CUdeviceptr, size_t> Ranges;
struct CUctx_st { Ranges memory; size_t used; CUresult fault; };
typedef std::set<size_t> Nodes;
struct CUgraph_st { std::vector<Work> work; std::vector<Nodes> earlier; std::set<CUstream> streams; };
struct CUgraphExec_st : CUgraph_st { std::shared_ptr<int> life = std::make_shared<int>(); };
struct CUstream_st { CUcontext context; std::deque<Work> queue; CUgraph capture; Nodes last; long given, done; };
struct CUevent_st { unsigned flags; CUstream stream; long position; double seconds; CUgraph capture; Nodes last; };
struct CUmod_st { CUcontext context; void *library; };
struct CUfunc_st { CUcontext context; const Entry *entry; unsigned shared_limit = 48 << 10; };

static const size_t CAPACITY = size_t(4) << 30, PAGE = 4096, SHARED_BYTES = 227 << 10;
static std::recursive_mutex lock;
static CUctx_st contexts[2];
static thread_local CUcontext context;
static Ranges pinned;
static bool initialized;
static int captures;

/* Tests read and set these. */
extern "C" {
long mock_allocations, mock_bytes, mock_waits, mock_launches, mock_graph_launches, mock_graphs, mock_kernels_run, mock_frees_in_captures;
volatile long mock_slow_stream, mock_held_up; /* whoever waits for that stream is held up until it is unset */
long mock_version = 13000, mock_major = 10, mock_broken_card = -1, mock_start_status;
}

#define REQUIRE(condition, error) if (!(condition)) return CUDA_ERROR_##error
#define IN_CONTEXT std::lock_guard<std::recursive_mutex> guard(lock); REQUIRE(context, INVALID_CONTEXT)
#define OWNS(object) IN_CONTEXT; REQUIRE((object) && (object)->context == context, INVALID_HANDLE)
#define CARD(card) REQUIRE(initialized, NOT_INITIALIZED); REQUIRE(card == 0 || card == 1, INVALID_DEVICE)
#define OK CUDA_SUCCESS

static bool inside(const Ranges &ranges, CUdeviceptr start, size_t size) {
    auto after = ranges.upper_bound(start);
    return after != ranges.begin() && (--after, start + size <= after->first + after->second);
}

static void await_slow_stream() {
    for (mock_held_up += !!mock_slow_stream; mock_slow_stream;) usleep(1000);
}

static CUresult enqueue(CUstream stream, Work work) {
    if (CUgraph graph = stream->capture) {
        graph->earlier.push_back(stream->last), stream->last = {graph->work.size()};
        graph->work.push_back(work);
    } else {
        stream->queue.push_back(work), stream->given++;
    }
    return context->fault;
}

static CUresult run_until(CUstream stream, long position) {
    REQUIRE(!stream->capture, STREAM_CAPTURE_UNSUPPORTED);
    mock_waits++;
    for (; stream->done < position; stream->queue.pop_front(), stream->done++)
        if (!context->fault) context->fault = stream->queue.front()();
    return context->fault;
}

/* Lists a node after all that it must follow, and the later ones of those first. */
static void visit(CUgraph graph, size_t node, Nodes &seen, std::vector<Work> &order) {
    if (!seen.insert(node).second) return;
    for (auto other = graph->earlier[node].rbegin(); other != graph->earlier[node].rend(); other++)
        visit(graph, *other, seen, order);
    order.push_back(graph->work[node]);
}

CUresult cuInit(unsigned flags) { return initialized = !flags, CUresult(mock_start_status); }
CUresult cuDriverGetVersion(int *version) { return *version = mock_version, OK; }

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(suffix) if (error == CUDA_ERROR_##suffix) return *name = "CUDA_ERROR_" #suffix, OK;
    NAME(INVALID_VALUE) NAME(INVALID_CONTEXT) NAME(INVALID_HANDLE) NAME(INVALID_IMAGE) NAME(OUT_OF_MEMORY)
    NAME(ILLEGAL_ADDRESS) NAME(MISALIGNED_ADDRESS) NAME(LAUNCH_FAILED) NAME(SYSTEM_DRIVER_MISMATCH)
    NAME(STREAM_CAPTURE_INVALIDATED) NAME(STREAM_CAPTURE_ISOLATION) NAME(CAPTURED_EVENT) NAME(ILLEGAL_STATE)
    return *name = nullptr, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count) { CARD(0); return *count = 2, OK; }
CUresult cuDeviceGet(CUdevice *card, int ordinal) { CARD(ordinal); return *card = ordinal, OK; }
CUresult cuDeviceTotalMem(size_t *size, CUdevice card) { CARD(card); return *size = CAPACITY, OK; }

CUresult cuDeviceGetName(char *name, int size, CUdevice card) {
    CARD(card);
    REQUIRE(card != mock_broken_card, UNKNOWN);
    return snprintf(name, size, "Mock card"), OK;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice card) {
    CARD(card);
#define GIVE(name, number) if (attribute == CU_DEVICE_ATTRIBUTE_##name) return *value = number, OK;
    GIVE(COMPUTE_CAPABILITY_MAJOR, mock_major) GIVE(COMPUTE_CAPABILITY_MINOR, 0) GIVE(WARP_SIZE, 32)
    GIVE(MAX_SHARED_MEMORY_PER_BLOCK, 49152) GIVE(MAX_REGISTERS_PER_BLOCK, 65536) GIVE(MAX_PITCH, 2147483647)
    GIVE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, SHARED_BYTES) GIVE(MAX_THREADS_PER_BLOCK, 1024) GIVE(MULTIPROCESSOR_COUNT, 132) GIVE(CLOCK_RATE, 1980000)
    GIVE(MAX_BLOCK_DIM_X, 1024) GIVE(MAX_BLOCK_DIM_Y, 512) GIVE(MAX_BLOCK_DIM_Z, 64)
    GIVE(MAX_GRID_DIM_X, 2147483647) GIVE(MAX_GRID_DIM_Y, 65535) GIVE(MAX_GRID_DIM_Z, 32767)
    GIVE(TOTAL_CONSTANT_MEMORY, 32768) GIVE(ASYNC_ENGINE_COUNT, 3) GIVE(KERNEL_EXEC_TIMEOUT, 0)
    GIVE(PCI_DOMAIN_ID, 1) GIVE(PCI_BUS_ID, 0x3b + card) GIVE(PCI_DEVICE_ID, 2)
    return CUDA_ERROR_INVALID_VALUE; /* as for the texture alignment, which is left out on purpose */
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *result, CUdevice card) { CARD(card); return *result = &contexts[card], OK; }
CUresult cuCtxGetCurrent(CUcontext *result) { return *result = context, OK; }
CUresult cuCtxSetCurrent(CUcontext wanted) { return context = wanted, OK; }

static size_t round_up(size_t size, size_t grain) { return (size + grain - 1) / grain * grain; }

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    IN_CONTEXT;
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(size <= CAPACITY - context->used, OUT_OF_MEMORY);
    size_t mapped = round_up(size, PAGE);
    char *start = (char *)mmap(0, mapped + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    mprotect(start, mapped, PROT_READ | PROT_WRITE);
    memset(start, 255, std::min(mapped, size_t(1) << 20));
    *address = CUdeviceptr(start) + mapped - round_up(size, 256);
    context->memory[*address] = size, context->used += size;
    mock_allocations++, mock_bytes += size;
    return OK;
}

CUresult cuMemFree(CUdeviceptr address) {
    await_slow_stream(); /* a real one may wait for the whole card, which no capture allows */
    IN_CONTEXT;
    mock_frees_in_captures += captures;
    REQUIRE(context->memory.count(address), INVALID_VALUE);
    size_t size = context->memory[address];
    munmap((void *)(address / PAGE * PAGE), round_up(size, PAGE) + PAGE);
    context->memory.erase(address), context->used -= size, mock_bytes -= size;
    return OK;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    IN_CONTEXT;
    return *free = CAPACITY - context->used, *total = CAPACITY, OK;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned) {
    IN_CONTEXT;
    return *address = malloc(size), pinned[CUdeviceptr(*address)] = size, OK;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t size, CUstream stream) {
    OWNS(stream);
    REQUIRE(inside(context->memory, target, size), INVALID_VALUE);
    enqueue(stream, [=] { return memcpy((void *)target, source, size), OK; });
    return inside(pinned, CUdeviceptr(source), size) ? context->fault : run_until(stream, stream->given);
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t size, CUstream stream) {
    OWNS(stream);
    REQUIRE(inside(context->memory, source, size), INVALID_VALUE);
    return enqueue(stream, [=] { return memcpy(target, (void *)source, size), OK; });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
    OWNS(stream);
    REQUIRE(inside(context->memory, target, size) && inside(context->memory, source, size), INVALID_VALUE);
    return enqueue(stream, [=] { return memcpy((void *)target, (void *)source, size), OK; });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    return *stream = new CUstream_st{context}, OK;
}

CUresult cuStreamSynchronize(CUstream stream) {
    if (long(stream) == mock_slow_stream) await_slow_stream();
    OWNS(stream);
    return run_until(stream, stream->given);
}

CUresult cuStreamQuery(CUstream stream) { OWNS(stream); return stream->queue.empty() ? OK : CUDA_ERROR_NOT_READY; }
CUresult cuEventCreate(CUevent *event, unsigned flags) { IN_CONTEXT; return *event = new CUevent_st{flags}, OK; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
    OWNS(stream);
    event->capture = stream->capture, event->last = stream->last;
    if (stream->capture) return OK;
    event->stream = stream, event->position = stream->given + 1;
    return enqueue(stream, [=] {
        timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        return event->seconds = now.tv_sec + now.tv_nsec * 1e-9, OK;
    });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    OWNS(stream);
    REQUIRE(!flags && (!stream->capture || stream->capture == event->capture), STREAM_CAPTURE_ISOLATION);
    if (!event->capture) return enqueue(stream, [other = event->stream, end = event->position] { return run_until(other, end); });
    (stream->capture = event->capture)->streams.insert(stream);
    return stream->last.insert(event->last.begin(), event->last.end()), OK;
}

CUresult cuEventSynchronize(CUevent event) { OWNS(event->stream); return run_until(event->stream, event->position); }

extern "C" CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    for (CUevent event : {start, end}) {
        REQUIRE(event->stream && !(event->flags & CU_EVENT_DISABLE_TIMING), INVALID_HANDLE);
        REQUIRE(event->stream->done >= event->position, NOT_READY);
    }
    return *milliseconds = 1000 * (end->seconds - start->seconds), OK;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    REQUIRE(!memcmp(image, ELFMAG, SELFMAG), INVALID_IMAGE);
    auto header = (const Elf64_Ehdr *)image;
    ssize_t size = header->e_shoff + header->e_shnum * header->e_shentsize;
    static long modules;
    std::string path = "/tmp/mock-module-" + std::to_string(modules++) + "-XXXXXX";
    int file = mkstemp(&path[0]);
    void *library = write(file, image, size) == size ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
    close(file), unlink(path.c_str());
    REQUIRE(library, INVALID_IMAGE);
    return *module = new CUmod_st{context, library}, OK;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    OWNS(module);
    auto entry = (const Entry *)dlsym(module->library, (name + std::string("_entry")).c_str());
    REQUIRE(entry, NOT_FOUND);
    return *function = new CUfunc_st{context, entry}, OK;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    OWNS(function);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= int(SHARED_BYTES), INVALID_VALUE);
    return function->shared_limit = value, OK;
}

static CUresult encode(CUtensorMap *target, CUtensorMapDataType type, unsigned rank, void *start, const cuuint64_t *sizes,
                       const cuuint64_t *strides, CUtensorMapSwizzle swizzle, unsigned width) {
    IN_CONTEXT;
    static const std::map<int, int> items = {{CU_TENSOR_MAP_DATA_TYPE_UINT8, 1},    {CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2},
                                             {CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2}, {CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 4},
                                             {CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 4}};
    static_assert(sizeof(Mapped) <= sizeof *target);
    REQUIRE(mock_major >= 9 && items.count(type) && rank <= 4, NOT_SUPPORTED);
    REQUIRE(size_t(target) % 64 == 0 && size_t(start) % 16 == 0, INVALID_VALUE);
    Mapped &map = *(Mapped *)target = {(char *)start};
    map.item = items.at(type), map.is_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    map.strip = swizzle == CU_TENSOR_MAP_SWIZZLE_128B ? 128 : swizzle == CU_TENSOR_MAP_SWIZZLE_64B ? 64 : 32;
    REQUIRE(swizzle && int(width) * map.item == map.strip, NOT_SUPPORTED);
    size_t span = map.item;
    for (unsigned axis = 0; axis < rank; axis++) {
        REQUIRE(sizes[axis] && (!axis || (strides[axis - 1] % 16 == 0 && strides[axis - 1] < 1ul << 40)), INVALID_VALUE);
        map.sizes[axis] = sizes[axis], map.strides[axis] = axis ? strides[axis - 1] : map.item;
        span += (sizes[axis] - 1) * map.strides[axis];
    }
    REQUIRE(inside(context->memory, CUdeviceptr(start), span), INVALID_VALUE);
    return OK;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *target, CUtensorMapDataType type, cuuint32_t rank, void *start,
                                const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill fill) {
    if (CUresult status = encode(target, type, rank, start, sizes, strides, swizzle, box[0])) return status;
    for (unsigned axis = 0; axis < rank; axis++) {
        REQUIRE(box[axis] && box[axis] <= 256 && steps[axis] == 1 && !interleave && !fill, INVALID_VALUE);
        ((Mapped *)target)->box[axis] = box[axis];
    }
    return OK;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *target, CUtensorMapDataType type, cuuint32_t rank, void *start,
                                 const cuuint64_t *sizes, const cuuint64_t *strides, const int *lower, const int *upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps, CUtensorMapInterleave interleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
    if (CUresult status = encode(target, type, rank, start, sizes, strides, swizzle, channels)) return status;
    REQUIRE(rank == 4 && pixels <= 1024 && !interleave && !fill, INVALID_VALUE);
    Mapped &map = *(Mapped *)target;
    map.box[0] = channels, map.box[1] = pixels;
    for (int axis = 0; axis < 2; axis++) {
        map.lower[axis] = lower[axis], map.upper[axis] = upper[axis], map.steps[axis] = steps[axis + 1];
        REQUIRE(map.lower[axis] == lower[axis] && map.upper[axis] == upper[axis], INVALID_VALUE);
        REQUIRE(steps[axis + 1] && steps[axis + 1] <= 8 && map.sizes[axis + 1] + upper[axis] > lower[axis], INVALID_VALUE);
    }
    return OK;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **parameters,
                        void **extra) {
    OWNS(stream);
    REQUIRE(function->context == context, INVALID_HANDLE);
    REQUIRE(grid_x && grid_x < 1u << 31 && block_x && block_x <= 1024 && shared <= function->shared_limit, INVALID_VALUE);
    REQUIRE(grid_y * grid_z * block_y * block_z == 1 && !extra, NOT_SUPPORTED);
    const Entry *entry = function->entry;
    struct alignas(64) Value { CUdeviceptr words[16]; };
    std::vector<Value> values(entry->count);
    REQUIRE(!entry->cluster || grid_x % entry->cluster == 0, INVALID_CLUSTER_SIZE);
    for (int i = 0; i < entry->count; i++) memcpy(&values[i], parameters[i], entry->sizes[i]);
    mock_launches += !stream->capture;
    return enqueue(stream, [=]() mutable {
        std::vector<void *> arguments;
        mock_kernels_run++;
        for (int i = 0; i < entry->count; i++) {
            REQUIRE(entry->sizes[i] < 8 || inside(context->memory, values[i].words[0], 1), ILLEGAL_ADDRESS);
            arguments.push_back(&values[i]);
        }
        blocks::entry = entry, blocks::arguments = arguments.data(), blocks::threads = block_x, blocks::place = {};
        std::vector<char> memory(shared * blocks::at_once(), -1);
        blocks::place.shared_bytes = shared;
        for (unsigned block = grid_x; block;)
            if (!blocks::run(block -= blocks::at_once(), memory.data()))
                return blocks::place.misaligned ? CUDA_ERROR_MISALIGNED_ADDRESS : CUDA_ERROR_LAUNCH_FAILED;
        return OK;
    });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *given, CUfunction function, void **parameters, void **extra) {
    REQUIRE(given->numAttrs == 1 && given->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, INVALID_VALUE);
    REQUIRE(given->attrs->value.programmaticStreamSerializationAllowed == 1 && mock_major >= 9, INVALID_VALUE);
    return cuLaunchKernel(function, given->gridDimX, given->gridDimY, given->gridDimZ, given->blockDimX, given->blockDimY,
                          given->blockDimZ, given->sharedMemBytes, given->hStream, parameters, extra);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    OWNS(stream);
    REQUIRE(!stream->capture && mode == CU_STREAM_CAPTURE_MODE_RELAXED, ILLEGAL_STATE);
    return stream->capture = new CUgraph_st{{}, {}, {stream}}, mock_graphs++, captures++, OK;
}

extern "C" CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *, size_t count, unsigned flags) {
    OWNS(stream);
    REQUIRE(stream->capture, ILLEGAL_STATE);
    REQUIRE(!count && flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES, NOT_SUPPORTED);
    return stream->last.clear(), OK;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    OWNS(stream);
    REQUIRE(stream->capture, ILLEGAL_STATE);
    Nodes joined;
    std::vector<Work> order;
    *graph = stream->capture, captures--;
    for (auto node = stream->last.rbegin(); node != stream->last.rend(); node++) visit(*graph, *node, joined, order);
    for (CUstream member : (*graph)->streams) member->capture = nullptr, member->last.clear();
    if (order.size() != (*graph)->work.size()) return cuGraphDestroy(*graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    return (*graph)->work = order, OK;
}

CUresult cuGraphInstantiate(CUgraphExec *result, CUgraph graph, unsigned long long) {
    IN_CONTEXT;
    return *result = new CUgraphExec_st{*graph}, mock_graphs++, OK;
}

CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) { OWNS(stream); return OK; }

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    OWNS(stream);
    enqueue(stream, [life = std::weak_ptr<int>(graph->life)] { return life.expired() ? CUDA_ERROR_LAUNCH_FAILED : OK; });
    for (const Work &work : graph->work) enqueue(stream, work);
    return mock_graph_launches++, context->fault;
}

CUresult cuGraphDestroy(CUgraph graph) { IN_CONTEXT; return delete graph, mock_graphs--, OK; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { IN_CONTEXT; return delete graph, mock_graphs--, OK; }
