/* One side of a matrix product, seen as lines (rows of the left one, columns of the right one) of terms.
   It may be the Patches of some images, which makes the product a convolution. */

enum { MATRIX, LINES_ARE_WINDOWS, LINES_ARE_TAPS };

typedef struct {
    int kind, width, along_terms; /* runs of `width` lie along the terms, or else across the lines */
    int last_line;                /* lines past it repeat it, which saves a test; their results are dropped */
    int offset, batch_stride, line_stride, term_stride;
#if RANK
    Patches patches;
#endif
} Factor;

/* Where a run starts. Returns 0 if it lies in the padding. */
FUNCTION int find_run(int *offset, Factor factor, int line, int term) {
    line = MIN(line, factor.last_line);
    *offset = factor.offset + line * factor.line_stride + term * factor.term_stride;
#if RANK
    if (factor.kind != MATRIX) {
        Place window = window_place(factor.patches, factor.kind == LINES_ARE_WINDOWS ? line : term);
        Place tap = tap_place(factor.patches, factor.kind == LINES_ARE_WINDOWS ? term : line);
        *offset = factor.offset + window.offset + tap.offset;
        if (PADDED) return is_inside(factor.patches, window, tap);
    }
#endif
    return 1;
}

/* A block computes TILE_ROWS x TILE_COLUMNS results of one batch, over one part of the sum. */
#define FIND_TILE                                                                 \
    Factor left = LEFT, right = RIGHT;                                            \
    Divisor column_tiles = COLUMN_TILES, row_tiles = ROW_TILES, parts = PARTS;    \
    int batch = PLANNED_BLOCK;                                                    \
    int first_column = take_digit(&batch, column_tiles) * TILE_COLUMNS;           \
    int first_row = (take_digit(&batch, row_tiles) * PIECES + PIECE) * TILE_ROWS; \
    int part = take_digit(&batch, parts);                                         \
    int start = part * part_terms, end = MIN(start + part_terms, terms);          \
    left.offset += batch * left.batch_stride;                                     \
    right.offset += batch * right.batch_stride

