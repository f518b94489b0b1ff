/* A product of matrices, whose left operand is read through tables and so can be the windows of images.
 *
 * A task takes a block of rows, a panel of columns and one split of K. It goes through K in blocks, each
 * short enough for its share of the panel to stay in the cache while all rows pass by. With PACKS the task
 * copies each block of the panel itself, and otherwise pack.c has done so.
 *
 * With a WIDTH, the last block's tiles of HEIGHT by WIDTH are finished straight from the registers, and the library
 * does only the edges and the earlier blocks.
 */

#define EACH_RESULT UNROLL for (int down = 0; down < HEIGHT; down++) UNROLL for (int across = 0; across < WIDTH; across++)

ENTRY {
    int block = by_panel ? task % blocks : task / panels % blocks, panel = by_panel ? task / blocks % panels : task % panels;
    int group = task / blocks / panels % groups, split = task / blocks / panels / groups;
    int vectors = divide_up(columns, LANES), start = share(vectors, panels, panel) * LANES;
    int width = share(vectors, panels, panel + 1) * LANES - start, filled = MIN(width, columns - start);
    int units = divide_up(rows, HEIGHT), top = share(units, blocks, block) * HEIGHT;
    int height = MIN(share(units, blocks, block + 1) * HEIGHT, rows) - top;
    int first = share(all_k, split_k, split), own_k = share(all_k, split_k, split + 1) - first;
    int k_blocks = divide_up(own_k, longest_k_block), tiles = divide_up(height, library->tallest[width / LANES]);
    int first_row = (split * rows_of_split + group * rows_of_group) + top, first_column = group * columns_of_group + start;
    int shorter = height / tiles, taller_tiles = height % tiles;
    float *sums = scratch + PACKS * longest_k_block * width;
    Tile tile = {.left = left + left_offset + group * left_group_stride};

    for (int k_block = 0; k_block < k_blocks; k_block++) {
        int k = first + share(own_k, k_blocks, k_block), is_last = k_block == k_blocks - 1;
        tile.k_offsets = left_k_offsets + k, tile.k = first + share(own_k, k_blocks, k_block + 1) - k, tile.adds = k_block > 0;
#if PACKS
        const float *from = right + right_offset + group * right_group_stride + start;
        for (int index = 0; index < tile.k; index++)
            for (int column = 0; column < width; column += LANES)
                store(scratch + index * width + column, load_some(from + right_k_offsets[k + index] + column, filled - column));
        tile.right = scratch;
        int64_t fetched = fetch_during(&tile, tiles, scratch, 0);
#else
        tile.right = right + ((int64_t)group * vectors * LANES + start) * all_k + (int64_t)k * width;
        /* The first tiles fetch the next weights. If the thread's next block of rows is compact, the others fetch
         * this task's share of it. */
        int64_t next = left_rows[MIN(top + height, rows - 1)], span = left_rows[MIN(top + 2 * height, rows - 1)] - next;
        int for_rows = !by_panel && split_k == 1 && span >= height && span <= (int64_t)height * all_k ? tiles / 2 : 0;
        int64_t fetched = fetch_during(&tile, tiles - for_rows, tile.right + tile.k * width, tile.k * width);
#endif
        for (int index = 0, row = 0; index < tiles; index++, tile.ahead += fetched) {
            int count = shorter + (index < taller_tiles);
#if PACKS
            if (!is_last) {
                /* The first tiles fetch the next block of the right operand, a strip each, and the others the left's. */
                const int *next = right_k_offsets + k + tile.k, strips = divide_up(width, 2 * LINE);
                const int strip_rows = FETCHED_LINES(width) * line_rows;
                const float *strip = from + index * 2 * LINE;
                if (index >= strips) next = tile.k_offsets + tile.k, strip = tile.left + left_rows[top + MIN((index - strips) * strip_rows, height - 1)];
                tile.ahead = (const char *)(strip + next[0]), tile.ahead_gap = 4 * LINE, tile.ahead_step = 4LL * (next[0] - next[-1]);
                if ((index - strips) * strip_rows >= height + strip_rows) tile.ahead_step = 0;
            }
#else
            if (index == tiles - for_rows) {
                int64_t part = span / (panels * k_blocks), before = left_k_offsets[all_k - 1] + (panel * k_blocks + k_block) * part;
                fetched = fetch_during(&tile, for_rows, tile.left + next + before, part);
            }
#endif
#if WIDTH
            if (width == WIDTH * LANES) count = MIN(HEIGHT, height - row);
            if (width == WIDTH * LANES && count == HEIGHT && is_last) {
                Vector results[HEIGHT][WIDEST];
                tile.rows = left_rows + top + row;
                EACH_RESULT if (across * LANES % LINE == 0) FETCH(first_row + row + HEIGHT + down, first_column + across * LANES);
                sum_products(&tile, results, WIDTH, HEIGHT, FETCHES_WEIGHTS, 0);
                if (k_block) EACH_RESULT results[down][across] += load(sums + (row + down) * width + across * LANES);
                EACH_RESULT {
                    int lanes = WHOLE || across < WIDTH - 1 ? LANES : filled - across * LANES;
                    FINISH(results[down][across], lanes, first_row + row + down, first_column + across * LANES);
                }
                row += count;
                continue;
            }
#endif
            tile.rows = left_rows + top + row;
            tile.sums = k_blocks > 1 ? sums + row * width : sums;
            if (is_last)
                for (int down = 0; down < count; down++)
                    for (int column = 0; column < filled; column += LINE) FETCH(first_row + row + down, first_column + column);
            library->multiply[width / LANES][count](&tile);
            if (is_last)
                for (int down = 0; down < count; down++)
                    for (int column = 0; column < filled; column += LANES)
                        FINISH(load(tile.sums + down * width + column), filled - column, first_row + row + down, first_column + column);
            row += count;
        }
    }
}
