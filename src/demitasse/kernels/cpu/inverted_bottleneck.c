/* A convolution with one tap, and the depthwise one that follows it. The images between the two, which are
 * the largest in such nets, never leave the cache.
 *
 * A task takes a band of an image and a panel of channels. It computes tiles of the first convolution just
 * ahead of the blocks of the second, into a ring of `ring` pixels.
 */

#define PANEL (WIDTH * LANES)

ENTRY {
    int panels = channels / PANEL, start = task % panels * PANEL, band = task / panels % bands, image = task / panels / bands;
    int lines = divide_up(height, DOWN), first_top = share(lines, bands, band) * DOWN, end = share(lines, bands, band + 1) * DOWN;
    int first = MAX(first_top * STRIDE_Y - pad_y, 0) * source_width, done = first, at = 0, rows[HEIGHT];
    int last = source_height * source_width - 1;
    for (int column = 0; column < PANEL; column += LANES) store(scratch + column, NOTHING);
    float *circle = scratch + PANEL, *first_output0 = circle - start;
    const int first_output0_offset = 0, first_output0_stride0 = PANEL;
    Tile tile = {source + (int64_t)image * (last + 1) * depth, rows, k_offsets, depth, 0, packed + (int64_t)start * depth};
    fetch_during(&tile, 8, tile.right + PANEL * depth, PANEL * depth);
    const char *ahead = tile.ahead;

    for (int top = first_top, tiles = 0; top < end; top += DOWN) {
        int needed = MIN(top * STRIDE_Y - pad_y + SPAN_Y, source_height) * source_width;
        for (; done < needed; done += HEIGHT, at = at + HEIGHT == ring ? 0 : at + HEIGHT, tiles++) {
            Vector sums[HEIGHT][WIDEST];
            UNROLL for (int row = 0; row < HEIGHT; row++) rows[row] = MIN(done + row, last) * depth;
            tile.ahead = ahead + MIN(tiles, 7) * tile.ahead_step * depth;
            sum_products(&tile, sums, WIDTH, HEIGHT, FETCHES_WEIGHTS);
            UNROLL for (int row = 0; row < HEIGHT; row++)
                UNROLL for (int vector = 0; vector < WIDTH; vector++) first_FINISH(sums[row][vector], LANES, at + row, start + vector * LANES);
        }
        int places[SPAN_Y]; /* where in the ring each row of the source begins */
        for (int y = 0; y < SPAN_Y; y++) places[y] = ((top * STRIDE_Y - pad_y + y) * source_width - first) % ring;
        for (int left = 0; left < width; left += ACROSS) {
            const float *pixels[SPAN_Y][SPAN_X];
            for (int y = 0; y < SPAN_Y; y++) {
                unsigned source_x = left * STRIDE_X - pad_x, inside = (unsigned)(top * STRIDE_Y - pad_y + y) < source_height ? source_width : 0;
                UNROLL for (int x = 0; x < SPAN_X; x++) {
                    int place = places[y] + source_x + x;
                    pixels[y][x] = source_x + x < inside ? circle + (place < ring ? place : place - ring) * PANEL : scratch;
                }
            }
            FINISH_BLOCK(start, start + PANEL);
        }
    }
}
