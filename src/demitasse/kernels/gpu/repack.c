/* Copies an array of any strides to a dense one, which may be of another type, and longer on any axis. What
   is added holds zeros. A thread writes one run of four. */

typedef struct {
    Divisor size;
    int source_size, source_stride;
} Extent;

ENTRY {
    Extent extents[AXES] = EXTENTS;
    int run = BLOCK_INDEX * THREADS + THREAD_INDEX, rest = run * 4;
    if (run >= runs) return;
    Extent last = extents[AXES - 1];
    int first = take_digit(&rest, last.size), offset = source_offset, inside = 1;
    UNROLL for (int a = AXES - 2; a >= 0; a--) {
        int at = take_digit(&rest, extents[a].size);
        offset += at * extents[a].source_stride;
        inside &= at < extents[a].source_size;
    }
    float values[4];
    UNROLL for (int i = 0; i < 4; i++)
        load_run_or_zeros(values + i, source, offset + (first + i) * last.source_stride, 1, inside & (first + i < last.source_size));
    store_run(target + run * 4, values, 4);
}
