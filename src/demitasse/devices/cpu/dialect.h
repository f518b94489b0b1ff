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

/* One argument of a call, as pool.c hands it over. */
typedef union {
    void *as_array;
    int as_int;
    float as_float;
} Argument;
