/* Rounds rows of floats to bfloat16, and stores them as words of two. A row of odd length ends in a zero. */

ENTRY {
    int words = divide_up(length, 2);
    for (int row = share(rows, tasks, task), end = share(rows, tasks, task + 1); row < end; row++) {
        const float *from = source + source_offset + source_rows[row];
        for (int done = 0; done < length; done += 2 * LANES) {
            Vector halves[2], pairs;
            UNROLL for (int half = 0; half < 2; half++) {
                int first = done + half * LANES, count = MAX(length - first, 0);
                halves[half] = stride == 1 ? load_some(from + first, count) : LOAD_SPREAD(from + (int64_t)first * stride, stride, count);
            }
            __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(halves[0]), "v"(halves[1]));
            store_some(target + (int64_t)row * words + done / 2, pairs, words - done / 2);
        }
    }
}
