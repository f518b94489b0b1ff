/* Depthwise convolution that first copies its source to the ring of ring.h. In the images, the pixels of a window
 * are often a power of two apart, and would push each other out of the cache. Bytes are widened only once, too.
 *
 * A unit of work is a band of an image's lines, a strip of its columns, and a panel of channels. */

FUNCTION void put_zeros(float *to, int64_t pixels) {
    for (; pixels > 0; pixels--, to += PANEL) UNROLL for (int at = 0; at < PANEL; at += LANES) store(to + at, splat(0));
}

ENTRY {
    float *zeros = scratch + LINE, *ring = zeros + pitch * PANEL;
    int units = images * bands * strips * panels;
    if (!scratch[0]) scratch[0] = 1, put_zeros(zeros, pitch); /* once for all of a thread's tasks */
    for (int unit = share(units, tasks, task), stop = share(units, tasks, task + 1); unit < stop; unit++) {
        int panel = unit % panels, strip = unit / panels % strips, band = unit / panels / strips % bands;
        int64_t image = unit / panels / strips / bands, column = panel * PANEL, filled = WHOLE_PANELS ? PANEL : MIN(channels - column, PANEL);
        int top = share(height, bands, band), bottom = share(height, bands, band + 1);
        int left = strip * strip_width, length = MIN(strip_width, width - left);
        int start = left * STRIDE_X - pad_x, end = start + (length - 1) * STRIDE_X + EXTENT(X);
        int inside = MAX(start, 0), count = MIN(end, source_width) - inside, done = MAX(top * STRIDE_Y - pad_y, 0);
        for (int line = 0; line < EXTENT(Y); line++) {
            put_zeros(ring + line * pitch * PANEL, inside - start);
            put_zeros(ring + (line * pitch + inside - start + count) * PANEL, end - inside - count);
        }
        for (int y = top; y < bottom; y++) {
            const float *lines[TAPS_Y];
            int64_t first = (image * height + y) * width + left, upper = y * STRIDE_Y - pad_y;
            for (int needed = MIN(upper + EXTENT(Y), source_height); done < needed; done++) {
                const SOURCE *from = source + ((image * source_height + done) * source_width + inside) * channels + column;
                float *to = ring + ((unsigned)done % EXTENT(Y) * pitch + inside - start) * PANEL;
                for (int x = 0; x < count; x++, from += channels, to += PANEL) {
                    UNROLL for (int at = 0; at < PANEL; at += LANES) {
                        if (at >= filled) break;
                        Vector value = LOAD_ANY(from + at, WHOLE ? LANES : filled - at);
                        store(to + at, sizeof(SOURCE) == 1 ? value - (float)zero_point : value);
                    }
                }
            }
            UNROLL for (int tap = 0; tap < TAPS_Y; tap++) {
                unsigned source_y = upper + tap * DILATION_Y;
                lines[tap] = source_y < source_height ? ring + source_y % EXTENT(Y) * pitch * PANEL : zeros;
            }
            FINISH_LINE(lines, first, length, column, filled)
        }
    }
}
