/* A convolution with one tap, and the depthwise one that follows it. The images between the two, which are
 * the largest in such nets, never leave the cache.
 *
 * A unit of work is a band of an image and a panel of channels, and a task takes a range of them. It computes
 * a chunk of the first convolution's pixels whenever the next line of the second needs them. They go to a ring
 * of lines that have zeros for padding, and after which comes a line of zeros.
 *
 * `pixel_places` has where each pixel is in the source and in the ring. It goes on for a tile past the image.
 *
 * IN_PAIRS is for bytes. A band of them is widened to 16 bits, where the lists would be. The ring holds floats. */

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

#if IN_PAIRS
FUNCTION void widen(short *to, const unsigned char *from, int64_t count, short zero) {
    int64_t at = 0;
    for (; at + 2 * LANES <= count; at += 2 * LANES) *(Shorts *)(to + at) = widened(from + at) - zero;
    for (; at < count; at++) to[at] = from[at] - zero;
}
#endif

ENTRY {
    int *held = (int *)scratch, units = images * bands * panels, pixels = source_height * source_width;
    float *sums = scratch + LINE, *circle = sums + chunk * PANEL, *lists = circle + ring_floats;
    if (!*held)
        for (int at = 0; at < ring_floats; at += LANES) store(circle + at, splat(0));
    for (int unit = share(units, tasks, task), stop = share(units, tasks, task + 1); unit < stop; unit++) {
        int panel = unit % panels, owner = unit / panels, band = owner % bands, image = owner / bands, is_new = *held != owner + 1;
        int top = share(height, bands, band), bottom = share(height, bands, band + 1);
        int done = MAX(top * STRIDE_Y - pad_y, 0) * source_width;
        int end = MIN((bottom - 1) * STRIDE_Y - pad_y + EXTENT(Y), source_height) * source_width;
        int64_t column = panel * PANEL, filled = WHOLE ? PANEL : MIN(channels - column, PANEL);
        float *first_output0 = circle - column;
        const int first_output0_offset = 0, first_output0_stride0 = PANEL;
        const float *own_weights = (const float *)packed + column * all_k;
#if IN_PAIRS
        const float *own_source = lists - (int64_t)done * all_k;
        if (is_new) widen((short *)lists, source + ((int64_t)image * pixels + done) * 2 * all_k, (end - done) * 2LL * all_k, zero_point);
#else
        const float *own_source = source + (int64_t)image * pixels * all_k;
#endif
        /* Between them, the tiles fetch the next panel of the weights. */
        const char *ahead = (const char *)(own_weights + PANEL * all_k);
        int fetched = divide_up(PANEL * all_k * 4, pieces * divide_up(end - done, HEIGHT));
        List *list = (List *)lists;
        *held = owner + 1;

        for (int y = top; y < bottom; y++) {
            for (int needed = MIN((y * STRIDE_Y - pad_y + EXTENT(Y)) * source_width, end); done < needed; done += chunk)
                for (int piece = 0; piece < (IS_SHALLOW ? 1 : pieces); piece++) {
                    int k = IS_SHALLOW ? 0 : piece_starts[piece], length = IS_SHALLOW ? all_k : piece_starts[piece + 1] - k;
                    for (int64_t row = done, last = MIN(done + chunk, end); row < last; row += HEIGHT, ahead += fetched) {
                        const float *own[HEIGHT];
                        EACH_ROW own[down] = own_source + pixel_places[2 * (row + down)] + k;
                        if (SKIPS && is_new) list_terms(list, own, length, places, HEIGHT * all_k);
                        Vector results[HEIGHT][WIDTH];
                        sum_piece(results, IS_SHALLOW ? HEIGHT : end - row, list, length, own, own_weights + k * PANEL, ahead, fetched);
                        first_RELOAD();
                        list = (List *)((float *)list + list_floats);
                        if (piece) add_tile(results, sums + (row - done) * PANEL);
                        if (!IS_SHALLOW && piece < pieces - 1) store_tile(sums + (row - done) * PANEL, results);
                        else EACH_ROW {
                            int64_t place = pixel_places[2 * (row + down) + 1];
                            EACH_VECTOR if (across * LANES < filled)
                                first_FINISH(results[down][across], filled - across * LANES, place, column + across * LANES);
                        }
                    }
                }

            RELOAD();
            const float *lines[TAPS_Y];
            UNROLL for (int tap = 0; tap < TAPS_Y; tap++) {
                unsigned source_y = y * STRIDE_Y - pad_y + tap * DILATION_Y;
                lines[tap] = circle + (source_y < source_height ? pixel_places[2 * source_y * source_width + 1] - pad_x : ring_pixels) * PANEL;
            }
            for (int64_t x = 0, first = ((int64_t)image * height + y) * width; x < width; x += ACROSS)
                for (int64_t at = 0; at < filled; at += LANES) {
                    Vector results[ACROSS];
                    const float *weights = taps + column * TAPS_Y * TAPS_X + at;
                    int lanes = WHOLE ? LANES : filled - at;
                    UNROLL for (int pixel = 0; pixel < ACROSS; pixel++) results[pixel] = splat(0);
                    if (width - x > 4) add_taps(results, ACROSS, lines, x * STRIDE_X * PANEL + at, weights);
                    else add_taps(results, 4, lines, x * STRIDE_X * PANEL + at, weights);
                    UNROLL for (int pixel = 0; pixel < ACROSS; pixel++) {
                        if (pixel >= width - x) break;
                        FETCH(first + width + x + pixel, column + at);
                        FINISH(results[pixel], lanes, first + x + pixel, column + at);
                    }
                }
        }
    }
}
