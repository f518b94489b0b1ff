/* Winograd's convolution. A task takes a block of tiles and a panel of filters. It multiplies at every point,
 * transforms the sums back, and finishes them.
 *
 * Each thread transforms the blocks that it meets into its own scratch, and keeps the last one for its next
 * task. Repeating that work costs less than passing transformed tiles from core to core.
 */

#define LONGEST_K_BLOCK 256

ENTRY {
    const Tiling tiling = TILING;
    int panel = task % panels, block = task / panels % blocks, group = task / panels / blocks;
    int points = points_y * points_x, vectors = divide_up(filters, LANES);
    int first = share(tiles, blocks, block), count = share(tiles, blocks, block + 1) - first;
    int *held = (int *)scratch, wanted = task / panels + 1;
    float *transformed = scratch + LINE, *sums = transformed + (int64_t)points * plane;
    if (*held != wanted)
        for (int tile = 0; tile < count; tile++) transform_tile(&tiling, first + tile, group * channels, channels, transformed + tile * pitch, plane);
    *held = wanted;

    int start = share(vectors, panels, panel) * LANES, wide = share(vectors, panels, panel + 1) * LANES - start;
    int calls = divide_up(count, library->tallest[wide / LANES]), k_blocks = divide_up(channels, LONGEST_K_BLOCK);
    int shorter = count / calls, taller_calls = count % calls, k_block = divide_up(channels, k_blocks);
    int64_t sums_plane = count * wide | LINE; /* an odd number of lines spreads the points over the cache */
    Tile tile = {.k = k_block, .right = packed + ((int64_t)group * vectors * LANES + start) * points * channels};
    int64_t fetched = fetch_during(&tile, calls, 0, k_block * wide);
    for (int point = 0; point < points; point++)
        for (int channel = 0; channel < channels; channel += k_block, tile.right += tile.k * wide) {
            tile.left = transformed + (int64_t)point * plane, tile.k_offsets = k_offsets + channel, tile.adds = channel > 0;
            tile.k = MIN(k_block, channels - channel), tile.ahead = (const char *)(tile.right + tile.k * wide);
            for (int call = 0, row = 0; call < calls; call++, tile.ahead += fetched) {
                int rows_now = shorter + (call < taller_calls);
                tile.rows = rows + row, tile.sums = sums + point * sums_plane + row * wide;
                library->multiply[wide / LANES][rows_now](&tile);
                row += rows_now;
            }
        }

    int filled = MIN(wide, filters - start), first_column = group * filters + start;
    for (int index = 0; index < count; index++) {
        float half[64 * CHUNK] __attribute__((aligned(64))), results[64 * CHUNK] __attribute__((aligned(64)));
        int tile = first + index, left = tile % tiles_x * outputs_x, top = tile / tiles_x % tiles_y * outputs_y;
        int down = MIN(outputs_y, result_height - top), across = MIN(outputs_x, result_width - left);
        int corner = (tile / tiles_x / tiles_y * result_height + top) * result_width + left;
        for (int y = 0; y < down; y++)
            for (int x = 0; x < across; x++)
                for (int column = 0; column < filled; column += LINE) FETCH(corner + y * result_width + x, first_column + column);
        int64_t line = points_x * wide;
        Points from = {sums + index * wide, points_x * sums_plane, sums_plane};
        library->out_of_points[points_y / 2](&from, &(Points){half, line, wide}, points_x, wide / LANES, outputs_y);
        library->out_of_points[points_x / 2](&(Points){half, wide, line}, &(Points){results, wide, line}, down, wide / LANES, outputs_x);
        for (int y = 0; y < down; y++)
            for (int x = 0; x < across; x++)
                for (int column = 0; column < filled; column += LANES)
                    FINISH(load(results + y * line + x * wide + column), filled - column, corner + y * result_width + x, first_column + column);
    }
}
