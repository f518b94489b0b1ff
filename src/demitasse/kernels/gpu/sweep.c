/* The sums of images for each channel, perhaps with the map that computes them.

   In a turn, a block takes ROWS pixels for each of its shares. */

ENTRY {
    TAKE_SEAT;
    RESULT_HOLD(seat.column);
    SHARED float meeting[MEETING_FLOATS];
    Sums sums;
    clear_sums(&sums);
    EACH_SHARE(own) {
        NOT_UNROLLED for (int turn = 0; turn < turns; turn++) {
            int first = (turn * parts + seat.part) * ROWS * planned_shares + own;
            if (first >= pixels) continue;
            ResultOperands operands[ROWS];
            UNROLL for (int r = 0; r < ROWS; r++) {
                int pixel = first + r * planned_shares;
                RESULT_FETCH(operands[r], pixel < pixels ? pixel : first, seat.column);
            }
            UNROLL for (int r = 0; r < ROWS; r++) {
                int pixel = first + r * planned_shares;
                float values[RESULT_VALUES][WIDTH];
                RESULT_COMPUTE(values, 0, operands[r]);
                if (pixel < pixels) {
                    RESULT_STORE(values, pixel, seat.column);
                    add_terms(&sums, values[RESULT_VALUES - 2], values[RESULT_VALUES - 1]);
                }
            }
        }
    }
    store_part(partial, vectors * WIDTH, &sums, seat, meeting);
}
