/* Depthwise convolution from a ring of lines in the first cache. A pixel there is a PANEL of floats, and the padding
 * is zeros. The weights lie as [panel][tap][PANEL]. */

#define EXTENT(axis) ((TAPS_##axis - 1) * DILATION_##axis + 1)

/* One vector of channels, for the first `count` of some neighbours. */
FUNCTION void add_taps(Vector sums[ACROSS], const int count, const float *lines[TAPS_Y], int64_t at, const float *weights) {
    UNROLL for (int y = 0; y < TAPS_Y; y++) {
        Vector factors[TAPS_X];
        const float *line = lines[y] + at;
        __asm__ volatile("" : "+r"(line), "+r"(weights)); /* or the compiler loads early what both counts share */
        UNROLL for (int tap = 0; tap < TAPS_X; tap++) {
            factors[tap] = load(weights + (y * TAPS_X + tap) * PANEL);
            SETTLE(factors[tap]);
        }
        UNROLL for (int x = 0; x < (count - 1) * STRIDE_X + EXTENT(X); x++) {
            Vector value = load(line + x * PANEL);
            SETTLE(value);
            UNROLL for (int pixel = 0; pixel < count; pixel++) {
                int offset = x - pixel * STRIDE_X, tap = offset / DILATION_X;
                if (offset < 0 || offset % DILATION_X || tap >= TAPS_X) continue;
                sums[pixel] = y + tap ? sums[pixel] + value * factors[tap] : value * factors[tap];
                IN_ORDER(sums[pixel]);
            }
        }
    }
}

/* The `length` results from pixel `first` on, in the `filled` channels from `column` on. */
#define FINISH_LINE(lines, first, length, column, filled) \
    for (int64_t x = 0; x < (length); x += ACROSS) \
        for (int64_t at = 0; at < (filled); at += LANES) { \
            Vector results[ACROSS]; \
            const float *weights = taps + (column) * TAPS_Y * TAPS_X + at; \
            int lanes = WHOLE ? LANES : (filled) - at; \
            UNROLL for (int pixel = 0; pixel < ACROSS; pixel++) results[pixel] = splat(0); \
            if ((length) - x > 4) add_taps(results, ACROSS, lines, x * STRIDE_X * PANEL + at, weights); \
            else add_taps(results, 4, lines, x * STRIDE_X * PANEL + at, weights); \
            UNROLL for (int pixel = 0; pixel < ACROSS; pixel++) { \
                if (pixel >= (length) - x) break; \
                if (FETCHES) FETCH((first) + width + x + pixel, (column) + at); \
                FINISH(results[pixel], lanes, (first) + x + pixel, (column) + at); \
            } \
        }
