/* BatchNorm's two sums for each column of hopper.c's output, in the form that sums.h describes.

   A lane reads two columns of each finished chunk back. Either it takes the moments, around the first values that
   it sees, or the sums of the output and of its products with a PARTNER, from which a centre is taken. */

#if SUMS
typedef struct {
    float centre[2], first[2], second[2];
} Sums;

FUNCTION void add_rows(Sums *sums, int slot, int partner, int first_column, int seen, int count) {
    int column = threadIdx.x % 32 * 2;
    float2 centre = ARE_MOMENTS ? make_float2(0.0f, 0.0f) : load_two(COLUMN_VALUES(COLUMN_OPERANDS - 1) + first_column + column);
    UNROLL for (int row = 0; row < 16; row++) {
        float2 xs = load_two(PAIR_AT(OUTPUT, Output, slot, row, column));
        float2 ys = ARE_MOMENTS ? xs : load_two(PAIR_AT(PARTNER, Output, partner, row, column));
        UNROLL for (int i = 0; i < 2; i++) {
            float x = i ? xs.y : xs.x, y = i ? ys.y - centre.y : ys.x - centre.x;
            if (ARE_MOMENTS && row == 0 && !seen) sums->centre[i] = x;
            if (ARE_MOMENTS) x = y = x - sums->centre[i];
            if (row < count) sums->first[i] += x, sums->second[i] += x * y;
        }
    }
}

/* The warps leave their sums and counts in their slots. Moments are joined by Chan's formula. */
template <int warps>
FUNCTION void store_sums(float *parts, Divisor channels, int first_column, int columns, const Sums *all, int seen) {
#define SUMS_OF(warp) ((float *)(aligned_shared + CHUNK_AT(OUTPUT, Output, (warp) * SLOTS)))
    float *own = SUMS_OF(threadIdx.x / 32);
    __syncwarp();
    UNROLL for (int i = 0; i < TILE_COLUMNS / 32; i++) {
        int column = i / 2 * 64 + threadIdx.x % 32 * 2 + i % 2;
        float first = all[i / 2].first[i % 2], second = all[i / 2].second[i % 2], offset = __fdividef(first, MAX(seen, 1));
        own[column] = !ARE_MOMENTS ? first : seen ? all[i / 2].centre[i % 2] + offset : 0.0f;
        own[TILE_COLUMNS + column] = ARE_MOMENTS ? MAX(second - offset * first, 0.0f) : second;
    }
    if (threadIdx.x % 32 == 0) own[2 * TILE_COLUMNS] = seen;
    meet(1, 32 * warps);
    for (int column = threadIdx.x; column < MIN(TILE_COLUMNS, columns - first_column); column += 32 * warps) {
        float first = 0.0f, second = 0.0f, count = 0.0f;
        UNROLL for (int warp = 0; warp < warps; warp++) {
            float *other = SUMS_OF(warp), more = other[2 * TILE_COLUMNS];
            float share = __fdividef(more, MAX(count + more, 1.0f)), gap = other[column] - first;
            second += other[TILE_COLUMNS + column] + (ARE_MOMENTS ? gap * (count * share) * gap : 0.0f);
            first += ARE_MOMENTS ? gap * share : other[column], count += more;
        }
        int window = first_column + column, channel = take_digit(&window, channels); /* windows may lie side by side */
        float *part = parts + 3 * window * channels.size + channel;
        part[0] = first, part[channels.size] = second, part[2 * channels.size] = count;
    }
}
#endif
