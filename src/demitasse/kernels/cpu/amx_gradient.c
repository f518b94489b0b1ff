/* The gradient of a convolution's weights: a row for each filter, a column for each tap and channel, and a term
 * for each pixel.
 *
 * A task takes a block of rows, a block of columns and one split of the pixels, and keeps its sums in scratch.
 * For each chunk of the pixels it lays out both operands there, with two pixels in a word. A window is some runs
 * of `length` neighbours, and each run is cut into vectors of 16 columns.
 */

/* Of the 32 pixels at `places`, only the first `pixels` exist. */
static __attribute__((noinline)) void pair_some(Integers *words, const Bfloat *from, const int *places, int pixels, int count) {
    for (int word = 0; word < 16; word++) {
        Integers pair[2] = {{0}, {0}};
        for (int half = 0; half < 2; half++)
            if (2 * word + half < pixels && count > 0) pair[half] = load_bfloat_bits(from + places[2 * word + half], count);
        words[word] = words_of(pair[0], pair[1]);
    }
}

#define PAIR_ALL(count) UNROLL for (int word = 0; word < 16; word++) \
    words[word] = words_of(load_bfloat_bits(from + places[2 * word], count), load_bfloat_bits(from + places[2 * word + 1], count))

FUNCTION void pair(Integers *words, const Bfloat *from, const int *places, int pixels, int count) {
    if (pixels < SIDE || count <= 0) pair_some(words, from, places, pixels, count);
    else if (count >= 16) PAIR_ALL(16);
    else PAIR_ALL(count);
}

FUNCTION void fetch_pixels(const Bfloat *from, const int *places) {
    for (int pixel = 0; pixel < SIDE; pixel++) prefetch(from + places[pixel]);
}

ENTRY {
    int run_vectors = divide_up(length, 16), vectors = runs * run_vectors, uses_tiles = has_tiles();
    int strips = divide_up(filters, SIDE), panels = divide_up(vectors, 2), all_steps = divide_up(pixels, SIDE);
    int across = task % column_blocks, down = task / column_blocks % row_blocks;
    int group = task / column_blocks / row_blocks % groups, split = task / column_blocks / row_blocks / groups;
    int first_strip = share(strips, row_blocks, down), height = share(strips, row_blocks, down + 1) - first_strip;
    int first_panel = share(panels, column_blocks, across), width = share(panels, column_blocks, across + 1) - first_panel;
    int begin = share(all_steps, splits, split), own_steps = share(all_steps, splits, split + 1) - begin;
    int chunks = divide_up(own_steps, longest_chunk);
    int *left = (int *)scratch + height * width * SIDE * SIDE, *right = left + height * longest_chunk * 2 * TILE;
    const Bfloat *windows = images + (int64_t)group * group_stride;
    int by_pixel[SIDE];
    for (int pixel = 0; pixel < SIDE; pixel++) by_pixel[pixel] = MIN(pixel, pixels - 1) * groups * filters;

    for (int chunk = 0; chunk < chunks; chunk++) {
        int first = begin + share(own_steps, chunks, chunk), steps = begin + share(own_steps, chunks, chunk + 1) - first;
        for (int step = 0; step < steps; step++) {
            int pixel = (first + step) * SIDE, has_next = pixels - pixel >= 2 * SIDE;
            for (int index = 0; index < 2 * height; index++) {
                int filter = first_strip * SIDE + index * 16;
                const Bfloat *from = gradients + ((int64_t)pixel * groups + group) * filters + filter;
                Integers words[16], *to = (Integers *)(left + ((index / 2 * steps + step) * 2 + index % 2) * TILE);
                if (has_next && index % 2 == 0) fetch_pixels(from + (int64_t)SIDE * groups * filters, by_pixel);
                pair(words, from, by_pixel, pixels - pixel, filters - filter);
                transpose(words);
                UNROLL for (int row = 0; row < 16; row++) to[row] = words[row];
            }
            for (int index = 0; index < 2 * width; index++) {
                int vector = 2 * first_panel + index, at = vector % run_vectors * 16, is_real = vector < vectors;
                const Bfloat *from = windows + (is_real ? image_runs[vector / run_vectors] + at : 0);
                if (has_next && index % 2 == 0 && length - at <= channels) fetch_pixels(from, image_rows + pixel + SIDE);
                pair((Integers *)(right + ((index / 2 * steps + step) * 2 + index % 2) * TILE), from, image_rows + pixel, pixels - pixel, is_real ? length - at : 0);
            }
        }
        for (int strip = 0; strip < height; strip++)
            for (int panel = 0; panel < width; panel++) {
                float *sums = scratch + (strip * width + panel) * SIDE * SIDE;
                const int *rows = left + strip * steps * 2 * TILE, *columns = right + panel * steps * 2 * TILE;
                if (!uses_tiles) {
                    for (int step = 0; step < steps; step++) step_in_vectors(rows + step * 2 * TILE, 16, columns + step * 2 * TILE, sums, chunk || step);
                    continue;
                }
                if (chunk) MOVE_SUMS(TILE_LOAD, sums);
                else CLEAR_SUMS();
                for (int64_t step = 0; step < steps; step++) MULTIPLY_STEP(rows + step * 2 * TILE, 16, columns + step * 2 * TILE);
                MOVE_SUMS(TILE_STORE, sums);
            }
    }

    for (int row = 0; row < MIN(height * SIDE, filters - first_strip * SIDE); row++) {
        int place = (split * groups + group) * filters + first_strip * SIDE + row;
        int run = 2 * first_panel / run_vectors, at = 2 * first_panel % run_vectors * 16;
        for (int index = 0; index < 2 * width && run < runs; index++) {
            const float *sums = scratch + ((row / SIDE * width + index / 2) * SIDE + row % SIDE) * SIDE + index % 2 * 16;
            FETCH(place + 2, run * length + at);
            FINISH(load(sums), length - at, place, run * length + at);
            if ((at += 16) >= length) at = 0, run++;
        }
    }
}
