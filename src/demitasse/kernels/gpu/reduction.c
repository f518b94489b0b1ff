/* Sums and maxima. The result is a matrix, of which a lane computes one vector over one part of the terms.

   Each lane has several threads (shares), which take turns at the terms and meet in shared memory. Whichever
   of the two is contiguous in memory changes fastest among a block's threads.

   With two SUMS, the first values are also summed by themselves, and the second sums follow as further rows.
   A third of the SOURCES is a centre for each result, which is taken from the second values.
   With RANK, this is the weight gradient of a depthwise convolution: rows are taps, and columns channels. */

typedef struct {
    int offset, row_stride, column_stride, outer_stride, inner_stride;
} Source;

#define IN_FLIGHT 4
#define EACH_TOTAL UNROLL for (int s = 0; s < SUMS; s++) UNROLL for (int i = 0; i < WIDTH; i++)

#if IS_MAXIMUM
#define NOTHING (-POSITIVE_INFINITY)
#define JOIN(total, value) MAX(total, value)
#else
#define NOTHING 0.0f
#define JOIN(total, value) ((total) + (value))
#endif

FUNCTION int locate(Source source, int row, int column, int term, Divisor inner_terms) {
    int inner = take_digit(&term, inner_terms);
    int start = source.offset + row * source.row_stride + column * source.column_stride;
    return start + term * source.outer_stride + inner * source.inner_stride;
}

ENTRY {
    SHARED float meeting[SUMS][WIDTH][THREADS];
    Divisor vectors = VECTORS, part_blocks = PART_BLOCKS, inner_terms = INNER_TERMS;
    Source first = FIRST;
#if PIECES > 1 /* the pieces share the lanes out. Past one lane for each, a lane has fewer shares */
    if (PIECE >= planned_lanes) return;
    int lanes = MAX(planned_lanes / PIECES, 1), shares = THREADS / lanes;
    int share_shift = MAX(planned_share_shift - HALVINGS, 0);
#else
    int lanes = planned_lanes, shares = planned_shares, share_shift = planned_share_shift;
#endif
    int lane = (THREAD_INDEX >> lane_shift) & (lanes - 1), share = (THREAD_INDEX >> share_shift) & (shares - 1);
    int part = PLANNED_BLOCK;
    int row = take_digit(&part, part_blocks) * planned_lanes + PIECE * lanes + lane;
    int column = take_digit(&row, vectors) * WIDTH;
    int start = part * part_terms, end = row < rows ? MIN(start + part_terms, terms) : 0;

    float centres[WIDTH];
    fill_vector(centres, 0.0f, WIDTH);
#if SOURCES > 2
    Source centre = CENTRE;
    load_vector_or_zeros(centres, centre_values, locate(centre, row, column, 0, inner_terms), WIDTH, row < rows);
#endif

    float totals[SUMS][WIDTH];
    EACH_TOTAL totals[s][i] = NOTHING;
    for (int next = start + share; next < end; next += IN_FLIGHT * shares) {
        float values[IN_FLIGHT][WIDTH], factors[IN_FLIGHT][WIDTH];
        UNROLL for (int n = 0; n < IN_FLIGHT; n++) {
            int term = next + n * shares, wanted = term < end;
#if RANK
            Patches patches = PATCHES;
            Place window = window_place(patches, term), tap = tap_place(patches, row);
            wanted &= is_inside(patches, window, tap);
            load_vector_or_zeros(factors[n], second_values, window.offset + tap.offset + column, WIDTH, wanted);
#elif SOURCES > 1
            Source second = SECOND;
            load_vector_or_zeros(factors[n], second_values, locate(second, row, column, term, inner_terms), WIDTH, wanted);
#else
            fill_vector(factors[n], 1.0f, WIDTH);
#endif
            fill_vector(values[n], NOTHING, WIDTH);
            if (wanted) load_vector(values[n], first_values + locate(first, row, column, term, inner_terms), WIDTH);
        }
        UNROLL for (int n = 0; n < IN_FLIGHT; n++)
            EACH_TOTAL {
                float value = IS_CENTRED ? values[n][i] - factors[n][i] : values[n][i];
                float factor = s < SUMS - 1 ? 1.0f : IS_CENTRED ? value : SOURCES > 2 ? factors[n][i] - centres[i] : factors[n][i];
                totals[s][i] = JOIN(totals[s][i], value * factor);
            }
    }

    /* Each share is written once and read once, so one barrier a round is enough. */
    for (int gap = shares / 2; gap > 0; gap /= 2) {
        EACH_TOTAL if (share >= gap && share < 2 * gap) meeting[s][i][THREAD_INDEX] = totals[s][i];
        BARRIER();
        EACH_TOTAL if (share < gap) totals[s][i] = JOIN(totals[s][i], meeting[s][i][THREAD_INDEX + (gap << share_shift)]);
    }

    if (share || row >= rows) return;
    UNROLL for (int s = 0; s < SUMS; s++) {
        if (part_terms < terms) {
            store_vector(partial + (((part * SUMS + s) * rows + row) * vectors.size * WIDTH + column), totals[s], WIDTH);
        } else {
            float operands[OPERANDS][WIDTH];
            FETCH(operands, s * rows + row, column);
            FINISH(totals[s], operands, s * rows + row, column);
        }
    }
}
