/* The inner loops of a product of integers, in vectors and on AMX. */

#define HEIGHT 6

/* Compilers would start all the loads of a word at once, and run out of registers. */
#if defined(__AVX2__) && !defined(MULTIPLY_ADD)
#define KEEP_ORDER(value) SETTLE(value)
#else
#define KEEP_ORDER(value) IN_TURN(value)
#endif

/* While it works on one panel, it fetches its share of the next: from `ahead` on, `step` bytes for two words. */
FUNCTION void tile(const int height, const int width, int words, const int *left, int64_t pitch, const char *panel,
                   int *sums, const char *ahead, int64_t step) {
    Integers totals[HEIGHT][WIDTH];
    UNROLL for (int row = 0; row < height; row++) UNROLL for (int at = 0; at < width; at++) totals[row][at] = (Integers){0};
    const int *end = left + words;
    do {
        UNROLL for (int line = 0; line < PANEL * WEIGHT_WORD; line += 64) prefetch(ahead + line);
        UNROLL for (int word = 0; word < 2; word++, panel += PANEL * WEIGHT_WORD) {
            Integers weights[WIDTH];
            UNROLL for (int at = 0; at < width; at++)
                weights[at] = WEIGHT_WORD == 4 ? ((const Integers *)panel)[at] : (Integers)widened_with_sign(panel + at * 2 * LANES);
            UNROLL for (int row = 0; row < height; row++) {
                Integers value = left[row * pitch + word] + (Integers){0};
                UNROLL for (int at = 0; at < width; at++) {
                    totals[row][at] = multiply_add(totals[row][at], value, weights[at]);
                    KEEP_ORDER(totals[row][at]);
                }
            }
        }
        ahead += step;
    } while ((left += 2) < end);
    UNROLL for (int row = 0; row < height; row++) UNROLL for (int at = 0; at < width; at++) ((Integers *)(sums + row * BAND))[at] = totals[row][at];
}

FUNCTION void one_panel(const int width, int rows, int words, const int *left, int64_t pitch, const char *panel, int *sums) {
    int tiles = divide_up(rows, HEIGHT), step = divide_up(2 * PANEL * WEIGHT_WORD, tiles);
    const char *ahead = panel + (int64_t)words * PANEL * WEIGHT_WORD;
    for (; tiles; tiles--, ahead += (int64_t)step * words / 2) {
        int height = rows >= HEIGHT + 3 ? HEIGHT : rows > HEIGHT ? 4 : rows; /* no tile of one or two rows at the end */
#define OF_HEIGHT(number) case number: tile(number, width, words, left, pitch, panel, sums, ahead, step); break;
        switch (height) { OF_HEIGHT(1) OF_HEIGHT(2) OF_HEIGHT(3) OF_HEIGHT(4) OF_HEIGHT(5) OF_HEIGHT(6) }
        rows -= height, left += height * pitch, sums += height * BAND;
    }
}

static void in_vectors(int rows, int columns, int words, const int *left, int64_t pitch, const char *panel, int *sums) {
    for (; columns > 0; columns -= PANEL, sums += PANEL, panel += (int64_t)words * PANEL * WEIGHT_WORD) {
        if (columns <= LANES) one_panel(1, rows, words, left, pitch, panel, sums);
        else if (WIDTH > 2 && columns <= 2 * LANES) one_panel(2, rows, words, left, pitch, panel, sums);
        else one_panel(WIDTH, rows, words, left, pitch, panel, sums);
    }
}

#if INSTRUCTIONS != AMX && INSTRUCTIONS != SMALL_BYTES
const Library integer_loops = {in_vectors};
#elif INSTRUCTIONS == AMX
/* A panel has 32 columns, and the words are a multiple of 16. Tiles 0 to 3 hold the sums of 32 rows. */
static void in_tiles(int rows, int columns, int words, const int *left, int64_t pitch, const char *panel, int *sums) {
    if (!has_tiles()) return in_vectors(rows, columns, words, left, pitch, panel, sums);
    int lines = divide_up(32, divide_up(rows, 32)); /* of the next panel, to fetch with each 16 words */
    for (; columns > 0; columns -= PANEL, sums += PANEL, panel += (int64_t)words * PANEL * 4) {
        const char *ahead = panel + (int64_t)words * PANEL * 4;
        for (int row = 0; row < rows; row += 32) {
            int is_tall = rows - row > 16;
            TILE_ZERO(0); TILE_ZERO(1); TILE_ZERO(2); TILE_ZERO(3);
            for (int64_t word = 0; word < words; word += 16) {
                TILE_LOAD(4, left + row * pitch + word, pitch * 4);
                TILE_LOAD(6, panel + word * PANEL * 4, PANEL * 4);
                TILE_BYTE_PRODUCT(0, 4, 6);
                TILE_LOAD(7, panel + word * PANEL * 4 + 64, PANEL * 4);
                TILE_BYTE_PRODUCT(1, 4, 7);
                for (int line = 0; line < lines; line++, ahead += 64) prefetch(ahead);
                if (!is_tall) continue;
                TILE_LOAD(5, left + (row + 16) * pitch + word, pitch * 4);
                TILE_BYTE_PRODUCT(2, 5, 6);
                TILE_BYTE_PRODUCT(3, 5, 7);
            }
            TILE_STORE(0, sums + row * BAND, BAND * 4);
            TILE_STORE(1, sums + row * BAND + 16, BAND * 4);
            if (!is_tall) continue;
            TILE_STORE(2, sums + (row + 16) * BAND, BAND * 4);
            TILE_STORE(3, sums + (row + 16) * BAND + 16, BAND * 4);
        }
    }
}

const Library integer_loops = {in_tiles};
#endif
