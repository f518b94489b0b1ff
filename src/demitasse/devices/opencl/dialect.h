/* OpenCL C 1.2, or 1.1. No double appears anywhere, so a device needs no float64. */

#pragma OPENCL FP_CONTRACT ON

#if __OPENCL_C_VERSION__ >= 120
#define FUNCTION static inline __attribute__((always_inline))
#else
#define FUNCTION __attribute__((always_inline))
#endif

#define GLOBAL __global
#define LOCAL __local  /* qualifies a pointer into shared memory */
#define SHARED __local /* declares an array, at the top of ENTRY */
#define UNROLL _Pragma("unroll")

#define BLOCK_INDEX ((int)get_group_id(0))
#define THREAD_INDEX ((int)get_local_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)

#define make_float4(x, y, z, w) ((float4)(x, y, z, w))
#define multiply_high(a, b) mul_hi((uint)(a), (uint)(b))
#define float_from_bits(bits) as_float((uint)(bits))

#define expf exp
#define logf log
#define log1pf log1p
#define powf pow
#define tanhf tanh
#define sinf sin
#define cosf cos
#define erff erf
#define sqrtf sqrt
#define fabsf fabs
#define floorf floor
#define ceilf ceil
