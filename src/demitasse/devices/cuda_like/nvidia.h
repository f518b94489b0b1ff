/* NVIDIA's own instructions: overlapping launches, 16-bit floats and tensor cores. All but the first need
   compute capability 8.0. Places in a block's dynamic shared memory are counted in bytes from its start. */

#ifdef __CUDA_ARCH__

/* A kernel may start before those that it depends on have ended. This waits for them. */
FUNCTION void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

FUNCTION unsigned two_bfloats(float low, float high) {
    unsigned bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

FUNCTION unsigned two_halves(float low, float high) {
    unsigned bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

FUNCTION float float_from_half(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

/* These are good to about 20 bits, and take a few instructions with no branch. */
FUNCTION float rough_sigmoid(float x) {
    asm("mul.f32 %0, %0, 0fBFB8AA3B; ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 0f3F800000; rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x; /* the constants are -1 / ln 2 and 1 */
}
FUNCTION float rough_sqrt(float x) { asm("sqrt.approx.f32 %0, %0;" : "+f"(x)); return x; }
FUNCTION float rough_divide(float x, float by) { asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(by)); return x; }

/* Of two pairs of 16-bit floats, the second's where it is larger. These need compute capability 9.0. */
#define LARGER_OF_PAIRS(name, type)                                              \
    FUNCTION unsigned name(unsigned first, unsigned second) {                    \
        unsigned mask;                                                           \
        asm("set.gt.u32." type " %0, %1, %2;" : "=r"(mask) : "r"(second), "r"(first)); \
        return second & mask | first & ~mask;                                    \
    }
LARGER_OF_PAIRS(larger_bfloats, "bf16x2")
LARGER_OF_PAIRS(larger_halves, "f16x2")

extern __shared__ float4 dynamic_shared[];
#define SHARED_ADDRESS(place) ((unsigned)__cvta_generic_to_shared(dynamic_shared) + (place))

/* Starts to copy 16 bytes, or to write zeros in their place. `reused` keeps them in the first-level cache. */
FUNCTION void start_copy(unsigned place, const void *source, int wanted, int reused) {
#define COPY(level) \
    asm volatile("cp.async." level ".shared.global [%0], [%1], 16, %2;" ::"r"(SHARED_ADDRESS(place)), "l"(source), "r"(wanted ? 16 : 0))
    if (reused) COPY("ca");
    else COPY("cg");
#undef COPY
}

FUNCTION void close_copies() { asm volatile("cp.async.commit_group;"); }

/* Waits for this thread's closed groups of copies, except for the last few. */
template <int unfinished> FUNCTION void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(unfinished) : "memory");
}

FUNCTION unsigned load_word(unsigned place) {
    unsigned word;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(SHARED_ADDRESS(place)));
    return word;
}

/* A warp loads four matrices of 8 x 8 pairs of bytes. Each lane names one row, and gets a word of each. */
FUNCTION void ldmatrix(unsigned *words, unsigned place, int transposed) {
#define LOAD(how)                                                                   \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(SHARED_ADDRESS(place)))
    if (transposed) LOAD(".trans");
    else LOAD("");
#undef LOAD
}

/* A warp adds the product of 16 rows and 8 columns, each of 32 bytes of K, to 16 x 8 sums. */
#define TENSOR_PRODUCT(name, shape_and_types)                                                                  \
    FUNCTION void name(float *sums, const unsigned *left, const unsigned *right) {                             \
        asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                       \
            : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));           \
    }
TENSOR_PRODUCT(multiply_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32")
TENSOR_PRODUCT(multiply_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32")
TENSOR_PRODUCT(multiply_fp16, "m16n8k16.row.col.f32.f16.f16.f32")

#else
#define await_inputs()
#endif
