/* One side of a matrix product, seen as MN (the M rows of the left one, the N columns of the right one) by K.
   It may be the Patches of some images, which makes the product a convolution. */

enum { MATRIX, MN_ARE_WINDOWS, MN_ARE_TAPS };

typedef struct {
    int kind, width, along_k; /* vectors of `width` lie along K, or else along MN */
    int last_mn;              /* those past it repeat it, which saves a test; their results are dropped */
    int offset, batch_stride, mn_stride, k_stride;
#if RANK
    Patches patches;
#endif
} Operand;

/* Where a vector starts. Returns 0 if it lies in the padding. */
FUNCTION int find_vector(int *offset, Operand operand, int mn, int k) {
    mn = MIN(mn, operand.last_mn);
    *offset = operand.offset + mn * operand.mn_stride + k * operand.k_stride;
#if RANK
    if (operand.kind != MATRIX) {
        Place window = window_place(operand.patches, operand.kind == MN_ARE_WINDOWS ? mn : k);
        Place tap = tap_place(operand.patches, operand.kind == MN_ARE_WINDOWS ? k : mn);
        *offset = operand.offset + window.offset + tap.offset;
        if (PADDED) return is_inside(operand.patches, window, tap);
    }
#endif
    return 1;
}

/* A block computes TILE_ROWS x TILE_COLUMNS results of one batch, over one split of K. */
#define FIND_TILE                                                                  \
    Operand left = LEFT, right = RIGHT;                                            \
    Divisor column_tiles = COLUMN_TILES, row_tiles = ROW_TILES, split_k = SPLIT_K; \
    int batch = PLANNED_BLOCK;                                                     \
    int first_column = take_digit(&batch, column_tiles) * TILE_COLUMNS;            \
    int first_row = (take_digit(&batch, row_tiles) * PIECES + PIECE) * TILE_ROWS;  \
    int split = take_digit(&batch, split_k);                                       \
    int start = split * k_per_split, end = MIN(start + k_per_split, all_k);        \
    left.offset += batch * left.batch_stride;                                      \
    right.offset += batch * right.batch_stride

