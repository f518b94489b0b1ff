/* The functions of an epilogue, on vectors. */

FUNCTION Vector truth(Integers mask) { return (Vector)(mask & (Integers)splat(1)); }
FUNCTION Vector absolute(Vector x) { return (Vector)((Integers)x & 0x7fffffff); }

/* Those that nets rarely spend time on go lane by lane. */
#define BY_LANE(expression) ({ Vector out; EACH_LANE out[lane] = (expression); out; })

FUNCTION Vector square_root(Vector x) {
#ifdef __AVX__
    __asm__("vsqrtps %0, %0" : "+v"(x));
    return x;
#elif IS_NEON
    __asm__("fsqrt %0.4s, %0.4s" : "+w"(x));
    return x;
#else
    return BY_LANE(sqrtf(x[lane]));
#endif
}

FUNCTION Vector two_to_the(Integers exponent) { return (Vector)((exponent + 127) << 23); }

/* exp(r) - 1 for |r| <= ln(2) / 2, by Taylor's series. The first term left out is under 6e-9. */
FUNCTION Vector near_zero_exp_minus_one(Vector r) {
    Vector sum = r * (1.0f / 5040) + 1.0f / 720;
    sum = (((sum * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f;
    return sum * r * r + r;
}

FUNCTION Vector exponential(Vector x) {
    x = minimum(maximum(x, splat(-105)), splat(89));
    const float rounder = 12582912; /* adding 1.5 * 2^23 leaves the nearest integer in the lowest bits */
    Vector shifted = x * 1.44269504f + rounder, whole = shifted - rounder;
    Vector rest = x - whole * 0.693359375f + whole * 2.12194440e-4f; /* ln(2) in two parts */
    /* Two factors, so that overflow and underflow happen in the multiplication. */
    Integers exponent = (Integers)shifted - (Integers)splat(rounder), half = exponent >> 1;
    return (near_zero_exp_minus_one(rest) + 1) * two_to_the(half) * two_to_the(exponent - half);
}

/* Half the work of `exponential`: beside the 1, underflow does not matter, and overflow may come a little early.
 * The polynomial is fitted to exp(-rest), with a relative error of 9e-8. */
FUNCTION Vector sigmoid(Vector x) {
    x = minimum(maximum(x, splat(-89)), splat(87));
    const float rounder = 12582912 + 127;
    Vector shifted = rounder - x * 1.44269504f, whole = shifted - rounder;
    Vector rest = x + whole * 0.693359375f - whole * 2.12194440e-4f;
    Vector sum = (((rest * -8.29031307e-3f + 4.18979388e-2f) * rest - 0.166676363f) * rest + 0.499991495f) * rest - 0.999999707f;
    return 1 / ((sum * rest + 1) * (Vector)((Integers)shifted << 23) + 1);
}

FUNCTION Vector hyperbolic_tangent(Vector x) {
    Vector twice = -2 * absolute(x);
    Vector less = choose(twice > -0.34f, near_zero_exp_minus_one(twice), exponential(twice) - 1);
    return (Vector)((Integers)absolute(less / (less + 2)) | ((Integers)x & ~0x7fffffff));
}

/* x P(x^2) / Q(x^2), fitted for the least relative error, which is 4e-7 in float32. Past 3.92, erf rounds to 1. */
FUNCTION Vector error_function(Vector x) {
    x = minimum(maximum(x, splat(-3.92f)), splat(3.92f));
    Vector z = x * x;
    Vector p = ((((z * 2.05008542e-6f + 2.84883428e-4f) * z + 3.76564065e-3f) * z + 5.27487968e-2f) * z + 0.190406995f) * z + 1.12837915f;
    Vector q = ((((z * 3.80917326e-5f + 1.16254157e-3f) * z + 1.49692639e-2f) * z + 0.114109334f) * z + 0.502076547f) * z + 1;
    return x * p / q;
}

/* Beside 1.5 * 2^23 no fraction is left, and the lowest bits are the nearest integer. */
FUNCTION Vector byte_in_lowest_bits(Vector x) { return minimum(maximum(splat(0), x), splat(255)) + 12582912.0f; }
FUNCTION Vector nearest_byte(Vector x) { return byte_in_lowest_bits(x) - 12582912.0f; }

/* Compilers convert vectors of bytes lane by lane, so each instruction set has its own few lines. */
typedef unsigned char Bytes __attribute__((vector_size(LANES), aligned(1)));
typedef unsigned char SixteenBytes __attribute__((vector_size(16), aligned(1)));

FUNCTION Vector load_bytes(const unsigned char *from, int count) {
    if (count < LANES) return LOAD_SPREAD(from, 1, count);
    Integers wide;
#ifdef __AVX2__
    __asm__("vpmovzxbd %1, %0" : "=v"(wide) : "m"(*(const Bytes *)from));
#elif IS_NEON
    __asm__("uxtl %0.8h, %1.8b; uxtl %0.4s, %0.4h" : "=w"(wide) : "w"(*(const Bytes *)from));
#else
    wide = __builtin_convertvector(*(const Bytes *)from, Integers);
#endif
    return __builtin_convertvector(wide, Vector);
}

/* Stores `nearest_byte`. */
FUNCTION void store_bytes(unsigned char *to, Vector value, int count) {
    union { SixteenBytes all; Bytes first; } narrow;
#if defined(__AVX2__) && LANES == 16
    value = maximum(splat(0), value);
    __asm__("vcvtps2udq %1, %1; vpmovusdb %1, %0" : "=v"(narrow.all), "+v"(value));
#elif defined(__AVX2__)
    value = minimum(value, splat(255)); /* what no int holds would become the lowest */
    __asm__("vcvtps2dq %1, %1; vextracti128 $1, %1, %0; vpackssdw %0, %x1, %0; vpackuswb %0, %0, %0" : "=&x"(narrow.all), "+x"(value));
#elif IS_NEON
    __asm__("fcvtns %0.4s, %1.4s; sqxtun %0.4h, %0.4s; uqxtn %0.8b, %0.8h" : "=w"(narrow.all) : "w"(value));
#else
    narrow.first = __builtin_convertvector((Integers)byte_in_lowest_bits(value), Bytes);
#endif
    if (count >= LANES) *(Bytes *)to = narrow.first;
    else for (int lane = 0; lane < count; lane++) to[lane] = narrow.all[lane];
}

FUNCTION void store_spread_bytes(unsigned char *to, int64_t stride, Vector value, int count) {
    unsigned char lanes[LANES];
    store_bytes(lanes, value, LANES);
    __asm__("" : "+m"(lanes));
    if (count >= LANES) UNROLL EACH_LANE to[lane * stride] = lanes[lane];
    else for (int lane = 0; lane < count; lane++) to[lane * stride] = lanes[lane];
}

/* From an array of floats or of bytes. */
#define LOAD_ANY(from, count) (sizeof *(from) == 1 ? load_bytes((const void *)(from), count) : LOAD_FLOATS(from, count))
