/* Copies the right operand of a product into panels: for each group, panel and k, a row of whole vectors
 * that ends in zeros. A task takes a range of the blocks of K. */

#define K_BLOCK 128

ENTRY {
    int k_blocks = divide_up(all_k, K_BLOCK), pieces = groups * panels * k_blocks;
    for (int piece = share(pieces, tasks, task), end = share(pieces, tasks, task + 1); piece < end; piece++) {
        int first = piece % k_blocks * K_BLOCK, count = MIN(K_BLOCK, all_k - first);
        int panel = piece / k_blocks % panels, group = piece / k_blocks / panels;
        int start = share(vectors, panels, panel) * LANES, width = share(vectors, panels, panel + 1) * LANES - start;
        float *to = packed + ((int64_t)group * vectors * LANES + start) * all_k + (int64_t)first * width;
        const float *from = right + right_offset + group * right_group_stride + (int64_t)start * right_column_stride;
        const int *k_offsets = right_k_offsets + first;
        if (right_column_stride == 1)
            for (int k = 0; k < count; k++)
                for (int column = 0; column < width; column += LANES)
                    store(to + k * width + column, load_some(from + k_offsets[k] + column, MAX(columns - start - column, 0)));
        else /* a vector of columns at a time, since more of them may not fit in one set of the cache */
            for (int column = 0; column < width; column += LANES, from += (int64_t)LANES * right_column_stride)
                for (int k = 0; k < count; k++)
                    store(to + k * width + column, LOAD_SPREAD(from + k_offsets[k], right_column_stride, columns - start - column));
    }
}
