/* A product with very few columns or rows, as dot products: the vectors lie along K, which is in
 * runs of `length` neighbours. HEIGHT rows of `many` meet each row of `few` in turn. */

#define HEIGHT 4

ENTRY {
    int tiles = divide_up(rows, HEIGHT);
    for (int tile = share(tiles, tasks, task), end = share(tiles, tasks, task + 1); tile < end; tile++) {
        int top = tile * HEIGHT, count = MIN(HEIGHT, rows - top);
        int64_t ahead = many_rows[MIN(top + 2 * HEIGHT, rows - 1)] - many_rows[top]; /* short rows outrun the processor's own fetching */
        for (int other = 0; other < others; other++) {
            const float *factors = few + few_offset + (int64_t)other * few_stride, *starts[HEIGHT];
            Vector sums[HEIGHT] = {{0}};
            UNROLL for (int row = 0; row < HEIGHT; row++) starts[row] = many + many_offset + many_rows[top + MIN(row, count - 1)];
            for (int run = 0; run < runs; run++, factors += length)
                for (int64_t done = 0; done < length; done += LANES) {
                    Vector factor = load_some(factors + done, length - done);
                    UNROLL for (int row = 0; row < HEIGHT; row++) {
                        const float *from = starts[row] + many_runs[run] + done;
                        sums[row] += load_some(from, length - done) * factor;
                        prefetch(from + ahead);
                    }
                }
            float totals[HEIGHT];
            UNROLL for (int row = 0; row < HEIGHT; row++) totals[row] = sum_of_lanes(sums[row]);
            FINISH(load_some(totals, count), count, other, top);
        }
    }
}
