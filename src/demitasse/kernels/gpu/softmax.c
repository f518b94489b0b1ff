/* The softmax of each row of a small matrix. SHARES threads take turns at the classes of a row. */

#define SHARES MIN(PLANNED_SHARES, THREADS)

ENTRY {
    SHARED float maxima[THREADS], totals[THREADS];
    int share = (unsigned)THREAD_INDEX % SHARES, leader = THREAD_INDEX - share;
    int row = BLOCK_INDEX * (THREADS / SHARES) + (unsigned)THREAD_INDEX / SHARES, end = row < rows ? classes : 0;
    GLOBAL const float *own = scores + MIN(row, rows - 1) * classes;

    float operands[OPERANDS][WIDTH], largest = -POSITIVE_INFINITY, part = 0.0f, total = 0.0f;
    if (share < end) FETCH(operands, row, share);
    for (int column = share; column < end; column += SHARES) largest = MAX(largest, own[column]);
    maxima[THREAD_INDEX] = largest;
    BARRIER();
    UNROLL for (int other = 0; other < SHARES; other++) largest = MAX(largest, maxima[leader + other]);

    for (int column = share; column < end; column += SHARES) part += expf(own[column] - largest);
    totals[THREAD_INDEX] = part;
    BARRIER();
    UNROLL for (int other = 0; other < SHARES; other++) total += totals[leader + other];

    for (int column = share; column < end; column += SHARES) {
        float result = expf(own[column] - largest) / total;
        if (column > share) FETCH(operands, row, column);
        FINISH(&result, operands, row, column);
    }
}
