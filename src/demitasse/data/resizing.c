/* OpenCV's bilinear resize of 8-bit images, in its fixed-point arithmetic. */

typedef __PTRDIFF_TYPE__ Offset;
typedef unsigned char Byte;

/* Columns are gathered in blocks, so that the arithmetic on them is in loops that become vectors. */
#define BLOCK 64

/* For each new position along an axis, its two old neighbours and their weights, which add up to 2048. */
typedef struct {
    const int *first, *second, *first_weight, *second_weight;
} Taps;

static Taps taps_in(const int *table, Offset count) {
    return (Taps){table, table + count, table + 2 * count, table + 3 * count};
}

static inline unsigned pixel_at(const Byte *place, int planes) {
    unsigned packed;
    if (planes == 1) return *place;
    __builtin_memcpy(&packed, place, 4);
    return packed;
}

/* Pixels are single bytes, or else red, green, blue and a spare byte, which give three planes, blue first. */
static inline __attribute__((always_inline)) void resize(
    const Byte *old, Offset row_step, Offset column_step, int planes,
    const int *row_table, const int *column_table, Byte *restrict new, Offset height, Offset width
) {
    Taps rows = taps_in(row_table, height), columns = taps_in(column_table, width);
    for (Offset y = 0; y < height; y++) {
        const Byte *above = old + rows.first[y] * row_step, *below = old + rows.second[y] * row_step;
        unsigned above_weight = rows.first_weight[y], below_weight = rows.second_weight[y];
        for (Offset start = 0; start < width; start += BLOCK) {
            int count = width - start < BLOCK ? width - start : BLOCK;
            unsigned corners[4][BLOCK];
            for (int x = 0; x < count; x++) {
                Offset left = columns.first[start + x] * column_step;
                Offset right = columns.second[start + x] * column_step;
                corners[0][x] = pixel_at(above + left, planes);
                corners[1][x] = pixel_at(above + right, planes);
                corners[2][x] = pixel_at(below + left, planes);
                corners[3][x] = pixel_at(below + right, planes);
            }
            for (int plane = 0; plane < planes; plane++) {
                int shift = 8 * (planes - 1 - plane);
                Byte *line = new + (plane * height + y) * width + start;
                for (int x = 0; x < count; x++) {
                    unsigned left = columns.first_weight[start + x], right = columns.second_weight[start + x];
                    unsigned upper = (corners[0][x] >> shift & 255) * left + (corners[1][x] >> shift & 255) * right;
                    unsigned lower = (corners[2][x] >> shift & 255) * left + (corners[3][x] >> shift & 255) * right;
                    line[x] = (((upper >> 4) * above_weight >> 16) + ((lower >> 4) * below_weight >> 16) + 2) >> 2;
                }
            }
        }
    }
}

void resize_pixels(
    const Byte *old, Offset row_step, Offset column_step, Offset planes,
    const int *rows, const int *columns, Byte *new, Offset height, Offset width
) {
    if (planes == 1)
        resize(old, row_step, column_step, 1, rows, columns, new, height, width);
    else
        resize(old, row_step, column_step, 3, rows, columns, new, height, width);
}
