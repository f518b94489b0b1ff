/* Between floats and codes of BITS bits. A float's code has MANTISSA bits and an exponent with a BIAS. Without
 * its sign, LARGEST is the last finite code, BEYOND stands for greater numbers, and NOT_A_NUMBER for a NaN.
 * A whole number's code is from LOWEST to LOWEST + 15. An item is one number or, in packing 4 bits, two. */

#define SIGN (1u << (BITS - 1))
#define SHIFT (23 - MANTISSA)
#define POWER_OF_TWO(exponent) float_from_bits((unsigned)(127 + (exponent)) << 23)
#define RUN 32

#if BITS == 16
typedef unsigned short Code;
#else
typedef unsigned char Code;
#endif

FUNCTION unsigned bits_of(float value) {
    union { float value; unsigned bits; } both;
    both.value = value;
    return both.bits;
}

/* Masks leave no branch, so that compilers make vectors of the loops. */
FUNCTION unsigned either(int condition, unsigned yes, unsigned no) {
    unsigned mask = 0u - (unsigned)condition;
    return (yes & mask) | (no & ~mask);
}

FUNCTION float decoded(unsigned code) {
#ifdef LOWEST
    return (float)((int)((code - LOWEST) & 15) + LOWEST);
#elif MANTISSA == 0
    return float_from_bits(either(code == 0 || code == 255, 1u << 22, 0) | code << 23);
#elif BIAS == 127
    return float_from_bits(code << 16);
#else
    unsigned size = code & (SIGN - 1), bits = (size << SHIFT) + ((127u - BIAS) << 23);
    bits = either(size < 1u << MANTISSA, bits_of((float)(int)size * POWER_OF_TWO(1 - BIAS - MANTISSA)), bits);
    bits = either(size > LARGEST, either(size == BEYOND && BEYOND != NOT_A_NUMBER, 0x7f800000u, 0x7fc00000u), bits);
    return float_from_bits(bits | (code & SIGN) << (32 - BITS));
#endif
}

FUNCTION unsigned encoded(float value) {
#ifdef LOWEST
    /* Beside 1.5 * 2^23 no fraction is left. */
    return bits_of(MIN(MAX((float)LOWEST, value), (float)(LOWEST + 15)) + 12582912.0f) & 15;
#elif MANTISSA == 0
    return bits_of(value) >> 23 & 255;
#else
    unsigned size = bits_of(value) & 0x7fffffffu, moved = size - ((127u - BIAS) << 23);
    unsigned code = (moved + (1u << (SHIFT - 1)) - 1 + (moved >> SHIFT & 1)) >> SHIFT;
#if BIAS != 127
    /* The last bit of this number is worth the smallest code. */
    float grid = POWER_OF_TWO(1 - BIAS + SHIFT);
    code = either(size < (128u - BIAS) << 23, bits_of(float_from_bits(size) + grid) - bits_of(grid), code);
#endif
    code = either(size > 0x7f800000u, NOT_A_NUMBER, either(code > LARGEST, BEYOND, code));
    return code | (bits_of(value) >> (32 - BITS) & SIGN);
#endif
}

#if PACKS
typedef Code Item;
#else
typedef float Item;
#endif

#if PACKS && BITS == 4
#define CONVERTED(at) (encoded(source[2 * (at)]) | (2 * (at) + 1 < count ? encoded(source[2 * (at) + 1]) << 4 : 0))
#elif PACKS
#define CONVERTED(at) encoded(source[at])
#elif BITS == 4
#define CONVERTED(at) decoded(source[(at) >> 1] >> ((at) & 1) * 4 & 15)
#else
#define CONVERTED(at) decoded(((GLOBAL const Code *)source)[at])
#endif

ENTRY {
    GLOBAL Item *results = (GLOBAL Item *)target;
#if THREADS
    int start = BLOCK_INDEX * THREADS;
    if (THREAD_INDEX < items - start) results[start + THREAD_INDEX] = CONVERTED(start + THREAD_INDEX);
#else
    int64_t at = (int64_t)task * task_size, end = MIN(at + task_size, items);
    for (; at + RUN <= end; at += RUN) {
        Item run[RUN];
        for (int lane = 0; lane < RUN; lane++) run[lane] = CONVERTED(at + lane);
        for (int lane = 0; lane < RUN; lane++) results[at + lane] = run[lane];
    }
    for (; at < end; at++) results[at] = CONVERTED(at);
#endif
}
