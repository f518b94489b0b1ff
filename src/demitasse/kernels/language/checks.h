/* Operations that give Python's result, or else note the number of their site in `fault` and give a harmless one.
   Only the first fault is kept. Nothing here needs 64 bits, or does what C leaves undefined. */

#define LOWEST_INT (-2147483647 - 1)

/* Returns `holds`. */
FUNCTION int require(int *fault, int site, int holds) {
    if (!holds && !*fault) *fault = site;
    return holds;
}

FUNCTION int checked_index(int *fault, int site, int index, int size) {
    return require(fault, site, index >= -size && index < size) ? index + (index < 0 ? size : 0) : 0;
}

FUNCTION float checked_read(int *fault, GLOBAL const void *values, int type, int offset) {
    return *fault ? 0.0f : array_element(values, type, offset);
}

FUNCTION int checked_add(int *fault, int site, int a, int b) {
    int sum = (int)((unsigned)a + (unsigned)b);
    require(fault, site, ((a ^ sum) & (b ^ sum)) >= 0);
    return sum;
}

FUNCTION int checked_subtract(int *fault, int site, int a, int b) {
    int difference = (int)((unsigned)a - (unsigned)b);
    require(fault, site, ((a ^ b) & (a ^ difference)) >= 0);
    return difference;
}

/* A product that has wrapped is off by 2^32 or more, and one in floats by far less. */
FUNCTION int checked_multiply(int *fault, int site, int a, int b) {
    int product = (int)((unsigned)a * (unsigned)b);
    require(fault, site, fabsf((float)a * (float)b - (float)product) < 1e9f);
    return product;
}

FUNCTION int checked_negate(int *fault, int site, int a) { return require(fault, site, a != LOWEST_INT) ? -a : 0; }
FUNCTION int checked_abs(int *fault, int site, int a) { return a < 0 ? checked_negate(fault, site, a) : a; }

FUNCTION int checked_floor_divide(int *fault, int site, int overflow_site, int a, int b) {
    if (b == -1) return checked_negate(fault, overflow_site, a);
    return require(fault, site, b != 0) ? floor_divide(a, b) : 0;
}

FUNCTION int checked_remainder(int *fault, int site, int a, int b) {
    if (b == -1 || !require(fault, site, b != 0)) return 0;
    int rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

FUNCTION float checked_divide(int *fault, int site, float a, float b) {
    require(fault, site, b != 0.0f);
    return a / b;
}

FUNCTION float checked_power(int *fault, int site, float base, float exponent) {
    int finite = fabsf(base) < POSITIVE_INFINITY && fabsf(exponent) < POSITIVE_INFINITY;
    int undefined = base == 0.0f ? exponent < 0.0f : base < 0.0f && exponent != floorf(exponent);
    require(fault, site, !(finite && undefined));
    return powf(base, exponent);
}

/* By squaring, since a GPU's powf may miss a whole result by a little. */
FUNCTION float checked_whole_power(int *fault, int site, int base, int exponent) {
    if (exponent < 0) return checked_power(fault, site, (float)base, (float)exponent);
    float result = 1.0f, square = (float)base;
    for (; exponent; exponent >>= 1, square *= square)
        if (exponent & 1) result *= square;
    return result;
}

FUNCTION int checked_int(int *fault, int site, float a) {
    return require(fault, site, a >= -2147483648.0f && a < 2147483648.0f) ? (int)a : 0;
}

/* NaN passes through these, as in Python. */
FUNCTION float checked_log(int *fault, int site, float a) { return require(fault, site, !(a <= 0.0f)) ? logf(a) : 0.0f; }
FUNCTION float checked_log1p(int *fault, int site, float a) { return require(fault, site, !(a <= -1.0f)) ? log1pf(a) : 0.0f; }
FUNCTION float checked_sqrt(int *fault, int site, float a) { return require(fault, site, !(a < 0.0f)) ? sqrtf(a) : 0.0f; }

/* The next value of a range, or `end` if there is none. */
FUNCTION int advance(int counter, int end, int step) {
    unsigned left = step > 0 ? (unsigned)end - (unsigned)counter : (unsigned)counter - (unsigned)end;
    return left > (step > 0 ? (unsigned)step : 0u - (unsigned)step) ? counter + step : end;
}

/* A fault travels in the spare bits of a NaN. Any other NaN loses those bits. */
FUNCTION float with_fault(float result, int fault) {
    return fault || result != result ? float_from_bits(0x7fc00000 | fault) : result;
}
