/* Tiles of HEIGHT rows by WIDTH vectors that leave out the terms for which all their rows are zero. After a
 * ReLU that is a third or more of them, since neighbouring pixels tend to be zero in the same channels. */

#define PANEL (WIDTH * LANES)
#define EACH_ROW UNROLL for (int down = 0; down < HEIGHT; down++)
#define EACH_VECTOR UNROLL for (int across = 0; across < WIDTH; across++)

/* The terms that count, of up to 256 in a row. Listing them writes up to eight bytes too many. */
typedef struct {
    int count;
    unsigned char terms[];
} List;

/* For each byte, `places` has the places of its set bits and then, in another eight bytes, their number. */
FUNCTION void list_terms(List *list, const float *rows[HEIGHT], int length, const unsigned char *places, int64_t ahead) {
    typedef __UINT64_TYPE__ Eight __attribute__((aligned(1)));
    unsigned char *end = list->terms;
    for (int64_t at = 0; at < length; at += LANES) {
        Integers any = {0};
        EACH_ROW any |= (Integers)load_some(rows[down] + at, WHOLE_RUNS ? LANES : length - at), prefetch(rows[down] + at + ahead);
        unsigned bits = bits_of_nonzero((Vector)any);
        UNROLL for (int lane = 0; lane < LANES; lane += 8) {
            const unsigned char *entry = places + 16 * (bits >> lane & 255);
            *(Eight *)end = *(const Eight *)entry + 0x0101010101010101ULL * (at + lane);
            end += entry[8];
        }
    }
    list->count = end - list->terms;
}

/* Adds to the first `height` rows of the sums. For each term it fetches a line, `step` bytes after the last. */
FUNCTION void add_terms(Vector sums[HEIGHT][WIDTH], const int height, const List *list, int64_t count,
                        const float *rows[HEIGHT], const float *weights, const char *ahead, int64_t step) {
#if !IS_NEON && (!SKIPS || LANES < 16) /* the widest tiles hide the counting */
    _Pragma("GCC unroll 2")
#endif
    for (int64_t index = 0; index < count; index++, ahead += step) {
        int64_t at = SKIPS ? list->terms[index] : index;
        const float *factors = weights + at * PANEL;
        __asm__("" : "+r"(factors));
        prefetch(ahead);
        /* Whichever side of the tile is shorter stays in registers. */
        Vector kept[MIN(HEIGHT, WIDTH)];
#if HEIGHT < WIDTH
        EACH_ROW if (down < height) kept[down] = splat(rows[down][at]);
        EACH_VECTOR {
            Vector factor = load(factors + across * LANES);
            SETTLE(factor);
            EACH_ROW if (down < height) sums[down][across] += kept[down] * factor;
        }
#else
        EACH_VECTOR kept[across] = load(factors + across * LANES);
        EACH_ROW if (down < height) {
            float value = rows[down][at];
            EACH_VECTOR sums[down][across] += value * kept[across];
            EACH_VECTOR IN_TURN(sums[down][across]);
        }
#endif
    }
}

/* A tile's sums over one piece of K, of which only the first `wanted` rows matter. Without SKIPS there is no
 * list. On the way it fetches `fetched` bytes from `ahead` on. */
FUNCTION void sum_piece(Vector sums[HEIGHT][WIDTH], int wanted, const List *list, int length, const float *rows[HEIGHT],
                        const float *weights, const char *ahead, unsigned fetched) {
    unsigned count = SKIPS ? list->count : length, step = fetched / (count + 1) + 1;
    EACH_ROW __asm__("" : "+r"(rows[down])); /* or the compiler works each out again for each term */
    EACH_ROW EACH_VECTOR sums[down][across] = splat(0);
    if (wanted > HEIGHT / 2) add_terms(sums, HEIGHT, list, count, rows, weights, ahead, step);
    else add_terms(sums, HEIGHT / 2, list, count, rows, weights, ahead, step);
}

/* Adding afterwards, not starting from the old sums, keeps the rounding error of long sums small. */
FUNCTION void add_tile(Vector sums[HEIGHT][WIDTH], const float *from) {
    EACH_ROW EACH_VECTOR sums[down][across] += load(from + down * PANEL + across * LANES);
}

FUNCTION void store_tile(float *to, Vector sums[HEIGHT][WIDTH]) {
    EACH_ROW EACH_VECTOR store(to + down * PANEL + across * LANES, sums[down][across]);
}
