/* Copies an array of any strides to a dense one, which may be of another type, and longer on any axis. What
   is added holds zeros. A thread writes one vector of four. */

typedef struct {
    Divisor size;
    int source_size, source_stride;
} Extent;

ENTRY {
    Extent extents[AXES] = EXTENTS;
    int vector = BLOCK_INDEX * THREADS + THREAD_INDEX, rest = vector * 4;
    if (vector >= vectors) return;
    Extent last = extents[AXES - 1];
    int first = take_digit(&rest, last.size), offset = source_offset, inside = 1;
    UNROLL for (int a = AXES - 2; a >= 0; a--) {
        int at = take_digit(&rest, extents[a].size);
        offset += at * extents[a].source_stride;
        inside &= at < extents[a].source_size;
    }
    float values[4];
    UNROLL for (int i = 0; i < 4; i++)
        load_vector_or_zeros(values + i, source, offset + (first + i) * last.source_stride, 1, inside & (first + i < last.source_size));
    store_vector(target + vector * 4, values, 4);
}
