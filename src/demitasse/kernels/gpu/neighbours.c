/* Sums over neighbouring channels. A thread computes one run of four from the runs around it. */

#define RUNS_BEFORE ((BEFORE + 3) / 4)
#define ALL_RUNS (RUNS_BEFORE + 1 + (AFTER + 3) / 4)

ENTRY {
    Divisor runs = RUNS;
    int row = BLOCK_INDEX * THREADS + THREAD_INDEX, run = take_digit(&row, runs);
    if (row >= rows) return;
    float operands[OPERANDS][WIDTH], values[4 * ALL_RUNS], sums[4];
    FETCH(operands, row, 4 * run);
    UNROLL for (int i = 0; i < ALL_RUNS; i++) {
        int other = run + i - RUNS_BEFORE;
        load_run_or_zeros(values + 4 * i, source, 4 * (row * runs.size + other), 4, (unsigned)other < (unsigned)runs.size);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        sums[i] = 0.0f;
        UNROLL for (int n = -BEFORE; n <= AFTER; n++) {
            float value = values[4 * RUNS_BEFORE + i + n];
            sums[i] += OF_SQUARES ? value * value : value;
        }
    }
    FINISH(sums, operands, row, 4 * run);
}
