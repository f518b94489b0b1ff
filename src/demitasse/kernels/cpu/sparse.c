/* A product of matrices on the tiles of sparse.h. A unit of work is a block of rows, a panel of columns and one
 * split of K, and a task takes a range of them. K is in pieces, each of which lies in one run of memory.
 *
 * A thread lists the terms of a block when it first meets it, and keeps the lists for the block's other panels. */

ENTRY {
    int *held = (int *)scratch, tiles = divide_up(rows, HEIGHT), units = split_k * groups * blocks * panels;
    float *sums = scratch + LINE;
    for (int unit = share(units, tasks, task), stop = share(units, tasks, task + 1); unit < stop; unit++) {
        int panel = unit % panels, owner = unit / panels, is_new = *held != owner + 1;
        int block = owner % blocks, group = owner / blocks % groups, split = owner / blocks / groups;
        int top = share(tiles, blocks, block) * HEIGHT, bottom = MIN(share(tiles, blocks, block + 1) * HEIGHT, rows);
        int first = share(pieces, split_k, split), last = share(pieces, split_k, split + 1) - 1;
        int64_t column = group * columns + panel * PANEL, filled = columns - panel * PANEL;
        float *lists = sums + most_rows * PANEL;
        *held = owner + 1;
        int64_t next = left_rows[MIN(bottom, rows - 1)], span = left_rows[MIN(2 * bottom - top, rows - 1)] - next;
        int own_tiles = divide_up(bottom - top, HEIGHT), part = span / (panels * pieces);
        int for_rows = !by_panel && split_k == 1 && span > 0 && span <= (int64_t)(bottom - top) * all_k ? own_tiles / 2 : 0;
        for (int piece = first; piece <= last; piece++) {
            int k = piece_starts[piece], length = piece_starts[piece + 1] - k;
            const float *start = left + left_offset + group * left_group_stride + left_k_offsets[k];
            const float *weights = right + ((int64_t)(group * panels + panel) * all_k + k) * PANEL;
            List *first_list = (List *)lists;
            /* The first tiles fetch the next piece of the weights, and the others a share of the next block. */
            const char *ahead = (const char *)(weights + length * PANEL);
            int fetched = divide_up(length * PANEL * 4, own_tiles - for_rows);
            for (int row = top; row < bottom; row += HEIGHT, ahead += fetched) {
                if (row == top + (own_tiles - for_rows) * HEIGHT) {
                    ahead = (const char *)(start - left_k_offsets[k] + left_k_offsets[all_k - 1] + next + (panel * pieces + piece) * part);
                    fetched = divide_up(part * 4, for_rows);
                }
                const float *own[HEIGHT];
                EACH_ROW own[down] = start + left_rows[MIN(row + down, rows - 1)];
                /* If the first tile has no zeros, the others are not searched, and take its list. */
                int is_own = row == top || first_list->count < length;
                List *list = is_own ? (List *)lists : first_list;
                lists += list_floats;
                if (is_new && is_own) list_terms(list, own, length, places, left_rows[MIN(row + HEIGHT, rows - 1)] - left_rows[row]);
                int64_t count = bottom - row, at = split * rows + row;
                if (piece == last)
                    EACH_ROW EACH_VECTOR if (across * LANES % LINE == 0) FETCH(at + down, column + PANEL + across * LANES);
                Vector results[HEIGHT][WIDTH];
                sum_piece(results, count, list, length, own, weights, ahead, fetched);
                RELOAD();
                float *kept = sums + (row - top) * PANEL;
                if (piece > first) add_tile(results, kept);
                if (FINISHES_TILES && piece == last && count >= HEIGHT && filled >= PANEL) {
                    EACH_ROW EACH_VECTOR FINISH(results[down][across], LANES, at + down, column + across * LANES);
                    continue;
                }
                store_tile(kept, results);
                if (piece == last)
                    for (int64_t down = 0; down < MIN(count, HEIGHT); down++)
                        for (int64_t done = 0; done < MIN(filled, PANEL); done += LANES)
                            FINISH(load(kept + down * PANEL + done), filled - done, at + down, column + done);
            }
        }
    }
}
