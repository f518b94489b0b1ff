/* Separable resampling of one plane of bytes. */

typedef __PTRDIFF_TYPE__ Offset;
typedef unsigned char Byte;

/* Tables hold, tap after tap, an old position and a weight for each new position. What the weights lack of
 * one is taken from `fill`. Columns count from `left`, and `line` has room for the `span` that is used. */
void warp_plane(
    const Byte *old, Offset old_width, Offset left, Offset span, Offset fill,
    const int *rows, const float *row_weights, Offset row_taps,
    const int *columns, const float *column_weights, Offset column_taps,
    float *restrict line, float *restrict sums, Byte *restrict new, Offset height, Offset width
) {
    for (Offset y = 0; y < height; y++) {
        for (Offset x = 0; x < span; x++) line[x] = 0;
        for (Offset x = 0; x < width; x++) sums[x] = fill + 0.5f;
        int is_outside = 1;
        for (Offset tap = y; tap < row_taps * height; tap += height) {
            const Byte *row = old + rows[tap] * old_width + left;
            float weight = row_weights[tap];
            if (weight == 0) continue;
            is_outside = 0;
            for (Offset x = 0; x < span; x++) line[x] += weight * (row[x] - (int)fill);
        }
        for (Offset tap = 0; tap < column_taps * width && !is_outside; tap += width)
            for (Offset x = 0; x < width; x++) sums[x] += column_weights[tap + x] * line[columns[tap + x]];
        for (Offset x = 0; x < width; x++) {
            int value = (int)sums[x];
            new[y * width + x] = value < 0 ? 0 : value > 255 ? 255 : value;
        }
    }
}
