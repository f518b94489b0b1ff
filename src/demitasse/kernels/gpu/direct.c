/* Direct convolution, for few channels, few filters or few pixels.

   A lane computes FILTERS outputs for PIXELS neighbours in a row. Its SHARES threads split the sum over
   channels and rows of taps, which fills a device where a tiled product has too few tiles. A thread slides
   along the SLIDE taps of a row, so each image value is loaded once for all of them.

   In `patches` a window stands for PIXELS windows, and a tap for SLIDE taps. */

#define SHARES MIN(PLANNED_SHARES, THREADS)
#define SPAN ((PIXELS - 1) * STRIDE + (SLIDE - 1) * DILATION + 1)
#define RESULTS (PIXELS * FILTERS)
#define TEAM MIN(SHARES, RESULTS)

ENTRY {
#if SHARES > 1
    SHARED float meeting[RESULTS][THREADS + 1];
#endif
#if SHARES < PLANNED_SHARES /* a lane then has only one of its pieces, and the last blocks have none */
    if (BLOCK_INDEX >= lanes) return;
#endif
    Patches patches = PATCHES;
    Divisor filter_blocks = FILTER_BLOCKS, groups = GROUPS;
    Axis across = patches.axes[RANK - 1];
    int share = (unsigned)THREAD_INDEX % SHARES;
    int lane = BLOCK_INDEX * (THREADS / SHARES) + (unsigned)THREAD_INDEX / SHARES;
    int row = MIN(lane, lanes - 1);
    int filter = take_digit(&row, filter_blocks) * FILTERS, group = take_digit(&row, groups);
    Place window = window_place(patches, row);
    window.offset += group * patches.channels.size;
    int x = take_digit(&row, across.outputs) * PIXELS;

    float sums[PIXELS][FILTERS];
    UNROLL for (int p = 0; p < PIXELS; p++)
        UNROLL for (int f = 0; f < FILTERS; f++) sums[p][f] = 0.0f;

    for (int k = share * CHANNELS; k < all_k; k += SHARES * CHANNELS) {
        Place tap = tap_place(patches, k);
        float values[SPAN][CHANNELS];
        UNROLL for (int i = 0; i < SPAN; i++) {
            int offset = window.offset + tap.offset + i * across.pitch;
            load_vector_or_zeros(values[i], images, offset, CHANNELS, is_inside(patches, window, tap));
            tap.at[RANK - 1]++;
        }
        int first = k + quotient(k, patches.channels) * (SLIDE - 1) * patches.channels.size;
        UNROLL for (int s = 0; s < SLIDE; s++) {
            int offset = weights_offset + group * group_stride, own = first + s * patches.channels.size;
#if FILTERS_ARE_VECTORS
            float factors[CHANNELS][FILTERS];
            UNROLL for (int c = 0; c < CHANNELS; c++)
                load_vector(factors[c], weights + (offset + (own + c) * k_stride + filter), FILTERS);
#define FACTOR(f, c) factors[c][f]
#else
            float factors[FILTERS][CHANNELS];
            UNROLL for (int f = 0; f < FILTERS; f++)
                load_vector(factors[f], weights + (offset + MIN(filter + f, filters - 1) * filter_stride + own), CHANNELS);
#define FACTOR(f, c) factors[f][c]
#endif
            UNROLL for (int c = 0; c < CHANNELS; c++)
                UNROLL for (int p = 0; p < PIXELS; p++)
                    UNROLL for (int f = 0; f < FILTERS; f++)
                        sums[p][f] += values[p * STRIDE + s * DILATION][c] * FACTOR(f, c);
        }
    }

    int pixels = lane < lanes ? row_length - x : 0, column = group * filters + filter;
    row = row * row_length + x;
    float operands[OPERANDS][WIDTH];
#if SHARES == 1
    UNROLL for (int p = 0; p < PIXELS; p++)
        UNROLL for (int f = 0; f < FILTERS; f += WIDTH)
            if (p < pixels && filter + f < filters) {
                FETCH(operands, row + p, column + f);
                FINISH(&sums[p][f], operands, row + p, column + f);
            }
#else
    /* In a team of threads, each adds up some results over the team. The first team then adds up the teams. */
    UNROLL for (int i = 0; i < RESULTS; i++) meeting[i][THREAD_INDEX] = sums[i / FILTERS][i % FILTERS];
    BARRIER();
    int member = share % TEAM, leader = THREAD_INDEX - member;
    UNROLL for (int turn = 0; turn < RESULTS / TEAM; turn++) {
        int result = member + turn * TEAM, p = result / FILTERS, f = result % FILTERS;
        float total = 0.0f;
        UNROLL for (int i = 0; i < TEAM; i++) total += meeting[result][leader + i];
#if SHARES > RESULTS
        meeting[result][leader] = total;
        BARRIER();
        UNROLL for (int i = TEAM; i < SHARES; i += TEAM)
            if (share < TEAM) total += meeting[result][leader + i];
#endif
        if (share < TEAM && p < pixels && filter + f < filters) {
            FETCH(operands, row + p, column + f);
            FINISH(&total, operands, row + p, column + f);
        }
    }
#endif
}
