/* A product of matrices whose left operand is read through tables, and so can be the windows of images.
 *
 * The panels of all groups are cut into blocks that stay in a core's cache. A piece of work is a block and a
 * strip of 32 rows, which is first copied to scratch with zeros after each row. While the tiles work on one panel,
 * the vector units finish the last one's sums, and fetch the memory that this one's will need.
 *
 * PLACE(row) gives the leading coordinates of the result.
 */

#define APPLY(macro, ...) macro(__VA_ARGS__)

typedef unsigned short Line __attribute__((vector_size(64), aligned(2)));

/* Compilers would otherwise turn a loop of short copies into a call of memcpy. */
#ifdef __AVX512F__
#define IN_REGISTER(line) SETTLE(line)
#else
#define IN_REGISTER(line)
#endif

/* The rest of the line is zero. */
FUNCTION Line first_of_line(const Bfloat *from, int count) {
    Line line = {0};
#ifdef HAS_MASKS
    __asm__("vmovdqu16 %1, %0%{%2%}%{z%}" : "=v"(line) : "m"(*(const Line *)from), "Yk"((1u << count) - 1));
#else
    for (int index = 0; index < count; index++) line[index] = from[index].bits;
#endif
    return line;
}

ENTRY {
    int *strip = (int *)scratch + 2 * SIDE * SIDE;
    float *sums = scratch, *done = scratch + SIDE * SIDE;
    int strips = divide_up(rows, SIDE), uses_tiles = has_tiles(), whole = length / SIDE * SIDE;
    int piece = share(blocks * strips, tasks, task), end = share(blocks * strips, tasks, task + 1);
    int panel = 0, last_panel = 0, top = 0, group = 0, own_panel = 0;
    int row = 0, bottom = 0, column = 0, count = 0; /* what is left of the sums in `done` */
    for (int is_last = 0; !is_last;) {
        int is_new = panel == last_panel;
        is_last = is_new && piece == end;
        if (is_new && !is_last) {
            int block = piece / strips;
            panel = share(groups * panels, blocks, block), last_panel = share(groups * panels, blocks, block + 1);
            group = panel / panels, own_panel = panel % panels;
            top = piece++ % strips * SIDE;
        }
        const Bfloat *images = left + left_offset + (int64_t)group * group_stride;
        if (!is_last && (is_new || !own_panel)) {
            for (int64_t index = 0; index < MIN(SIDE, rows - top); index++) {
                Bfloat *to = (Bfloat *)(strip + index * pitch);
                if (!WHOLE_RUNS) ((Line *)to)[steps - 1] = (Line){0};
                for (int run = 0; run < runs; run++, to += length) {
                    const Bfloat *from = images + left_rows[top + index] + left_runs[run];
                    for (int64_t at = 0; at < whole; at += SIDE) {
                        Line line = *(const Line *)(from + at);
                        IN_REGISTER(line);
                        *(Line *)(to + at) = line;
                    }
                    if (!WHOLE_RUNS) *(Line *)(to + whole) = first_of_line(from + whole, length - whole);
                }
            }
        }
        int own_steps = is_last ? 0 : steps, quota = SIDE / (own_steps + 1) + 1, next_column = group * columns + own_panel * SIDE;
        const int *weights = packed + (int64_t)panel * steps * 2 * TILE;
        if (uses_tiles) CLEAR_SUMS();
        for (int64_t step = 0; step <= own_steps; step++) {
            if (!uses_tiles) {
                if (step < own_steps) step_in_vectors(strip + step * 16, pitch, weights + step * 2 * TILE, sums, step > 0);
            } else if (step < own_steps) MULTIPLY_STEP(strip + step * 16, pitch, weights + step * 2 * TILE);
            else MOVE_SUMS(TILE_STORE, sums);
            for (int stop = MIN(row + quota, bottom); row < stop; row++) {
                APPLY(FETCH, PLACE(top + (row & 31)), next_column);
                const float *from = done + (row & 31) * SIDE;
                UNROLL for (int half = 0; half < SIDE; half += 16)
                    if (WHOLE || count > half) APPLY(FINISH, load(from + half), (WHOLE ? LANES : count - half), PLACE(row), column + half);
            }
        }
        float *spare = done;
        done = sums, sums = spare;
        row = top, bottom = MIN(top + SIDE, rows);
        column = next_column, count = columns - own_panel * SIDE;
        panel++;
        if (++own_panel == panels) own_panel = 0, group++;
    }
}
