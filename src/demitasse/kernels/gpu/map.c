/* An epilogue with no anchor. A thread finishes one vector in each of ROWS neighbouring rows.

   Other kernels go from the start to the end. Going the other way, this one finds in the cache what the last has
   left there, and leaves what the next needs first. */

ENTRY {
    Divisor vectors = VECTORS;
    int first = (blocks * PIECES - 1 - BLOCK_INDEX) * THREADS + THREAD_INDEX;
    int column = take_digit(&first, vectors) * WIDTH;
    first *= ROWS;
    if (first >= rows) return;
    float operands[ROWS][OPERANDS][WIDTH];
    UNROLL for (int r = 0; r < ROWS; r++) FETCH(operands[r], MIN(first + r, rows - 1), column);
    UNROLL for (int r = 0; r < ROWS; r++)
        if (first + r < rows) FINISH(0, operands[r], first + r, column);
}
