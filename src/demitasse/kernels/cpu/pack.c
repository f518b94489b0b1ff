/* Copies the right factor of a product into panels: for each group, panel and term, a row of whole vectors
 * that ends in zeros. A task takes a range of the runs of RUN terms. */

#define RUN 64

ENTRY {
    int vectors = divide_up(columns, LANES), runs = divide_up(depth, RUN), pieces = groups * panels * runs;
    for (int piece = share(pieces, tasks, task), end = share(pieces, tasks, task + 1); piece < end; piece++) {
        int first = piece % runs * RUN, count = MIN(RUN, depth - first);
        int panel = piece / runs % panels, group = piece / runs / panels;
        int start = share(vectors, panels, panel) * LANES, width = share(vectors, panels, panel + 1) * LANES - start;
        float *to = packed + ((int64_t)group * vectors * LANES + start) * depth + (int64_t)first * width;
        const float *from = right + right_offset + group * right_group_stride;
        for (int term = 0; term < count; term++, to += width) {
            const float *row = from + right_terms[first + term] + (int64_t)start * right_column_stride;
            for (int column = 0; column < width; column += LANES) {
                int left = columns - start - column;
                const float *source = row + (int64_t)column * right_column_stride;
                store(to + column, right_column_stride == 1 ? load_some(source, left) : LOAD_SPREAD(source, right_column_stride, left));
            }
        }
    }
}
