/* Transforms the filters into panels: for each group, panel, point and channel, a row of whole vectors. */

ENTRY {
    int vectors = divide_up(filters, LANES), pieces = groups * panels * channels;
    for (int piece = share(pieces, tasks, task), end = share(pieces, tasks, task + 1); piece < end; piece++) {
        int channel = piece % channels, panel = piece / channels % panels, group = piece / channels / panels;
        int start = share(vectors, panels, panel) * LANES, width = share(vectors, panels, panel + 1) * LANES - start;
        float *to = packed + ((int64_t)group * vectors * LANES + start) * points_y * points_x * channels + channel * width;
        const float *from = weights + (weights_offset + group * group_stride + channel * channel_stride);
        for (int column = 0; column < width; column += LANES) {
            Vector half[8][TAPS_X] = {{{0}}};
            for (int y = 0; y < TAPS_Y; y++)
                for (int x = 0; x < TAPS_X; x++) {
                    const float *tap = from + (y * y_stride + x * x_stride) + (int64_t)(start + column) * filter_stride;
                    Vector value = LOAD_SPREAD(tap, filter_stride, filters - start - column);
                    for (int point = 0; point < points_y; point++) half[point][x] += down[point * TAPS_Y + y] * value;
                }
            for (int y = 0; y < points_y; y++)
                for (int x = 0; x < points_x; x++) {
                    Vector sum = splat(0);
                    UNROLL for (int tap = 0; tap < TAPS_X; tap++) sum += across[x * TAPS_X + tap] * half[y][tap];
                    store(to + (int64_t)(y * points_x + x) * channels * width + column, sum);
                }
        }
    }
}
