/* Twice Winograd's F(2, 3) transform of the filters on each axis, which is whole. A task takes a panel, and
 * `packed` is [band][point][panel][word][column][2]. */

FUNCTION void into_points(short *to, int step, int first, int second, int third) {
    to[0] = 2 * first, to[step] = first + second + third, to[2 * step] = first - second + third, to[3 * step] = 2 * third;
}

ENTRY {
    int band = task / (BAND / PANEL), within = task % (BAND / PANEL);
    short *panel = (short *)packed + ((int64_t)band * 16 * BAND + within * PANEL) * channels;
    for (int channel = 0; channel < channels; channel++)
        for (int column = 0; column < PANEL; column++) {
            short across[3][4], points[16] = {0};
            if (task * PANEL + column < filters) {
                const signed char *taps = weights + ((int64_t)(task * PANEL + column) * channels + channel) * 9;
                UNROLL for (int y = 0; y < 3; y++) into_points(across[y], 1, taps[3 * y], taps[3 * y + 1], taps[3 * y + 2]);
                UNROLL for (int x = 0; x < 4; x++) into_points(points + x, 4, across[0][x], across[1][x], across[2][x]);
            }
            UNROLL for (int64_t point = 0; point < 16; point++)
                panel[point * BAND * channels + (channel / 2 * PANEL + column) * 2 + channel % 2] = points[point];
        }
}
