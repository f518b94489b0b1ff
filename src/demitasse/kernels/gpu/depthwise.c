/* Depthwise convolution in its three directions. A thread slides down a strip of COLUMNS results, with all TAPS x TAPS
   weights of its channels in registers, so it loads each value of the source once.

   Along either axis, result r meets source s at the tap s * UP + PAD - r * DOWN. The stride is DOWN, or for the data
   gradient UP. A turn takes DOWN rows of the source and completes UP rows of results, and what those rows add to the
   results of the next LEAD turns stays pending. For the weight gradient, the pending rows are the results' gradients,
   and the weights are the sums. The loads run AHEAD by some turns.

   The gradient of max pooling IS_ROUTED: it has no weights, and the source's second value names the one tap it meets. */

#define PENDING ((LEAD + 1) * UP)
#define WINDOW (TAPS * TAPS)
#define CLAMP(value, least, end) MAX(MIN(value, (end) - 1), least)

#define FETCH_TURN(slot, any_turn) do {                                                                   \
    int turn_ = MIN(any_turn, end_turn - 1);                                                              \
    UNROLL for (int j = 0; j < DOWN; j++) {                                                               \
        int row = image * source_height + CLAMP(turn_ * DOWN + FIRST_ROW + j, 0, source_height);          \
        UNROLL for (int s = 0; s < SPAN; s++)                                                             \
            SOURCE_FETCH(sources[slot][j][s], row * source_width + CLAMP(source_x + s, 0, source_width), seat.column); \
    }                                                                                                     \
    UNROLL for (int u = 0; u < UP; u++) {                                                                 \
        int row = image * height + CLAMP((turn_ + OF_WEIGHTS * LEAD) * UP + u, top, bottom);              \
        UNROLL for (int i = 0; i < COLUMNS; i++)                                                          \
            RESULT_FETCH(operands[slot][u][i], row * width + MIN(x + i, width - 1), seat.column);         \
    }                                                                                                     \
} while (0)

ENTRY {
    TAKE_SEAT;
    SOURCE_HOLD(seat.column);
    RESULT_HOLD(seat.column);
    float window[WIDTH * WINDOW];
#if OF_WEIGHTS
    SHARED float meeting[TAPS * WIDTH][THREADS + 1];
    UNROLL for (int i = 0; i < WIDTH * WINDOW; i++) window[i] = 0.0f;
#elif !IS_ROUTED
    UNROLL for (int i = 0; i < WINDOW; i++) load_vector(window + i * WIDTH, weights + (seat.column * WINDOW + i * WIDTH), WIDTH);
#endif
#if SUMS
    SHARED float meeting[MEETING_FLOATS];
    Sums sums;
    clear_sums(&sums);
#endif

    EACH_SHARE(own) {
        Divisor across = ACROSS, down = DOWNWARD;
        int image = seat.part * planned_shares + own;
        if (image >= strips) break;
        int x = take_digit(&image, across) * COLUMNS, first_turn = take_digit(&image, down) * turns;
        int top = first_turn * UP, bottom = MIN(top + turns * UP, height), end_turn = divide_up(bottom, UP);
        int source_x = x / UP * DOWN + FIRST_COLUMN;

        SourceOperands sources[AHEAD][DOWN][SPAN];
        ResultOperands operands[AHEAD][UP][COLUMNS];
        float pending[PENDING][COLUMNS][WIDTH];
        UNROLL for (int p = 0; p < PENDING; p++)
            UNROLL for (int i = 0; i < COLUMNS; i++) fill_vector(pending[p][i], 0.0f, WIDTH);
        UNROLL for (int slot = 0; slot < AHEAD; slot++) FETCH_TURN(slot, first_turn - LEAD + slot);

        NOT_UNROLLED for (int next = first_turn - LEAD; next < end_turn; next += AHEAD) {
            UNROLL for (int slot = 0; slot < AHEAD; slot++) {
                int turn = next + slot;
#if OF_WEIGHTS
                UNROLL for (int i = 0; i < COLUMNS; i++) {
                    float values[1][WIDTH];
                    RESULT_COMPUTE(values, 0, operands[slot][0][i]);
                    int is_own = (turn + LEAD < bottom) & (x + i < width);
                    EACH_CHANNEL pending[LEAD][i][c] = is_own ? values[0][c] : 0.0f;
                }
#endif
                UNROLL for (int j = 0; j < DOWN; j++)
                    UNROLL for (int s = 0; s < SPAN; s++) {
                        float values[SOURCE_VALUES][WIDTH];
                        SOURCE_COMPUTE(values, 0, sources[slot][j][s]);
                        int inside = ((unsigned)(turn * DOWN + FIRST_ROW + j) < (unsigned)source_height)
                                   & ((unsigned)(source_x + s) < (unsigned)source_width);
                        EACH_CHANNEL values[0][c] = inside ? values[0][c] : 0.0f;
                        UNROLL for (int p = 0; p < PENDING; p++)
                            UNROLL for (int i = 0; i < COLUMNS; i++) {
                                int tap_y = (FIRST_ROW + j) * UP + PAD - p * DOWN, tap_x = (FIRST_COLUMN + s) * UP + PAD - i * DOWN;
                                if (tap_y < 0 || tap_y >= TAPS || tap_x < 0 || tap_x >= TAPS) continue;
                                int tap = IS_MIRRORED ? WINDOW - 1 - tap_y * TAPS - tap_x : tap_y * TAPS + tap_x;
                                EACH_CHANNEL {
                                    if (OF_WEIGHTS) window[c * WINDOW + tap] += values[0][c] * pending[p][i][c];
                                    else if (IS_ROUTED) pending[p][i][c] += values[SOURCE_VALUES - 1][c] == (float)tap ? values[0][c] : 0.0f;
                                    else pending[p][i][c] += values[0][c] * window[c * WINDOW + tap];
                                }
                            }
                    }
#if !OF_WEIGHTS
                UNROLL for (int u = 0; u < UP; u++)
                    UNROLL for (int i = 0; i < COLUMNS; i++) {
                        int y = turn * UP + u;
                        float values[RESULT_VALUES][WIDTH];
                        RESULT_COMPUTE(values, pending[u][i], operands[slot][u][i]);
                        if ((y >= top) & (y < bottom) & (x + i < width)) {
                            RESULT_STORE(values, (image * height + y) * width + x + i, seat.column);
#if SUMS
                            add_terms(&sums, values[RESULT_VALUES - 2], values[RESULT_VALUES - 1]);
#endif
                        }
                    }
#endif
                FETCH_TURN(slot, turn + AHEAD);
                UNROLL for (int p = 0; p < PENDING; p++)
                    UNROLL for (int i = 0; i < COLUMNS; i++)
                        EACH_CHANNEL pending[p][i][c] = p + UP < PENDING ? pending[(p + UP) % PENDING][i][c] : 0.0f;
            }
        }
    }

#if SUMS
    store_part(partial, vectors * WIDTH, &sums, seat, meeting);
#elif OF_WEIGHTS
    UNROLL for (int round = 0; round < TAPS; round++) {
        if (round) BARRIER();
        UNROLL for (int i = 0; i < TAPS * WIDTH; i++) meeting[i][THREAD_INDEX] = window[round * TAPS * WIDTH + i];
        BARRIER();
        for (int n = THREAD_INDEX; n < (seat.end_vector - seat.first_vector) * TAPS * WIDTH; n += THREADS) {
            int lane = n / (TAPS * WIDTH), i = n % (TAPS * WIDTH);
            float total = 0.0f;
            for (int share = 0; share < seat.shares; share++) total += meeting[i][share * seat.lanes + lane];
            partial[(seat.part * vectors + seat.first_vector + lane) * WIDTH * WINDOW + round * TAPS * WIDTH + i] = total;
        }
    }
#endif
}
