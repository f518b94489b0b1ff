/* The matrix product of the two operands of operand.h, in float.

   Each thread of a block computes THREAD_ROWS x 4 or 8 results in registers. While the block works on one tile
   of K in shared memory, the next is on its way from global memory to the other half of it. */

/* The threads share a tile in fours. This is where one of a thread's fours starts. */
FUNCTION void locate(int *mn, int *k, Operand operand, int tile_mn, int number) {
    unsigned thread = THREAD_INDEX, fours = (operand.along_k ? TILE_K : tile_mn) / 4;
    int near = thread % fours * 4, far = thread / fours + number * (THREADS / fours);
    *mn = operand.along_k ? far : near;
    *k = operand.along_k ? near : far;
}

OF_ANY_TYPE FUNCTION void fetch(float *four, GLOBAL const Stored *values, Operand operand, int tile_mn, int number,
                                int first_mn, int first_k, int end) {
    int mn, k;
    locate(&mn, &k, operand, tile_mn, number);
    UNROLL for (int i = 0; i < 4; i++) {
        int own_mn = first_mn + mn + (operand.along_k ? 0 : i);
        int own_k = first_k + k + (operand.along_k ? i : 0), offset;
        int wanted = find_vector(&offset, operand, own_mn, own_k) & (own_k < end);
        if (i < 4 / operand.width) load_vector_or_zeros(four + i, values, offset, operand.width, wanted);
    }
}

/* In shared memory MN is the inner axis. A gap after every fourth k spreads the stores of an
   operand that is being transposed over all 32 banks. */
#define K_START(k, tile_mn) ((k) * (tile_mn) + (k) / 4 * (128 / TILE_K))

FUNCTION void stash(LOCAL float *tile, const float *four, Operand operand, int tile_mn, int number) {
    int mn, k;
    locate(&mn, &k, operand, tile_mn, number);
    tile += K_START(k, tile_mn) + mn;
    if (operand.along_k) {
        UNROLL for (int i = 0; i < 4; i++) tile[i * tile_mn] = four[i];
    } else {
        *(LOCAL float4 *)tile = pack(four);
    }
}

#define LEFT_FOURS (TILE_ROWS * TILE_K / 4 / THREADS)
#define RIGHT_FOURS (TILE_COLUMNS * TILE_K / 4 / THREADS)
#define LEFT_SIZE K_START(TILE_K, TILE_ROWS)
#define STAGE_SIZE (LEFT_SIZE + K_START(TILE_K, TILE_COLUMNS))

#define FETCH_STAGE(first_k)                                                           \
    UNROLL for (int n = 0; n < LEFT_FOURS; n++)                                        \
        fetch(left_held[n], left_values, left, TILE_ROWS, n, first_row, first_k, end); \
    UNROLL for (int n = 0; n < RIGHT_FOURS; n++)                                       \
        fetch(right_held[n], right_values, right, TILE_COLUMNS, n, first_column, first_k, end)

#define STASH_STAGE(stage)                                                        \
    UNROLL for (int n = 0; n < LEFT_FOURS; n++)                                   \
        stash((LOCAL float *)stages + (stage), left_held[n], left, TILE_ROWS, n); \
    UNROLL for (int n = 0; n < RIGHT_FOURS; n++)                                  \
        stash((LOCAL float *)stages + (stage) + LEFT_SIZE, right_held[n], right, TILE_COLUMNS, n)

/* A thread's rows and columns come in fours, this far apart, so that neighbours read neighbouring fours. */
#define ROW_GAP (TILE_ROWS / THREAD_ROWS * 4)
#define COLUMN_GAP (TILE_COLUMNS / THREAD_COLUMNS * 4)

ENTRY {
    SHARED float4 stages[2 * STAGE_SIZE / 4];
    FIND_TILE;

    /* Four threads in a row form a square: each pair of them reads the same 16 bytes of one operand. */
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
    for (int next = start + TILE_K; next < end + TILE_K; next += TILE_K) {
        FETCH_STAGE(next);
        LOCAL const float *lefts = (LOCAL const float *)stages + stage + own_row;
        LOCAL const float *rights = (LOCAL const float *)stages + stage + LEFT_SIZE + own_column;
        UNROLL for (int k = 0; k < TILE_K; k++) {
            float a[THREAD_ROWS], b[THREAD_COLUMNS];
            UNROLL for (int i = 0; i < THREAD_ROWS; i += 4)
                unpack(a + i, *(LOCAL const float4 *)(lefts + K_START(k, TILE_ROWS) + i / 4 * ROW_GAP));
            UNROLL for (int j = 0; j < THREAD_COLUMNS; j += 4)
                unpack(b + j, *(LOCAL const float4 *)(rights + K_START(k, TILE_COLUMNS) + j / 4 * COLUMN_GAP));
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
            if (split_k.size > 1) {
                int offset = (split * all_rows + row) * all_columns + column + column_shift;
                UNROLL for (int r = 0; r < ROWS_AT_ONCE; r++)
                    if (r < count) store_vector(partial + (offset + r * all_columns), &sums[i + r][j], WIDTH);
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
