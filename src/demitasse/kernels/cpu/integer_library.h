/* Products of integers with exact 32-bit sums. A word has the TERMS neighbours of a sum that one lane of an
 * instruction takes: two of 16 bits, or four bytes. Weights lie in panels, as [word][PANEL columns][TERMS]. */

#define BAND 64 /* the most columns of one call, and the ints from one row of its sums to the next */
#define PANEL (WIDTH * LANES)
#define WEIGHT_WORD (TERMS * WEIGHT_BYTES) /* bytes */

typedef struct {
    /* The rows of `left` are `pitch` words apart. With tiles, it and `sums` have rows up to a multiple of 16. */
    void (*multiply)(int rows, int columns, int words, const int *left, int64_t pitch, const char *panels, int *sums);
    /* Only small_bytes.c has this, which must see the rows first. */
    void (*prepare)(int rows, int columns, int words, int *left, int64_t pitch, int has_small_pairs);
} Library;

typedef short Shorts __attribute__((vector_size(4 * LANES), aligned(1)));
typedef unsigned char HalfOfBytes __attribute__((vector_size(2 * LANES), aligned(1)));
typedef signed char HalfOfSignedBytes __attribute__((vector_size(2 * LANES), aligned(1)));

#ifdef __AVX2__
#define WIDENED(name, Type, from) ({ Shorts wide; __asm__(name " %1, %0" : "=v"(wide) : "m"(*(const Type *)(from))); wide; })
#else
#define WIDENED(name, Type, from) __builtin_convertvector(*(const Type *)(from), Shorts)
#endif
FUNCTION Shorts widened(const void *from) { return WIDENED("vpmovzxbw", HalfOfBytes, from); }
FUNCTION Shorts widened_with_sign(const void *from) { return WIDENED("vpmovsxbw", HalfOfSignedBytes, from); }

FUNCTION Integers add_products_of_pairs(Integers sums, Integers left, Integers right) {
#if defined(__AVX2__)
    Integers products;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(left), "v"(right));
#elif defined(__SSE2__) && LANES == 4
    __asm__("pmaddwd %1, %0" : "+x"(left) : "x"(right));
    sums += left;
#else
    typedef unsigned Bits __attribute__((vector_size(4 * LANES)));
    sums += ((Integers)((Bits)left << 16) >> 16) * ((Integers)((Bits)right << 16) >> 16) + (left >> 16) * (right >> 16);
#endif
    return sums;
}

/* integer_weights.c leaves a flag for each panel after the starts. */
FUNCTION int has_small_pairs(const int *starts, int64_t panels) {
    int all = 1;
    for (int64_t panel = 0; panel < panels; panel++) all &= starts[panels * PANEL + panel];
    return all;
}

/* INSTRUCTIONS names how words are multiplied. They are written in assembly, so that no other code is compiled for
 * them. A test that imitates them defines MULTIPLY_ADD and the TILE macros.
 *
 * SMALL_BYTES adds two products in 16 bits. That is exact for any bytes if the two weights add up to at most 128 in
 * size: a small pair. The others never saturate. */

#define PAIRS 0
#define AVX_VNNI 1
#define AVX512_VNNI 2
#define AMX 3
#define NEON_DOT 4
#define SMALL_BYTES 5

FUNCTION Integers multiply_add(Integers sums, Integers left, Integers right) {
#if defined(MULTIPLY_ADD)
    MULTIPLY_ADD(sums, left, right);
#elif INSTRUCTIONS == AVX_VNNI
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(left), "x"(right));
#elif INSTRUCTIONS == AVX512_VNNI || INSTRUCTIONS == AMX
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
#elif INSTRUCTIONS == SMALL_BYTES
    static const int ones[LANES] __attribute__((aligned(4 * LANES))) = {[0 ... LANES - 1] = 0x10001};
    Integers products;
    __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(left), "v"(right), "m"(ones));
#elif INSTRUCTIONS == NEON_DOT
    __asm__(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(left), "w"(right));
#else
    sums = add_products_of_pairs(sums, left, right);
#endif
    return sums;
}
