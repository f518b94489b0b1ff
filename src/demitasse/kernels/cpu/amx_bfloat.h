/* Products of bfloat16 on AMX, 32 rows by 32 columns at a time. A step takes 32 terms of their sums.
 *
 * A word is two neighbouring terms. The right operand lies in panels of 32 columns, as
 * [step][half of the columns][16 words of terms][16 columns], so that each tile is one piece of memory. */

#define SIDE 32
#define TILE 256 /* words */

/* A tile cannot be loaded until its last product is done, so the load must not have to wait for the second cache. */
FUNCTION void fetch_tile(const int *words) { UNROLL for (int line = 0; line < 16; line++) __builtin_prefetch(words + 16 * line, 0, 3); }

/* The sums are in tiles 0 to 3. The left operand's rows are `pitch` words apart. */
#define MULTIPLY_STEP(left, pitch, right) do { \
    TILE_LOAD(4, left, 4 * (pitch)); \
    TILE_LOAD(6, right, 64); \
    TILE_BFLOAT_PRODUCT(0, 4, 6); \
    fetch_tile((right) + 4 * TILE); \
    TILE_LOAD(7, (right) + TILE, 64); \
    TILE_BFLOAT_PRODUCT(1, 4, 7); \
    TILE_LOAD(5, (left) + 16 * (pitch), 4 * (pitch)); \
    TILE_BFLOAT_PRODUCT(2, 5, 6); \
    fetch_tile((right) + 5 * TILE); \
    TILE_BFLOAT_PRODUCT(3, 5, 7); \
} while (0)

#define CLEAR_SUMS() do { TILE_ZERO(0); TILE_ZERO(1); TILE_ZERO(2); TILE_ZERO(3); } while (0)

/* With TILE_LOAD or TILE_STORE, from or to 32 rows of 32 floats. */
#define MOVE_SUMS(MOVE, sums) do { \
    MOVE(0, sums, 4 * SIDE); \
    MOVE(1, (sums) + 16, 4 * SIDE); \
    MOVE(2, (sums) + 16 * SIDE, 4 * SIDE); \
    MOVE(3, (sums) + 16 * SIDE + 16, 4 * SIDE); \
} while (0)

/* A step on sums in memory, for a process that the system refuses the tiles. */
static __attribute__((noinline, unused)) void step_in_vectors(const int *left, int64_t pitch, const int *right, float *sums, int adds) {
    for (int row = 0; row < SIDE; row++)
        for (int half = 0; half < 2; half++) {
            Vector sum = adds ? load(sums + row * SIDE + half * 16) : splat(0);
            for (int word = 0; word < 16; word++) {
                Integers a = left[row * pitch + word] + (Integers){0}, b = ((const Integers *)(right + half * TILE))[word];
                sum += (Vector)(a << 16) * (Vector)(b << 16) + (Vector)(a & ~0xffff) * (Vector)(b & ~0xffff);
            }
            store(sums + row * SIDE + half * 16, sum);
        }
}

FUNCTION Integers words_of(Integers first, Integers second) { return first | second << 16; }

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Integers){__VA_ARGS__})
#endif

FUNCTION void transpose(Integers rows[16]) {
    UNROLL for (int round = 0; round < 4; round++) {
        Integers mixed[16];
        UNROLL for (int row = 0; row < 8; row++) {
            mixed[2 * row] = SHUFFLE(rows[row], rows[row + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            mixed[2 * row + 1] = SHUFFLE(rows[row], rows[row + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
        UNROLL for (int row = 0; row < 16; row++) rows[row] = mixed[row];
    }
}
