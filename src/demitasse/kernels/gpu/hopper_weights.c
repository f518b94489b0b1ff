/* Copies weights from (outer, height, width, inner) with any strides to a dense array of another type, whose last
   axis is padded with zeros. Taps are neighbours in the source, so one thread takes them all, for four of the inner. */

#define AT_ONCE 9

ENTRY {
    int outer = BLOCK_INDEX * THREADS + THREAD_INDEX;
    if (outer >= vectors) return;
    Divisor inner_vectors = INNER_VECTORS;
    int first = take_digit(&outer, inner_vectors) * 4, pitch = inner_vectors.size * 4;
    for (int start = 0; start < taps; start += AT_ONCE) {
        float values[AT_ONCE][4];
        UNROLL for (int tap = 0; tap < AT_ONCE; tap++) {
            int y = MIN(start + tap, taps - 1), x = take_digit(&y, WIDTH);
            int offset = source_offset + outer * outer_stride + y * y_stride + x * x_stride;
            UNROLL for (int i = 0; i < 4; i++)
                load_vector_or_zeros(values[tap] + i, source, offset + (first + i) * inner_stride, 1, first + i < inner);
        }
        UNROLL for (int tap = 0; tap < AT_ONCE; tap++)
            if (start + tap < taps) store_vector(target + ((outer * taps + start + tap) * pitch + first), values[tap], 4);
    }
}
