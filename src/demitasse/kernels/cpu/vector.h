/* Vectors of LANES floats, on the compiler's vector extensions. Where a function takes a `count`, it
 * touches only that many lanes' memory; a count of LANES or more means a whole vector. */

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int Integers __attribute__((vector_size(4 * LANES), aligned(4)));

#define LINE 16 /* floats in a cache line */
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)

#ifdef __aarch64__
#define IS_NEON 1
#else
#define IS_NEON 0
#endif

/* AddressSanitizer does not see masked accesses, so it gets the loops. */
#if defined(__AVX__) && !defined(__SANITIZE_ADDRESS__)
#define HAS_MASKS
#endif

FUNCTION Vector splat(float value) { return value - (Vector){0}; }
FUNCTION Vector load(const float *from) { return *(const Vector *)from; }
FUNCTION void store(float *to, Vector value) { *(Vector *)to = value; }
FUNCTION void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }

#if defined(HAS_MASKS) && LANES == 8
FUNCTION Integers first_lanes(int count) { return (Integers){0, 1, 2, 3, 4, 5, 6, 7} < count; }
#endif

/* NEON loads and stores single lanes, but only those whose numbers are known. Others go through the stack. */
#if IS_NEON
#define SOME_LANES UNROLL EACH_LANE if (lane < count)
#else
#define SOME_LANES EACH_LANE if (lane < count)
#endif

/* The other lanes are zero. */
FUNCTION Vector load_some(const float *from, int count) {
    if (count >= LANES) return load(from);
    Vector value = {0};
#if defined(HAS_MASKS) && LANES == 16
    value = __builtin_ia32_loadups512_mask(from, value, (1 << count) - 1);
#elif defined(HAS_MASKS)
    value = __builtin_ia32_maskloadps256((const void *)from, first_lanes(count));
#else
    SOME_LANES value[lane] = from[lane];
#endif
    return value;
}

FUNCTION void store_some(float *to, Vector value, int count) {
    if (count >= LANES) return store(to, value);
#if defined(HAS_MASKS) && LANES == 16
    __builtin_ia32_storeups512_mask(to, value, (1 << count) - 1);
#elif defined(HAS_MASKS)
    __builtin_ia32_maskstoreps256((void *)to, first_lanes(count), value);
#else
    SOME_LANES to[lane] = value[lane];
#endif
}

/* Lanes that are `stride` elements apart, from an array of any type. */
#define LOAD_SPREAD(from, stride, count) ({ \
    Vector spread = {0}; \
    const __typeof__(*(from)) *first_lane = (from); \
    if ((count) >= LANES) UNROLL EACH_LANE spread[lane] = first_lane[(int64_t)lane * (stride)]; \
    else for (int lane = 0; lane < (count); lane++) spread[lane] = first_lane[(int64_t)lane * (stride)]; \
    spread; \
})

#define STORE_SPREAD(to, stride, value, count) \
    for (int lane = 0; lane < MIN(count, LANES); lane++) (to)[(int64_t)lane * (stride)] = (value)[lane]

FUNCTION void store_spread(float *to, int64_t stride, Vector value, int count) {
    float lanes[LANES];
    store(lanes, value);
    __asm__("" : "+m"(lanes)); /* reading lanes from memory is faster than shuffling them out of a register */
    if (count >= LANES) UNROLL EACH_LANE to[lane * stride] = lanes[lane];
    else for (int lane = 0; lane < count; lane++) to[lane * stride] = lanes[lane];
}

/* For values that no kernel will read soon. The locked instruction that ends a task completes the store. */
FUNCTION void store_past_caches(float *to, Vector value, int count) {
#if defined(HAS_MASKS) && LANES == 16
    if (count >= LANES && (int64_t)to % 64 == 0) return (void)({ __asm__("vmovntps %1, %0" : "=m"(*(Vector *)to) : "v"(value)); });
#endif
    store_some(to, value, count);
}

/* Only processors with AMX store bfloat16, and they all have AVX-512's instruction that rounds to it. */
typedef unsigned short Bfloats __attribute__((vector_size(2 * LANES), aligned(2)));

/* Each in the lower half of a lane. */
FUNCTION Integers load_bfloat_bits(const Bfloat *from, int count) {
    Integers bits = {0};
#if defined(HAS_MASKS) && LANES == 16
    if (count >= LANES) __asm__("vpmovzxwd %1, %0" : "=v"(bits) : "m"(*(const Bfloats *)from));
    else __asm__("vpmovzxwd %1, %0%{%2%}%{z%}" : "=v"(bits) : "m"(*(const Bfloats *)from), "Yk"((unsigned short)((1 << count) - 1)));
#else
    for (int lane = 0; lane < MIN(count, LANES); lane++) bits[lane] = from[lane].bits;
#endif
    return bits;
}

FUNCTION Vector load_bfloats(const Bfloat *from, int count) { return (Vector)(load_bfloat_bits(from, count) << 16); }

FUNCTION Bfloats to_bfloats(Vector value) {
    Bfloats narrow;
#if defined(__AVX512F__) && LANES == 16
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(narrow) : "v"(value));
#else
    EACH_LANE narrow[lane] = to_bfloat(value[lane]).bits;
#endif
    return narrow;
}

FUNCTION void store_spread_bfloats(Bfloat *to, int64_t stride, Vector value, int count) {
    Bfloats narrow = to_bfloats(value);
    __asm__("" : "+m"(narrow));
    if (count >= LANES) UNROLL EACH_LANE to[lane * stride].bits = narrow[lane];
    else for (int lane = 0; lane < count; lane++) to[lane * stride].bits = narrow[lane];
}

FUNCTION void store_bfloats(Bfloat *to, Vector value, int count) {
    if (count >= LANES) *(Bfloats *)to = to_bfloats(value);
#if defined(HAS_MASKS) && LANES == 16
    else __asm__("vmovdqu16 %1, %0%{%2%}" : "+m"(*(Bfloats *)to) : "v"(to_bfloats(value)), "Yk"((unsigned short)((1 << count) - 1)));
#else
    else store_spread_bfloats(to, 1, value, count);
#endif
}

FUNCTION Vector load_spread_bfloats(const Bfloat *from, int64_t stride, int count) {
    Bfloats narrow = {0};
    if (count >= LANES) UNROLL EACH_LANE narrow[lane] = from[lane * stride].bits;
    else for (int lane = 0; lane < count; lane++) narrow[lane] = from[lane * stride].bits;
    return load_bfloats((const Bfloat *)&narrow, LANES);
}

/* For an array of float32 or of bfloat16. */
#define LOAD_FLOATS(from, count) _Generic(*(from), Bfloat: load_bfloats, default: load_some)((const void *)(from), count)
#define STORE_FLOATS(to, value, count) _Generic(*(to), Bfloat: store_bfloats, default: store_some)((void *)(to), value, count)

/* Computes a value here. The compiler would otherwise move its sum into the branch that uses it. */
#if IS_NEON
#define SETTLE(value) __asm__ volatile("" : "+w"(value))
#else
#define SETTLE(value) __asm__ volatile("" : "+v"(value))
#endif

/* The same, for a value that is not changed by it and so needs no copy. */
#if IS_NEON
#define IN_ORDER(value) __asm__ volatile("" : : "w"(value))
#else
#define IN_ORDER(value) __asm__ volatile("" : : "v"(value))
#endif

/* Computes a value before any later load. For NEON, compilers otherwise start so many loads early that they spill. */
#if IS_NEON
#define IN_TURN(value) IN_ORDER(value)
#else
#define IN_TURN(value)
#endif

#define RELOADED(value) __asm__ volatile("" : "+m"(value))

FUNCTION Vector choose(Integers mask, Vector yes, Vector no) {
    return (Vector)((mask & (Integers)yes) | (~mask & (Integers)no));
}

/* Like MAX and MIN, these give `a` if either is NaN. */
#ifdef __AVX__
#define INSTRUCTION(name, a, b) ({ Vector out; __asm__(name " %1, %2, %0" : "=v"(out) : "v"(a), "v"(b)); out; })
FUNCTION Vector maximum(Vector a, Vector b) { return INSTRUCTION("vmaxps", a, b); }
FUNCTION Vector minimum(Vector a, Vector b) { return INSTRUCTION("vminps", a, b); }
#else
FUNCTION Vector maximum(Vector a, Vector b) { return choose(b > a, b, a); }
FUNCTION Vector minimum(Vector a, Vector b) { return choose(b < a, b, a); }
#endif

FUNCTION unsigned bits_of_nonzero(Vector values) {
#if defined(__AVX512F__) && LANES == 16
    return __builtin_ia32_cmpps512_mask(values, splat(0), 4 /* not equal, or NaN */, -1, 4 /* no rounding */);
#elif defined(__AVX__) && LANES == 8
    return __builtin_ia32_movmskps256((Vector)(values != 0));
#else
    Integers bits = values != 0;
    unsigned all = 0;
    UNROLL EACH_LANE all |= bits[lane] & 1 << lane;
    return all;
#endif
}

FUNCTION float sum_of_lanes(Vector value) {
    typedef float Four __attribute__((vector_size(16), aligned(4)));
    Four sum = *(Four *)&value;
    UNROLL for (int part = 1; part < LANES / 4; part++) sum += ((Four *)&value)[part];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* Where a part starts when `total` things are cut into `parts` nearly equal ones. */
FUNCTION int share(int total, int parts, int part) { return (int64_t)total * part / parts; }
