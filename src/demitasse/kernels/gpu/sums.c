/* Joins the parts of the sums of sums.h. The result has a row for each sum, or for each of the three moments. */

#define IN_FLIGHT 8
#define RESULTS (2 + ARE_MOMENTS)

ENTRY {
    SHARED float meeting[MEETING_FLOATS];
    TAKE_SEAT;
    int channels = vectors * WIDTH;
    float operands[RESULTS][OPERANDS][WIDTH];
    int finishes = seat.works && !seat.share;
    UNROLL for (int row = 0; row < RESULTS; row++)
        if (finishes) FETCH(operands[row], row, seat.column);
    Sums sums;
    clear_sums(&sums);
    for (int next = seat.works ? seat.share : parts; next < parts; next += IN_FLIGHT * seat.shares) {
        float first[IN_FLIGHT][WIDTH], second[IN_FLIGHT][WIDTH], counts[IN_FLIGHT];
        UNROLL for (int n = 0; n < IN_FLIGHT; n++) {
            int offset = 3 * MIN(next + n * seat.shares, parts - 1) * channels + seat.column;
            load_vector(first[n], partial + offset, WIDTH);
            load_vector(second[n], partial + offset + channels, WIDTH);
            counts[n] = ARE_MOMENTS ? partial[offset + 2 * channels] : 0.0f;
        }
        UNROLL for (int n = 0; n < IN_FLIGHT; n++)
            if (next + n * seat.shares < parts) join_sums(&sums, counts[n], first[n], second[n]);
    }
    join_shares(&sums, seat, meeting);
    if (!finishes) return;
#if ARE_MOMENTS
    float scales[WIDTH];
    EACH_CHANNEL sums.second[c] /= sums.count, scales[c] = 1.0f / sqrtf(sums.second[c] + eps);
    FINISH(scales, operands[2], 2, seat.column);
#endif
    FINISH(sums.first, operands[0], 0, seat.column);
    FINISH(sums.second, operands[1], 1, seat.column);
}
