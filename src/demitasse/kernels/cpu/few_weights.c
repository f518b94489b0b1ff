/* Convolution whose weights all stay in a core's caches. A task takes a range of tiles of pixels, and each of them
 * meets all the panels in turn. So the images and the result each pass by once, and in order.
 *
 * The windows of a tile have the same taps inside the image. Only those terms are listed, so nothing is padded. */

#define PANEL (WIDTH * LANES)
#define EACH_RESULT UNROLL for (int down = 0; down < HEIGHT; down++) UNROLL for (int across = 0; across < WIDTH; across++)
#define EACH_PANEL for (int64_t column = 0; column < filters; column += PANEL, tile.right += all_k * PANEL)
#define FILLED(across) (WHOLE || (across) < WIDTH - 1 ? LANES : filters - column - (across) * LANES)

/* An entry of the table of one image's tiles. After its `count` pixels, it repeats the last. */
typedef struct { int first_term, terms, count, pixels[HEIGHT], corners[HEIGHT]; } Entry;

ENTRY {
    int start = share(batch * tiles, tasks, task), stop = share(batch * tiles, tasks, task + 1);
    Tile tile = {.ahead_step = ahead_step};
    for (int64_t image = start / tiles; image * tiles < stop; image++) {
        const Entry *entry = (const Entry *)table + MAX(start - image * tiles, 0);
        tile.left = images + images_offset + image * image_stride;
        for (const Entry *end = (const Entry *)table + MIN(stop - image * tiles, tiles); entry < end; entry++) {
            Vector results[HEIGHT][WIDEST];
            int64_t top = image * pixels, row = top + entry->pixels[0];
            int are_neighbours = entry->count == HEIGHT && entry->pixels[HEIGHT - 1] - entry->pixels[0] == HEIGHT - 1;
            tile.rows = entry->corners, tile.k_offsets = left_offsets + entry->first_term, tile.right = packed;
            tile.ahead = (const char *)(tile.left + entry->corners[0] + distance);
            if (__builtin_expect(are_neighbours && entry->terms == all_k, 1)) EACH_PANEL {
                EACH_RESULT if (across * LANES % LINE == 0) FETCH(row + HEIGHT + down, column + across * LANES);
                tile.k = all_k;
                sum_products(&tile, results, WIDTH, HEIGHT, FETCHES, 0);
                EACH_RESULT FINISH(results[down][across], FILLED(across), row + down, column + across * LANES);
                tile.ahead += all_k * tile.ahead_step;
            }
            else EACH_PANEL {
                tile.k = entry->terms, tile.right_offsets = right_offsets + entry->first_term;
                if (tile.k) sum_products(&tile, results, WIDTH, HEIGHT, 0, 1);
                else EACH_RESULT results[down][across] = splat(0);
                EACH_RESULT store(scratch + down * PANEL + across * LANES, results[down][across]);
                for (int64_t down = 0; down < entry->count; down++) UNROLL for (int across = 0; across < WIDTH; across++)
                    FINISH(load(scratch + down * PANEL + across * LANES), FILLED(across), top + entry->pixels[down], column + across * LANES);
            }
        }
    }
}
