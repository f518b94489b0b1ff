/* The matrix product of the two factors of factor.h, in float.

   Each thread of a block computes THREAD_ROWS x 4 or 8 results in registers. While the block works on DEPTH
   terms in shared memory, the next DEPTH are on their way from global memory to the other half of it. */

/* The threads share a tile in fours. This is where one of a thread's fours starts. */
FUNCTION void locate(int *line, int *term, Factor factor, int lines, int number) {
    unsigned thread = THREAD_INDEX, fours = (factor.along_terms ? DEPTH : lines) / 4;
    int near = thread % fours * 4, far = thread / fours + number * (THREADS / fours);
    *line = factor.along_terms ? far : near;
    *term = factor.along_terms ? near : far;
}

OF_ANY_TYPE FUNCTION void fetch(float *four, GLOBAL const Stored *values, Factor factor, int lines, int number,
                                int first_line, int first_term, int end) {
    int line, term;
    locate(&line, &term, factor, lines, number);
    UNROLL for (int i = 0; i < 4; i++) {
        int own_line = first_line + line + (factor.along_terms ? 0 : i);
        int own_term = first_term + term + (factor.along_terms ? i : 0), offset;
        int wanted = find_run(&offset, factor, own_line, own_term) & (own_term < end);
        if (i < 4 / factor.width) load_run_or_zeros(four + i, values, offset, factor.width, wanted);
    }
}

/* In shared memory a term's lines lie side by side. A gap after every fourth term spreads the stores of a
   factor that is being transposed over all 32 banks. */
#define TERM_START(term, lines) ((term) * (lines) + (term) / 4 * (128 / DEPTH))

FUNCTION void stash(LOCAL float *tile, const float *four, Factor factor, int lines, int number) {
    int line, term;
    locate(&line, &term, factor, lines, number);
    tile += TERM_START(term, lines) + line;
    if (factor.along_terms) {
        UNROLL for (int i = 0; i < 4; i++) tile[i * lines] = four[i];
    } else {
        *(LOCAL float4 *)tile = pack(four);
    }
}

#define LEFT_FOURS (TILE_ROWS * DEPTH / 4 / THREADS)
#define RIGHT_FOURS (TILE_COLUMNS * DEPTH / 4 / THREADS)
#define LEFT_SIZE TERM_START(DEPTH, TILE_ROWS)
#define STAGE_SIZE (LEFT_SIZE + TERM_START(DEPTH, TILE_COLUMNS))

#define FETCH_STAGE(first_term)                                                                        \
    UNROLL for (int n = 0; n < LEFT_FOURS; n++)                                                        \
        fetch(left_held[n], left_values, left, TILE_ROWS, n, first_row, first_term, end);              \
    UNROLL for (int n = 0; n < RIGHT_FOURS; n++)                                                       \
        fetch(right_held[n], right_values, right, TILE_COLUMNS, n, first_column, first_term, end)

#define STASH_STAGE(stage)                                                                             \
    UNROLL for (int n = 0; n < LEFT_FOURS; n++)                                                        \
        stash((LOCAL float *)stages + (stage), left_held[n], left, TILE_ROWS, n);                      \
    UNROLL for (int n = 0; n < RIGHT_FOURS; n++)                                                       \
        stash((LOCAL float *)stages + (stage) + LEFT_SIZE, right_held[n], right, TILE_COLUMNS, n)

/* A thread's rows and columns come in fours, this far apart, so that neighbours read neighbouring fours. */
#define ROW_GAP (TILE_ROWS / THREAD_ROWS * 4)
#define COLUMN_GAP (TILE_COLUMNS / THREAD_COLUMNS * 4)

ENTRY {
    SHARED float4 stages[2 * STAGE_SIZE / 4];
    FIND_TILE;

    /* Four threads in a row form a square: each pair of them reads the same 16 bytes of one factor. */
    unsigned thread = THREAD_INDEX;
    int own_row = 4 * (thread / 2 % 2 + thread / (COLUMN_GAP / 2) * 2);
    int own_column = 4 * (thread % 2 + thread / 4 % (COLUMN_GAP / 8) * 2);

    float sums[THREAD_ROWS][THREAD_COLUMNS], left_held[LEFT_FOURS][4], right_held[RIGHT_FOURS][4];
    UNROLL for (int i = 0; i < THREAD_ROWS; i++)
        UNROLL for (int j = 0; j < THREAD_COLUMNS; j++) sums[i][j] = 0.0f;

    FETCH_STAGE(start);
    STASH_STAGE(0);
    BARRIER();
    int stage = 0;
    for (int next = start + DEPTH; next < end + DEPTH; next += DEPTH) {
        FETCH_STAGE(next);
        LOCAL const float *lefts = (LOCAL const float *)stages + stage + own_row;
        LOCAL const float *rights = (LOCAL const float *)stages + stage + LEFT_SIZE + own_column;
        UNROLL for (int term = 0; term < DEPTH; term++) {
            float a[THREAD_ROWS], b[THREAD_COLUMNS];
            UNROLL for (int i = 0; i < THREAD_ROWS; i += 4)
                unpack(a + i, *(LOCAL const float4 *)(lefts + TERM_START(term, TILE_ROWS) + i / 4 * ROW_GAP));
            UNROLL for (int j = 0; j < THREAD_COLUMNS; j += 4)
                unpack(b + j, *(LOCAL const float4 *)(rights + TERM_START(term, TILE_COLUMNS) + j / 4 * COLUMN_GAP));
            UNROLL for (int i = 0; i < THREAD_ROWS; i++)
                UNROLL for (int j = 0; j < THREAD_COLUMNS; j++) sums[i][j] += a[i] * b[j];
        }
        stage = STAGE_SIZE - stage;
        STASH_STAGE(stage);
        BARRIER();
    }

    /* The batches lie below or beside each other in the result. */
    int row_shift = batch * batch_rows, column_shift = batch * batch_columns;
    UNROLL for (int j = 0; j < THREAD_COLUMNS; j += WIDTH) {
        int column = first_column + own_column + j / 4 * COLUMN_GAP + j % 4;
        UNROLL for (int i = 0; i < THREAD_ROWS; i += ROWS_AT_ONCE) {
            int row = first_row + own_row + i / 4 * ROW_GAP + i % 4;
            int count = column < columns ? rows - row : 0;
            row += row_shift;
            if (parts.size > 1) {
                int offset = (part * all_rows + row) * all_columns + column + column_shift;
                UNROLL for (int r = 0; r < ROWS_AT_ONCE; r++)
                    if (r < count) store_run(partial + (offset + r * all_columns), &sums[i + r][j], WIDTH);
            } else {
                float operands[ROWS_AT_ONCE][OPERANDS][WIDTH];
                UNROLL for (int r = 0; r < ROWS_AT_ONCE; r++)
                    if (r < count) FETCH(operands[r], row + r, column + column_shift);
                UNROLL for (int r = 0; r < ROWS_AT_ONCE; r++)
                    if (r < count) FINISH(&sums[i + r][j], operands[r], row + r, column + column_shift);
            }
        }
    }
}
