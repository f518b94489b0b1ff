/* Pooling and depthwise convolution with the blocks of slide.h. A task takes a range of lines of blocks. */

ENTRY {
    for (int column = 0; column < channels; column += LANES) store(scratch + column, NOTHING);
    int bands = divide_up(height, DOWN);
    for (int line = share(lines, tasks, task), end = share(lines, tasks, task + 1); line < end; line++) {
        int top = line % bands * DOWN, image = line / bands;
        for (int left = 0; left < width; left += ACROSS) {
            const float *pixels[SPAN_Y][SPAN_X];
            for (int y = 0; y < SPAN_Y; y++) {
                unsigned source_y = top * STRIDE_Y - pad_y + y, source_x = left * STRIDE_X - pad_x;
                unsigned inside = source_y < source_height ? source_width : 0;
                const float *first = source + (((int64_t)image * source_height + source_y) * source_width + (int)source_x) * channels;
                UNROLL for (int x = 0; x < SPAN_X; x++) pixels[y][x] = source_x + x < inside ? first + (int64_t)x * channels : scratch;
            }
            FINISH_BLOCK(0, channels);
        }
    }
}
