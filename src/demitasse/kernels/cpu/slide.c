/* Pooling and depthwise convolution with the blocks of slide.h. The units of work are the cache lines of
 * channels in each line of blocks, so that small images too can be shared out evenly. A task takes a range. */

ENTRY {
    for (int column = 0; column < channels; column += LANES)
        if (sizeof(SOURCE) == 1) store_bytes((unsigned char *)scratch + column, splat(zero_point), LANES);
        else STORE_FLOATS((SOURCE *)scratch + column, NOTHING, LANES);
    int bands = divide_up(height, DOWN), units = divide_up(channels, LINE);
    int begin = share(lines * units, tasks, task), end = share(lines * units, tasks, task + 1);
    for (int line = begin / units; line * units < end; line++) {
        int top = line % bands * DOWN, image = line / bands;
        int start = MAX(begin - line * units, 0) * LINE, stop = MIN(MIN(end - line * units, units) * LINE, channels);
        for (int left = 0; left < width; left += ACROSS) {
            const SOURCE *pixels[SPAN_Y][SPAN_X];
            for (int y = 0; y < SPAN_Y; y++) {
                unsigned source_y = top * STRIDE_Y - pad_y + y, source_x = left * STRIDE_X - pad_x;
                unsigned inside = source_y < source_height ? source_width : 0;
                const SOURCE *first = source + (((int64_t)image * source_height + source_y) * source_width + (int)source_x) * channels + start;
                UNROLL for (int x = 0; x < SPAN_X; x++) pixels[y][x] = source_x + x < inside ? first + (int64_t)x * channels : (const SOURCE *)scratch;
            }
            FINISH_BLOCK(start, stop);
        }
    }
}
