/* Direct convolution, for few channels, few filters or few pixels.

   A lane computes FILTERS outputs for PIXELS neighbours in a row. Its SHARES threads split the sum over
   channels and rows of taps, which fills a device where a tiled product has too few tiles. A thread slides
   along the SLIDE taps of a row, so each image value is loaded once for all of them.

   Neighbouring threads are the shares of one lane. With LANES they are that many lanes, which then load the same
   image values, and neighbouring filters. With SPLITS, so many blocks share a sum, and each stores a part.

   In `patches` a window stands for PIXELS windows, and a tap for SLIDE taps. */

#define SHARES MIN(PLANNED_SHARES, THREADS)
#define SPAN ((PIXELS - 1) * STRIDE + (SLIDE - 1) * DILATION + 1)
#define RESULTS (PIXELS * FILTERS)
#define GAP MAX(LANES, 1) /* from the thread of one share to that of the next */
#define TEAM (LANES ? SHARES : MIN(SHARES, RESULTS))

/* A lane with a whole row knows when compiling which of its values are padding. */
#define IS_THERE(i) (!WHOLE_ROWS | ((unsigned)((i) - across.pad) < (unsigned)across.size))

ENTRY {
#if SHARES > 1
    SHARED float meeting[RESULTS][(THREADS + 31) / 32 * 32 + GAP % 32];
#endif
#if SHARES < PLANNED_SHARES /* a lane then has only one of its pieces, and the last blocks have none */
    if (BLOCK_INDEX >= lanes) return;
#endif
    Patches patches = PATCHES;
    Divisor filter_lanes = FILTER_LANES, groups = GROUPS, rows = ROWS;
    Axis across = patches.axes[RANK - 1];
    int share = (unsigned)THREAD_INDEX / GAP % SHARES, split = (unsigned)BLOCK_INDEX % SPLITS;
    int lane = (unsigned)BLOCK_INDEX / SPLITS * (THREADS / SHARES);
    lane += LANES ? (unsigned)THREAD_INDEX % GAP : (unsigned)THREAD_INDEX / SHARES;
    int rest = MIN(lane, lanes - 1);
    int filter = take_digit(&rest, filter_lanes), group = take_digit(&rest, groups), row = take_digit(&rest, rows);
    filter = (rest * filter_lanes.size + filter) * FILTERS;
    Place window = window_place(patches, row);
    window.offset += group * patches.channels.size;
    int x = take_digit(&row, across.outputs) * PIXELS;

    float sums[PIXELS][FILTERS];
    UNROLL for (int p = 0; p < PIXELS; p++)
        UNROLL for (int f = 0; f < FILTERS; f++) sums[p][f] = 0.0f;

    int start = split * k_per_split, end = MIN(start + k_per_split, all_k);
    for (int next = 0; next < k_per_split; next += SHARES * CHANNELS) {
        int k = start + next + share * CHANNELS;
        if (k >= end) break;
        Place tap = tap_place(patches, k);
#if WHOLE_ROWS
        tap.at[RANK - 1] = -window.at[RANK - 1];
        if (PADDED && !is_inside(patches, window, tap)) continue;
#endif
        float values[SPAN][CHANNELS];
        UNROLL for (int i = 0; i < SPAN; i++) {
            int wanted = (WHOLE_ROWS | !PADDED) ? IS_THERE(i) : is_inside(patches, window, tap);
            load_vector_or_zeros(values[i], images, window.offset + tap.offset + i * across.pitch, CHANNELS, wanted);
            tap.at[RANK - 1]++;
        }
        int first = k + quotient(k, patches.channels) * (SLIDE - 1) * patches.channels.size;
        UNROLL for (int s = 0; s < SLIDE; s++) {
            int offset = weights_offset + group * group_stride, own = first + s * patches.channels.size;
#if FILTERS_ARE_VECTORS
            float factors[CHANNELS][FILTERS];
            UNROLL for (int c = 0; c < CHANNELS; c++)
                UNROLL for (int f = 0; f < FILTERS; f += 4)
                    load_vector(factors[c] + f, weights + (offset + (own + c) * k_stride + MIN(filter + f, (filters - 1) & -4)), 4);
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
                        if (IS_THERE(p * STRIDE + s * DILATION)) sums[p][f] += values[p * STRIDE + s * DILATION][c] * FACTOR(f, c);
        }
    }

    int pixels = lane < lanes ? row_length - x : 0, column = group * filters + filter;
    row = row * row_length + x;
#if SPLITS > 1
#define WIDTH 1
#define STORE(results, row, column) partial[split * part_size + (row) * groups.size * filters + (column)] = *(results)
#else
    float operands[OPERANDS][WIDTH];
#define STORE(results, row, column) do { FETCH(operands, row, column); FINISH(results, operands, row, column); } while (0)
#endif
#if SHARES == 1
    UNROLL for (int p = 0; p < PIXELS; p++)
        UNROLL for (int f = 0; f < FILTERS; f += WIDTH)
            if (p < pixels && filter + f < filters) STORE(&sums[p][f], row + p, column + f);
#else
    /* In a team of threads, each adds up some results over the team. The first team then adds up the teams. */
    UNROLL for (int i = 0; i < RESULTS; i++) meeting[i][THREAD_INDEX] = sums[i / FILTERS][i % FILTERS];
    BARRIER();
    int member = share % TEAM, leader = THREAD_INDEX - member * GAP;
    UNROLL for (int turn = 0; turn * TEAM < RESULTS; turn++) {
        int result = member + turn * TEAM, p = result / FILTERS, f = result % FILTERS;
        if (RESULTS % TEAM && result >= RESULTS) break;
        float total = 0.0f;
        UNROLL for (int i = 0; i < TEAM; i++) total += meeting[result][leader + i * GAP];
#if SHARES > TEAM
        meeting[result][leader] = total;
        BARRIER();
        UNROLL for (int i = TEAM; i < SHARES; i += TEAM)
            if (share < TEAM) total += meeting[result][leader + i];
#endif
        if (share < TEAM && p < pixels && filter + f < filters) STORE(&total, row + p, column + f);
    }
#endif
}
