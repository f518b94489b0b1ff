/* Convolution as its own loop nest. A task takes some output lines for a pair of vectors of filters, and
 * moves along each line with the sums of PIXELS neighbours in registers. pack.c has made a panel of each vector. */

#define PIXELS 6
#define EACH_SUM UNROLL for (int pixel = 0; pixel < PIXELS; pixel++) UNROLL for (int half = 0; half < 2; half++)

ENTRY {
    int vectors = divide_up(filters, LANES), pairs = divide_up(vectors, 2), items = groups * pairs * lines;
    for (int item = share(items, tasks, task), end = share(items, tasks, task + 1); item < end; item++) {
        int line = item % lines, first = item / lines % pairs * 2 * LANES, group = item / lines / pairs;
        int64_t panel = (int64_t)taps * channels * LANES, second = filters - first > LANES ? panel : 0;
        for (int left = 0; left < width; left += PIXELS) {
            const float *weights = packed + ((int64_t)group * vectors + first / LANES) * panel, *corners[PIXELS];
            Vector sums[PIXELS][2];
            EACH_SUM {
                sums[pixel][half] = splat(0);
                corners[pixel] = images + group * group_stride + line_starts[line] + (int64_t)MIN(left + pixel, width - 1) * pixel_stride;
            }
            for (int tap = 0; tap < taps; tap++)
                for (int64_t channel = 0, at = tap_starts[tap]; channel < channels; channel++, at++, weights += LANES)
                    EACH_SUM sums[pixel][half] += corners[pixel][at] * load(weights + half * second);
            Vector results[PIXELS][2]; /* indexed by variables, which would keep `sums` out of the registers */
            EACH_SUM results[pixel][half] = sums[pixel][half];
            for (int pixel = 0; pixel < MIN(PIXELS, width - left); pixel++)
                for (int half = 0, column = first; half < 2 && column < filters; half++, column += LANES)
                    FINISH(results[pixel][half], filters - column, line * width + left + pixel, group * filters + column);
        }
    }
}
