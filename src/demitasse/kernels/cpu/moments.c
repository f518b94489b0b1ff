/* The two sums of SumAndDot for each column of a matrix, in one pass. A task takes a range of the parts of the
 * rows, and the result has two rows for each part.
 *
 * With CENTRED they are the sums of x - centre and of its square. Otherwise they are those of x and of x * y, from
 * which HAS_CENTRE first takes the centre. */

#define ROWS 8 /* between two visits to the sums */

#define ADD_ROW(row, count) do { \
    Vector first = LOAD_FLOATS(x + x_offset + (int64_t)(row) * x_stride + column, count); \
    Vector second = CENTRED ? first : LOAD_FLOATS(y + y_offset + (int64_t)(row) * y_stride + column, count); \
    if (HAS_CENTRE) second -= middle; \
    if (CENTRED) first = second; \
    sum += first, dot += first * second; \
} while (0)

ENTRY {
    float *sums = scratch, *dots = scratch + divide_up(columns, LANES) * LANES;
    for (int part = share(parts, tasks, task), end = share(parts, tasks, task + 1); part < end; part++) {
        for (int column = 0; column < columns; column += LANES) store(sums + column, splat(0)), store(dots + column, splat(0));
        for (int top = share(rows, parts, part), bottom = share(rows, parts, part + 1); top < bottom; top += ROWS)
            for (int64_t column = 0; column < columns; column += LANES) {
                int count = columns - column;
                Vector sum = splat(0), dot = sum, middle = HAS_CENTRE ? LOAD_FLOATS(centre + centre_offset + column, count) : sum;
                /* The next rows are asked for in the order of memory, which is not the order of these loops. */
                int64_t next = column * ROWS;
                UNROLL for (int at = 0; at < ROWS * LANES; at += 64 / sizeof *x) prefetch(x + x_offset + (int64_t)(top + 2 * ROWS) * x_stride + next + at);
                if (!CENTRED) UNROLL for (int at = 0; at < ROWS * LANES; at += 64 / sizeof *y) prefetch(y + y_offset + (int64_t)(top + 2 * ROWS) * y_stride + next + at);
                if (top + ROWS <= bottom && count >= LANES) UNROLL for (int row = 0; row < ROWS; row++) ADD_ROW(top + row, LANES);
                else for (int row = top; row < MIN(top + ROWS, bottom); row++) ADD_ROW(row, count);
                store(sums + column, load(sums + column) + sum), store(dots + column, load(dots + column) + dot);
            }
        for (int which = 0; which < 2; which++)
            for (int column = 0; column < columns; column += LANES) FINISH(load((which ? dots : sums) + column), columns - column, 2 * part + which, column);
    }
}
