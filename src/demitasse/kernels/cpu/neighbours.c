/* Sums over neighbouring channels. Each pixel's channels are first copied between zeros. A batch of pixels
 * is copied before any is read, because a load that straddles two fresh stores has to wait for them. */

ENTRY {
    int pitch = divide_up(columns + before + after + LANES, LANES) * LANES;
    for (int index = 0; index < batch * pitch; index += LANES) store(scratch + index, splat(0));
    for (int top = share(rows, tasks, task), end = share(rows, tasks, task + 1); top < end; top += batch) {
        int count = MIN(batch, end - top);
        for (int row = 0; row < count; row++)
            for (int column = 0; column < columns; column += LANES) {
                Vector value = LOAD_FLOATS(x + (int64_t)(top + row) * columns + column, columns - column);
                store(scratch + row * pitch + before + column, OF_SQUARES ? value * value : value);
            }
        for (int row = 0; row < count; row++)
            for (int column = 0; column < columns; column += LANES) {
                const float *first = scratch + row * pitch + column;
                Vector sum = load(first);
                for (int other = 1; other <= before + after; other++) sum += load(first + other);
                FINISH(sum, columns - column, top + row, column);
            }
    }
}
