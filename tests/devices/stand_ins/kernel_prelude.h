/* As much of CUDA C++ as the dialect uses, for the host's compiler. The driver runs one block at a time. */

#include "kernel_abi.h"

static Thread *current;

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define blockIdx (current->block)
#define threadIdx (current->thread)
#define __syncthreads() current->barrier()

struct alignas(16) float4 { float x, y, z, w; };
static float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

static void misalign() {
    current->misaligned = true;
    current->barrier(); /* from which it is never resumed */
}

#include "nvidia_instructions.h"

extern "C" {
float expf(float), logf(float), log1pf(float), powf(float, float), tanhf(float), erff(float);
float sinf(float), cosf(float);
float sqrtf(float), fabsf(float), floorf(float), ceilf(float), fmaf(float, float, float);

/* A CPU forgives what a card does not, so -fsanitize=alignment reports here. */
__attribute__((visibility("hidden"))) void __ubsan_handle_type_mismatch_v1(void *, void *) { misalign(); }
}

template <auto kernel> struct Caller;
template <class... Parameter, void (*kernel)(Parameter...)> struct Caller<kernel> {
    struct Fetched {
        Fetched(Parameter... values) { kernel(values...); }
    };
    static void run(Thread *thread, void **arguments) {
        current = thread;
        Fetched{*(Parameter *)*arguments++...}; /* braces evaluate from left to right */
    }
    static constexpr int sizes[] = {sizeof(Parameter)..., 0};
    static constexpr Entry entry(unsigned cluster) { return {run, sizeof...(Parameter), sizes, cluster}; }
};
