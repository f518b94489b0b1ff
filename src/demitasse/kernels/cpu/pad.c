/* Copies images into larger ones, with zeros around them. A row is a line of pixels with all their channels.
 * A negative pad crops. */

FUNCTION void clear(ELEMENT *to, int count) {
    for (int done = 0; done < count; done += LANES) STORE_FLOATS(to + done, splat(0), count - done);
}

ENTRY {
    int start = MIN(MAX(pad_row, 0), row), stop = MAX(MIN(pad_row + source_row, row), start);
    for (int line = share(lines, tasks, task), end = share(lines, tasks, task + 1); line < end; line++) {
        int y = line % height - pad_height, z = line / height % depth - pad_depth, image = line / height / depth;
        ELEMENT *to = padded + (int64_t)line * row;
        if (y < 0 || y >= source_height || z < 0 || z >= source_depth) {
            clear(to, row);
            continue;
        }
        const ELEMENT *from = source + (((int64_t)image * source_depth + z) * source_height + y) * source_row - pad_row;
        clear(to, start);
        for (int done = start; done < stop; done += LANES) STORE_FLOATS(to + done, LOAD_FLOATS(from + done, stop - done), stop - done);
        clear(to + stop, row - stop);
    }
}
