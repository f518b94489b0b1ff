/* Winograd's F(2 x 2, 3 x 3) in integers, where it is exact: the transformed bytes and weights fit 16 bits, and
 * the sums come out four times too large. Those on the way may wrap around. Units of work are as in
 * integer_product.c, with tiles of four pixels for rows. */

typedef unsigned Wrapping __attribute__((vector_size(4 * LANES), aligned(4)));

ENTRY {
    /* The planes of the 16 points are a cache line more apart than they must be, so as not to share cache sets. */
    int64_t sums_plane = most_rows * BAND + 16, words_plane = (int64_t)most_rows * pitch + 16;
    int *held = (int *)scratch, *sums = held + 16, *words = sums + 16 * sums_plane;
    unsigned char *padding = (unsigned char *)(words + 16 * words_plane);
    int across = divide_up(width, 2), down = divide_up(height, 2), bands = divide_up(filters, BAND);
    for (int at = 0; at < channels; at += 2 * LANES) *(HalfOfBytes *)(padding + at) = (HalfOfBytes){0} + (unsigned char)zero_point;
    for (int unit = share(blocks * bands, tasks, task), stop = share(blocks * bands, tasks, task + 1); unit < stop; unit++) {
        int band = unit % bands, block = unit / bands, groups = divide_up(tiles, tile_rows);
        int first = share(groups, blocks, block) * tile_rows;
        int rows = MIN(share(groups, blocks, block + 1) * tile_rows, tiles) - first;
        int first_left = first % across * 2, first_top = first / across % down * 2, first_image = first / across / down;
#define EACH_TILE for (int64_t row = 0, left = first_left, top = first_top, image = first_image; row < rows; row++, \
    (left += 2) >= width && (left = 0, (top += 2) >= height) ? (top = 0, image++) : 0)
        if (*held != block + 1) EACH_TILE {
            const unsigned char *pixels[4][4];
            UNROLL for (int y = 0; y < 4; y++) UNROLL for (int x = 0; x < 4; x++) {
                unsigned source_y = top - pad_y + y, source_x = left - pad_x + x;
                int is_inside = source_y < source_height && source_x < source_width;
                pixels[y][x] = is_inside ? images + ((image * source_height + source_y) * source_width + source_x) * channels : padding;
            }
            for (int64_t at = 0; at < channels; at += 2 * LANES) {
                Shorts lines[4][4];
                UNROLL for (int y = 0; y < 4; y++) {
                    Shorts a = widened(pixels[y][0] + at), b = widened(pixels[y][1] + at), c = widened(pixels[y][2] + at), d = widened(pixels[y][3] + at);
                    lines[y][0] = a - c, lines[y][1] = b + c, lines[y][2] = c - b, lines[y][3] = b - d;
                }
                UNROLL for (int x = 0; x < 4; x++) {
#define POINT(y) *(Shorts *)(words + ((y) * 4 + x) * words_plane + row * pitch + at / 2)
                    POINT(0) = lines[0][x] - lines[2][x];
                    POINT(1) = lines[1][x] + lines[2][x] - (short)(x == 1 ? 4 * zero_point : 0); /* it cancels in the others */
                    POINT(2) = lines[2][x] - lines[1][x];
                    POINT(3) = lines[1][x] - lines[3][x];
                }
            }
        }
        *held = block + 1;
        int columns = MIN(BAND, filters - band * BAND);
        for (int64_t point = 0; point < 16; point++) {
            const char *panels = (const char *)packed + (band * 16 + point) * BAND * channels * 2;
            library->multiply(rows, columns, channels / 2, words + point * words_plane, pitch, panels, sums + point * sums_plane);
        }
        EACH_TILE for (int64_t at = 0; at < columns; at += LANES) {
            Wrapping lines[4][2];
            UNROLL for (int y = 0; y < 4; y++) {
#define SUM(x) *(Wrapping *)(sums + (y * 4 + (x)) * sums_plane + row * BAND + at)
                lines[y][0] = SUM(0) + SUM(1) + SUM(2), lines[y][1] = SUM(1) - SUM(2) - SUM(3);
            }
            UNROLL for (int y = 0; y < 2; y++) UNROLL for (int x = 0; x < 2; x++) if (top + y < height && left + x < width) {
                Integers total = (Integers)(y ? lines[1][x] - lines[2][x] - lines[3][x] : lines[0][x] + lines[1][x] + lines[2][x]) >> 2;
                FINISH(__builtin_convertvector(total, Vector), WHOLE ? LANES : columns - at, (image * height + top + y) * width + left + x, band * BAND + at);
            }
        }
    }
}
