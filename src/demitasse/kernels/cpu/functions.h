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

FUNCTION Vector hyperbolic_tangent(Vector x) {
    Vector twice = -2 * absolute(x);
    Vector less = choose(twice > -0.34f, near_zero_exp_minus_one(twice), exponential(twice) - 1);
    return (Vector)((Integers)absolute(less / (less + 2)) | ((Integers)x & ~0x7fffffff));
}
