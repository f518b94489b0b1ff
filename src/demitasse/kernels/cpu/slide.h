/* A small window that keeps the channels apart, with its taps and strides compiled in. A block of DOWN by
 * ACROSS results shares the loads of its source pixels. Pixels outside the image point at a value that
 * changes nothing. The modes are those of gather.c. */

#define SUM 0
#define LARGEST 1
#define WEIGHTED 3

#ifndef SOURCE
#define SOURCE float
#endif
#ifndef HAS_ZERO_POINT
#define HAS_ZERO_POINT 0
#define zero_point 0
#endif

#define DOWN 2
#define ACROSS 4
#define SPAN_Y ((DOWN - 1) * STRIDE_Y + TAPS_Y)
#define SPAN_X ((ACROSS - 1) * STRIDE_X + TAPS_X)
#define NOTHING splat(MODE == LARGEST ? -POSITIVE_INFINITY : 0)
#define EACH_RESULT UNROLL for (int down = 0; down < DOWN; down++) UNROLL for (int across = 0; across < ACROSS; across++)

/* One vector of channels, which is `at` floats into each pixel. The taps of `weights` are `channels` apart. */
FUNCTION void slide_block(Vector results[DOWN][ACROSS], const SOURCE *pixels[SPAN_Y][SPAN_X], int64_t at, int count,
                          const float *weights, int64_t channels, float zero) {
    Vector factors[TAPS_Y][TAPS_X];
    EACH_RESULT results[down][across] = NOTHING;
    if (MODE == WEIGHTED && !IS_NEON)
        UNROLL for (int tap = 0; tap < TAPS_Y * TAPS_X; tap++) factors[tap / TAPS_X][tap % TAPS_X] = load_some(weights + tap * channels, count);
    UNROLL for (int y = 0; y < SPAN_Y; y++) UNROLL for (int x = 0; x < SPAN_X; x++) {
        /* NEON cannot multiply from memory, and 25 taps do not fit in its registers: each is loaded at its first use. */
        if (MODE == WEIGHTED && IS_NEON && y < TAPS_Y && x < TAPS_X) factors[y][x] = load_some(weights + (y * TAPS_X + x) * channels, count);
        Vector value = LOAD_ANY(pixels[y][x] + at, count);
        if (HAS_ZERO_POINT) value -= zero;
        SETTLE(value);
        EACH_RESULT {
            int tap_y = y - down * STRIDE_Y, tap_x = x - across * STRIDE_X;
            Vector *result = &results[down][across];
            if (tap_y < 0 || tap_y >= TAPS_Y || tap_x < 0 || tap_x >= TAPS_X) continue;
            *result = MODE == LARGEST ? maximum(*result, value) : MODE == SUM ? *result + value : *result + value * factors[tap_y][tap_x];
            IN_TURN(*result);
        }
    }
    EACH_RESULT SETTLE(results[down][across]);
}

/* All the channels from `start` up to `stop` of the block at (top, left). The pixels begin at `start`. */
#define FINISH_BLOCK(start, stop) do { \
    __asm__("" : "+m"(pixels)); /* too many to keep in registers */ \
    int corner = (image * height + top) * width + left, rows = height - top, columns = width - left; \
    for (int64_t column = start; column < stop; column += LANES) { \
        int count = WHOLE ? LANES : stop - column; \
        Vector results[DOWN][ACROSS]; \
        slide_block(results, pixels, column - start, count, (const float *)weights + column, channels, zero_point); \
        EACH_RESULT FETCH(corner + down * width + across + ACROSS, column); \
        EACH_RESULT if (down < rows && across < columns) FINISH(results[down][across], count, corner + down * width + across, column); \
    } \
} while (0)
