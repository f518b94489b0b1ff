/* Convolution in groups that have at most a vector of filters each, which is too narrow for a tile. ACROSS
 * neighbours share the loads of their source pixels. Those outside the image point at zeros. A task takes a
 * range of lines. */

#define SPAN ((ACROSS - 1) * STRIDE_X + TAPS_X)
#define EACH_PIXEL UNROLL for (int pixel = 0; pixel < ACROSS; pixel++)

ENTRY {
    for (int at = 0; at < channels; at += LANES) store(scratch + at, splat(0));
    int64_t depth = channels / groups;
    for (int line = share(lines, tasks, task), end = share(lines, tasks, task + 1); line < end; line++)
        for (int left = 0; left < width; left += ACROSS) {
            const float *pixels[TAPS_Y][SPAN], *weights = packed;
            for (int y = 0; y < TAPS_Y; y++) {
                unsigned source_y = line % height * STRIDE_Y - pad_y + y, source_x = left * STRIDE_X - pad_x;
                unsigned inside = source_y < source_height ? source_width : 0;
                const float *first = source + (((int64_t)(line / height) * source_height + source_y) * source_width + (int)source_x) * channels;
                for (int x = 0; x < SPAN; x++) pixels[y][x] = source_x + x < inside ? first + (int64_t)x * channels : scratch;
            }
            for (int64_t group = 0, row = (int64_t)line * width + left; group < groups; group++) {
                Vector sums[ACROSS];
                EACH_PIXEL sums[pixel] = splat(0);
                _Pragma("GCC unroll 1") for (int y = 0; y < TAPS_Y; y++, weights += (TAPS_X - 1) * depth * LANES)
                    for (int64_t at = group * depth; at < (group + 1) * depth; at++, weights += LANES) {
                        Vector factors[TAPS_X];
                        UNROLL for (int tap = 0; tap < TAPS_X; tap++) factors[tap] = load(weights + tap * depth * LANES);
                        UNROLL for (int x = 0; x < SPAN; x++) {
                            float value = pixels[y][x][at];
                            EACH_PIXEL {
                                int tap = x - pixel * STRIDE_X;
                                if (tap < 0 || tap >= TAPS_X) continue;
                                sums[pixel] += value * factors[tap];
                                IN_ORDER(sums[pixel]);
                            }
                        }
                    }
                EACH_PIXEL if (pixel < width - left) FINISH(sums[pixel], filters, row + pixel, group * filters);
            }
        }
}
