/* Copies the right operand of a product into panels: for each group, panel and k, a row of whole vectors
 * that ends in zeros. A task takes a range of the blocks of K. */

#define K_BLOCK 64

ENTRY {
    int vectors = divide_up(columns, LANES), k_blocks = divide_up(all_k, K_BLOCK), pieces = groups * panels * k_blocks;
    for (int piece = share(pieces, tasks, task), end = share(pieces, tasks, task + 1); piece < end; piece++) {
        int first = piece % k_blocks * K_BLOCK, count = MIN(K_BLOCK, all_k - first);
        int panel = piece / k_blocks % panels, group = piece / k_blocks / panels;
        int start = share(vectors, panels, panel) * LANES, width = share(vectors, panels, panel + 1) * LANES - start;
        float *to = packed + ((int64_t)group * vectors * LANES + start) * all_k + (int64_t)first * width;
        const float *from = right + right_offset + group * right_group_stride;
        for (int k = 0; k < count; k++, to += width) {
            const float *row = from + right_k_offsets[first + k] + (int64_t)start * right_column_stride;
            for (int column = 0; column < width; column += LANES) {
                int left = columns - start - column;
                const float *source = row + (int64_t)column * right_column_stride;
                store(to + column, right_column_stride == 1 ? load_some(source, left) : LOAD_SPREAD(source, right_column_stride, left));
            }
        }
    }
}
