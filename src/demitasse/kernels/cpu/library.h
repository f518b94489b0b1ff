/* The inner loops that all products share. They are compiled once, in every size, so that the size of a
 * tile is chosen at run time and a new shape compiles nothing. */

#define WIDEST 4   /* vectors in a row of a tile */
#define TALLEST 10 /* rows of a tile */
#define FETCHED_LINES(columns) ((columns) > LINE ? 2 : 1) /* for each term. One too many costs a Zen 3 over 1% */

/* sums[row][column] = the sum over i < k of left[rows[row] + k_offsets[i]] * right[i][column]. */
typedef struct {
    const float *left;
    const int *rows, *k_offsets;
    int k;     /* at least one */
    int adds;  /* whether to add to what `sums` holds */
    const float *right; /* this and `sums` are packed: their rows are as wide as the tile */
    float *sums;
    const char *ahead; /* memory to fetch on the way: for each term, one or two addresses `ahead_gap` bytes apart */
    int64_t ahead_gap, ahead_step;
    const int *right_offsets; /* for a sum that `skips` some rows of `right`: where the others are */
} Tile;

/* One of Winograd's transforms, along the points of each of some lines. */
typedef struct {
    float *start;
    int64_t point_stride, line_stride;
} Points;
typedef void Transform(const Points *from, const Points *to, int lines, int vectors, int outputs);

typedef struct {
    int tallest[WIDEST + 1]; /* for each width */
    void (*multiply[WIDEST + 1][TALLEST + 1])(const Tile *);
    Transform *into_points[5], *out_of_points[5]; /* by half the number of points */
} Library;

FUNCTION void sum_products(const Tile *tile, Vector sums[][WIDEST], const int width, const int height, const int fetches,
                           const int skips) {
    const int *right_offset = tile->right_offsets;
    const float *left[TALLEST], *right = tile->right;
    const char *ahead = tile->ahead;
    const int64_t ahead_gap = tile->ahead_gap, ahead_step = tile->ahead_step;
    Vector factors[WIDEST];
    UNROLL for (int row = 0; row < height; row++) {
        left[row] = tile->left + tile->rows[row];
        __asm__("" : "+r"(left[row])); /* or the compiler does this addition again for each term */
        UNROLL for (int column = 0; column < width; column++) sums[row][column] = splat(0);
    }
    const int *k_offset = tile->k_offsets, *end = k_offset + tile->k;
#if !IS_NEON /* where the copies for the terms left over would spill */
    _Pragma("GCC unroll 4")
#endif
    do {
        int64_t at = *k_offset;
        if (skips) right = tile->right + *right_offset++;
        UNROLL for (int column = 0; column < width; column++) factors[column] = load(right + column * LANES);
        if (fetches) prefetch(ahead);
        if (fetches && FETCHED_LINES(width * LANES) > 1) prefetch(ahead + ahead_gap);
#if IS_NEON
        float next = left[0][at];
#endif
        UNROLL for (int row = 0; row < height; row++) {
#ifdef IN_PAIRS /* of bfloat16: see bfloat.py */
            Integers pair = *(const int *)(left[row] + at) - (Integers){0};
            UNROLL for (int column = 0; column < width; column++) {
                Vector sum = sums[row][column];
                __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(pair), "v"(factors[column]));
                sums[row][column] = sum;
            }
#elif IS_NEON
            /* NEON multiplies by one lane of a register. Two hold values: this row's and, so that a core which runs
             * in order need not wait, the next row's. With the sums of 9 by 3 and their factors, that makes 32. */
            float value = next;
            if (row + 1 < height) next = left[row + 1][at];
            UNROLL for (int column = 0; column < width; column++) sums[row][column] += value * factors[column];
            UNROLL for (int column = 0; column < width; column++) IN_TURN(sums[row][column]);
#else
            Vector value = splat(left[row][at]);
            UNROLL for (int column = 0; column < width; column++) sums[row][column] += value * factors[column];
#endif
        }
        right += width * LANES;
        ahead += ahead_step;
    } while (++k_offset != end);
}

/* Let `calls` calls fetch `floats` floats between them, and return what to add to `ahead` after each. */
FUNCTION int64_t fetch_during(Tile *tile, int calls, const float *next, int64_t floats) {
    tile->ahead = (const char *)next;
    tile->ahead_gap = MIN((2 * floats + calls * tile->k - 1) / (calls * tile->k), 128);
    tile->ahead_step = 2 * tile->ahead_gap;
    return tile->ahead_step * tile->k;
}
