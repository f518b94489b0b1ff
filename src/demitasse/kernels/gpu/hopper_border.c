/* Copies images of any strides to dense ones of another type, inside a border of `fill`. A pixel of the copy
   holds the channels of some rows that lie above each other, and then zeros. A thread writes 16 bytes. */

#define COUNT (16 / (int)sizeof(*target))

ENTRY {
    int vector = BLOCK_INDEX * THREADS + THREAD_INDEX, image = vector;
    if (vector >= vectors) return;
    Divisor row_vectors = ROW_VECTORS, target_rows = TARGET_ROWS, pixel = PIXEL, channels = CHANNELS;
    int first = take_digit(&image, row_vectors) * COUNT, top = take_digit(&image, target_rows) * stacked - pad_y;
    struct alignas(16) Vector {
        Element values[COUNT];
    } result;
    UNROLL for (int i = 0; i < COUNT; i++) {
#ifdef FOLDED_PIXEL /* few sizes occur, and with them most of the arithmetic is done when compiling */
        unsigned at = first + i;
        int x = at / FOLDED_PIXEL, row = at % FOLDED_PIXEL / FOLDED_CHANNELS, channel = at % FOLDED_PIXEL % FOLDED_CHANNELS;
#else
        int x = first + i, row = take_digit(&x, pixel), channel = take_digit(&row, channels);
#endif
        int y = top + row;
        x -= pad_x;
        Value value = row < stacked ? fill : 0;
        if (row < stacked & (unsigned)y < height & (unsigned)x < width)
            value = source[source_offset + image * image_stride + y * y_stride + x * x_stride + channel * channel_stride];
        result.values[i] = value;
    }
    ((Vector *)target)[vector] = result;
}
