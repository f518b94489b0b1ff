/* Two sums for each channel, which a kernel takes beside its other work: those of x and of x * y, or the moments.

   For the moments a thread sums around its first value, so that a large mean costs no digits. Once closed, `first`
   is the mean and `second` the sum of the squared deviations. These are joined by Chan's formula.
   A part's sums are stored as three rows of channels, of which the last has the count. */

#if SUMS
typedef struct {
    float count, centre[WIDTH], first[WIDTH], second[WIDTH];
} Sums;

#define MEETING_FLOATS ((2 * WIDTH + 1) * THREADS)

FUNCTION void clear_sums(Sums *sums) {
    sums->count = 0.0f;
    EACH_CHANNEL sums->centre[c] = sums->first[c] = sums->second[c] = 0.0f;
}

FUNCTION void add_terms(Sums *sums, const float *x, const float *y) {
    EACH_CHANNEL {
        if (ARE_MOMENTS) sums->centre[c] = sums->count == 0.0f ? x[c] : sums->centre[c];
        float term = ARE_MOMENTS ? x[c] - sums->centre[c] : x[c];
        sums->first[c] += term;
        sums->second[c] += term * (ARE_MOMENTS ? term : y[c]);
    }
    sums->count += 1.0f;
}

FUNCTION void close_sums(Sums *sums) {
    float share = 1.0f / MAX(sums->count, 1.0f);
    EACH_CHANNEL if (ARE_MOMENTS) {
        float offset = sums->first[c] * share;
        sums->second[c] = MAX(sums->second[c] - offset * sums->first[c], 0.0f);
        sums->first[c] = sums->centre[c] + offset;
    }
}

FUNCTION void join_sums(Sums *sums, float count, const float *first, const float *second) {
    float share = count / MAX(sums->count + count, 1.0f);
    EACH_CHANNEL {
        float gap = first[c] - sums->first[c];
        sums->first[c] += ARE_MOMENTS ? gap * share : first[c];
        sums->second[c] += ARE_MOMENTS ? second[c] + gap * (sums->count * share) * gap : second[c];
    }
    sums->count += count;
}

/* The first share of each lane gets those of all. Each is written once and read once, so a round has one barrier. */
FUNCTION void join_shares(Sums *sums, Seat seat, LOCAL float *meeting) {
    LOCAL float *own = meeting + seat.share * seat.lanes + seat.lane;
    for (int left = seat.shares; left > 1; left = (left + 1) / 2) {
        int gap = (left + 1) / 2;
        if (seat.share >= gap && seat.share < left) {
            EACH_CHANNEL own[c * THREADS] = sums->first[c], own[(WIDTH + c) * THREADS] = sums->second[c];
            own[2 * WIDTH * THREADS] = sums->count;
        }
        BARRIER();
        if (seat.share + gap < left) {
            LOCAL float *other = own + gap * seat.lanes;
            float first[WIDTH], second[WIDTH];
            EACH_CHANNEL first[c] = other[c * THREADS], second[c] = other[(WIDTH + c) * THREADS];
            join_sums(sums, other[2 * WIDTH * THREADS], first, second);
        }
    }
}

/* For all threads of a block. */
FUNCTION void store_part(GLOBAL float *partial, int channels, Sums *sums, Seat seat, LOCAL float *meeting) {
    close_sums(sums);
    join_shares(sums, seat, meeting);
    if (seat.share || !seat.works) return;
    partial += 3 * seat.part * channels + seat.column;
    store_vector(partial, sums->first, WIDTH);
    store_vector(partial + channels, sums->second, WIDTH);
    fill_vector(sums->centre, sums->count, WIDTH);
    if (ARE_MOMENTS) store_vector(partial + 2 * channels, sums->centre, WIDTH);
}
#endif

