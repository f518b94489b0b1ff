/* One row times a large matrix, which takes as long as reading the matrix. After a ReLU many terms are zero,
 * and their rows of the matrix are not read. A task sums one split of K. */

#define TOGETHER 8

ENTRY {
    float *sums = partial + (int64_t)task * columns;
    for (int column = 0; column < columns; column += LANES) store_some(sums + column, splat(0), columns - column);
    for (int k = share(all_k, tasks, task), end = share(all_k, tasks, task + 1); k < end;) {
        const float *rows[TOGETHER];
        float factors[TOGETHER];
        int found = 0;
        for (; k < end && found < TOGETHER; k++) {
            factors[found] = left[left_offset + k * left_stride];
            rows[found] = right + right_offset + (int64_t)k * columns;
            found += factors[found] != 0;
        }
        if (!found) break;
        for (; found < TOGETHER; found++) factors[found] = 0, rows[found] = rows[0];
        for (int column = 0; column < columns; column += LANES) {
            Vector sum = load_some(sums + column, columns - column);
            UNROLL for (int row = 0; row < TOGETHER; row++) sum += factors[row] * load_some(rows[row] + column, columns - column);
            store_some(sums + column, sum, columns - column);
        }
    }
}
