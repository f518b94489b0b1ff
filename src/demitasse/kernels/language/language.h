/* What functions of the kernel language rely on. */

enum { OF_FLOAT32, OF_INT32, OF_INT8, OF_UINT8 };

typedef struct {
    GLOBAL const void *values;
    int type, size[6], stride[6];
} Array;

/* Every function is inlined, so the type is known when compiling. */
FUNCTION float array_element(GLOBAL const void *values, int type, int offset) {
    if (type == OF_FLOAT32) return ((GLOBAL const float *)values)[offset];
    if (type == OF_INT32) return (float)((GLOBAL const int *)values)[offset];
    if (type == OF_INT8) return (float)((GLOBAL const signed char *)values)[offset];
    return (float)((GLOBAL const unsigned char *)values)[offset];
}

/* Python rounds a quotient down, and C toward zero. */
FUNCTION int floor_divide(int a, int b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
FUNCTION int floor_remainder(int a, int b) { return a - floor_divide(a, b) * b; }

FUNCTION int int_min(int a, int b) { return MIN(a, b); }
FUNCTION int int_max(int a, int b) { return MAX(a, b); }
FUNCTION int int_abs(int a) { return a < 0 ? -a : a; }
FUNCTION float float_min(float a, float b) { return MIN(a, b); }
FUNCTION float float_max(float a, float b) { return MAX(a, b); }
FUNCTION float float_abs(float a) { return fabsf(a); }

FUNCTION unsigned stir(unsigned bits, unsigned addend) {
    bits += addend * 0x9E3779B1u;
    bits = (bits ^ bits >> 16) * 0x7FEB352Du;
    bits = (bits ^ bits >> 15) * 0x846CA68Bu;
    return bits ^ bits >> 16;
}

/* The twin of `uniform` in ops/custom.py. */
FUNCTION float uniform_at(int key, int index) { return (stir(stir(key, 0x9E3779B9u), index) >> 8) / 16777216.0f; }

/* The twin of `fault_in` in ops/custom.py. */
FUNCTION int fault_in(float value) {
    union { float value; int bits; } both = {value};
    return value != value ? both.bits & 0x3fffff : 0;
}
