/* No header is included: parsing one would take longer than compiling most kernels. */

#define GLOBAL
#define FUNCTION static inline __attribute__((always_inline, unused))
#define UNROLL _Pragma("GCC unroll 64")

#define expf __builtin_expf
#define logf __builtin_logf
#define log1pf __builtin_log1pf
#define powf __builtin_powf
#define tanhf __builtin_tanhf
#define sinf __builtin_sinf
/* Compilers would join the two into a sincosf, which Windows lacks. */
#define cosf(x) ({ volatile float angle = (x); __builtin_cosf(angle); })
#define erff __builtin_erff
#define sqrtf __builtin_sqrtf
#define fabsf __builtin_fabsf
#define floorf __builtin_floorf
#define ceilf __builtin_ceilf

FUNCTION float float_from_bits(unsigned bits) { return (union { unsigned bits; float value; }){bits}.value; }

/* The upper half of a float. As a struct, it cannot be taken for an integer. */
typedef struct { unsigned short bits; } Bfloat;

FUNCTION float from_bfloat(Bfloat narrow) { return float_from_bits((unsigned)narrow.bits << 16); }

FUNCTION Bfloat to_bfloat(float value) {
    unsigned bits = (union { float value; unsigned bits; }){value}.bits;
    return (Bfloat){value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0};
}

/* One argument of a call, as pool.c hands it over. */
typedef union {
    void *as_array;
    int as_int;
    float as_float;
} Argument;
