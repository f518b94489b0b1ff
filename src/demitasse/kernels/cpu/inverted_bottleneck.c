/* A convolution with one tap, and the depthwise one that follows it. The images between the two, which are
 * the largest in such nets, never leave the cache.
 *
 * A unit of work is a band of an image and a panel of channels, and a task takes a range of them. It computes
 * a chunk of the first convolution's pixels whenever the next line of the second needs them. They go to a ring
 * of lines that have zeros for padding, and after which comes a line of zeros.
 *
 * `pixel_places` has where each pixel is in the source and in the ring. It goes on for a tile past the image.
 *
 * With the INSTRUCTIONS of integer_library.h, the source is bytes and the ring holds floats. If those cannot multiply
 * the bytes exactly, a band of them is widened to 16 bits, where the lists would be. `all_k` counts pairs. */

#ifdef INSTRUCTIONS
FUNCTION void widen(short *to, const unsigned char *from, int64_t count, short zero) {
    int64_t at = 0;
    for (; at + 2 * LANES <= count; at += 2 * LANES) *(Shorts *)(to + at) = widened(from + at) - zero;
    for (; at < count; at++) to[at] = from[at] - zero;
}

/* `starts` is for bytes. For each word it fetches a line, `step` bytes after the last. */
FUNCTION void sum_words(Vector sums[HEIGHT][WIDTH], const int in_bytes, int64_t words, const int *rows[HEIGHT],
                        const Integers *weights, const Integers *starts, const char *ahead, int64_t step) {
    Integers totals[HEIGHT][WIDTH], kept[WIDTH];
    EACH_ROW __asm__("" : "+r"(rows[down]));
    EACH_ROW EACH_VECTOR totals[down][across] = in_bytes ? starts[across] : (Integers){0};
    _Pragma("GCC unroll 2") for (int64_t word = 0; word < words; word++, weights += WIDTH, ahead += step) {
        prefetch(ahead);
        EACH_VECTOR kept[across] = weights[across];
        EACH_ROW {
            Integers value = rows[down][word] + (Integers){0};
            EACH_VECTOR {
                Integers total = totals[down][across];
                totals[down][across] = in_bytes ? multiply_add(total, value, kept[across]) : add_products_of_pairs(total, value, kept[across]);
                IN_ORDER(totals[down][across]);
            }
        }
    }
    EACH_ROW EACH_VECTOR sums[down][across] = __builtin_convertvector(totals[down][across], Vector);
}
#endif

ENTRY {
    int *held = (int *)scratch, units = images * bands * panels, pixels = source_height * source_width;
    float *sums = scratch + LINE, *circle = sums + chunk * PANEL, *lists = circle + ring_floats;
#ifdef INSTRUCTIONS
    const int in_bytes = INSTRUCTIONS == SMALL_BYTES ? has_small_pairs(starts, panels) : INSTRUCTIONS != PAIRS;
#endif
    if (!*held)
        for (int at = 0; at < ring_floats; at += LANES) store(circle + at, splat(0));
    for (int unit = share(units, tasks, task), stop = share(units, tasks, task + 1); unit < stop; unit++) {
        int panel = unit % panels, owner = unit / panels, band = owner % bands, image = owner / bands, is_new = *held != owner + 1;
        int top = share(height, bands, band), bottom = share(height, bands, band + 1);
        int done = MAX(top * STRIDE_Y - pad_y, 0) * source_width;
        int end = MIN((bottom - 1) * STRIDE_Y - pad_y + EXTENT(Y), source_height) * source_width;
        int64_t column = panel * PANEL, filled = WHOLE_PANELS ? PANEL : MIN(channels - column, PANEL);
        float *first_output0 = circle - column;
        const int first_output0_offset = 0, first_output0_stride0 = PANEL;
#ifdef INSTRUCTIONS
        const int words = all_k >> in_bytes;
        const float *own_weights = (const float *)(in_bytes ? packed_bytes : packed) + column * words;
        const int *own_source = in_bytes ? (const int *)source + (int64_t)image * pixels * words : (int *)lists - (int64_t)done * words;
        if (is_new && !in_bytes) widen((short *)lists, source + ((int64_t)image * pixels + done) * 2 * all_k, (end - done) * 2LL * all_k, zero_point);
#else
        const int words = all_k;
        const float *own_weights = packed + column * words, *own_source = source + (int64_t)image * pixels * all_k;
#endif
        /* Between them, the tiles fetch the next panel of the weights. */
        const char *ahead = (const char *)(own_weights + PANEL * words);
        int fetched = divide_up(PANEL * words * 4, pieces * divide_up(end - done, HEIGHT)), step __attribute__((unused)) = fetched / words + 1;
        List *list = (List *)lists;
        *held = owner + 1;

        for (int y = top; y < bottom; y++) {
            for (int needed = MIN((y * STRIDE_Y - pad_y + EXTENT(Y)) * source_width, end); done < needed; done += chunk)
                for (int piece = 0; piece < (IS_SHALLOW ? 1 : pieces); piece++) {
                    int k = IS_SHALLOW ? 0 : piece_starts[piece], length = IS_SHALLOW ? all_k : piece_starts[piece + 1] - k;
                    for (int64_t row = done, last = MIN(done + chunk, end); row < last; row += HEIGHT, ahead += fetched) {
                        Vector results[HEIGHT][WIDTH];
#ifdef INSTRUCTIONS
                        const int *own[HEIGHT];
                        EACH_ROW own[down] = own_source + (pixel_places[2 * (row + down)] >> in_bytes);
                        if (in_bytes) sum_words(results, 1, words, own, (const Integers *)own_weights, (const Integers *)(starts + column), ahead, step);
                        else sum_words(results, 0, words, own, (const Integers *)own_weights, 0, ahead, step);
#else
                        const float *own[HEIGHT];
                        EACH_ROW own[down] = own_source + pixel_places[2 * (row + down)] + k;
                        if (SKIPS && is_new) list_terms(list, own, length, places, HEIGHT * all_k);
                        sum_piece(results, IS_SHALLOW ? HEIGHT : end - row, list, length, own, own_weights + k * PANEL, ahead, fetched);
#endif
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
            int64_t first = ((int64_t)image * height + y) * width;
            FINISH_LINE(lines, first, width, column, filled)
        }
    }
}
