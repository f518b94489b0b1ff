/* Weighted sums along the middle axis of (outer, size, inner). `starts` has where each outer index begins.
 *
 * With ACROSS, vectors lie along the inner axis, and the result is (outer * size, inner). Otherwise there is no
 * inner axis, the result is (outer, size), and each lane has its own taps. A task takes a range of rows.
 */

ENTRY {
    for (int row = share(rows, tasks, task), end = share(rows, tasks, task + 1); row < end; row++) {
        const float *line = x + x_offset + starts[ACROSS ? row / size : row];
        for (int column = 0; column < columns; column += LANES) {
            int count = columns - column;
            Vector sum = splat(0);
#if ACROSS
            for (int tap = row % size * taps, last = tap + taps; tap < last; tap++)
                if (weights[tap] != 0) sum += weights[tap] * load_some(line + (int64_t)places[tap] * stride + column, count);
#else
            for (int tap = 0; tap < taps; tap++) {
                Vector weight = LOAD_SPREAD(weights + column * taps + tap, taps, count), value = {0};
#define TAKE value[lane] = line[(int64_t)places[(column + lane) * taps + tap] * stride]
                if (count >= LANES) UNROLL EACH_LANE TAKE;
                else SOME_LANES TAKE;
                sum += choose(weight != 0, weight * value, splat(0));
            }
#endif
            FINISH(sum, count, row, column);
        }
    }
}
