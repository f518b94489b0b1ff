/* Sums over neighbouring channels. A thread computes one vector of four from the vectors around it. */

#define VECTORS_BEFORE ((BEFORE + 3) / 4)
#define ALL_VECTORS (VECTORS_BEFORE + 1 + (AFTER + 3) / 4)

ENTRY {
    Divisor vectors = VECTORS;
    int row = BLOCK_INDEX * THREADS + THREAD_INDEX, vector = take_digit(&row, vectors);
    if (row >= rows) return;
    float operands[OPERANDS][WIDTH], values[4 * ALL_VECTORS], sums[4];
    FETCH(operands, row, 4 * vector);
    UNROLL for (int i = 0; i < ALL_VECTORS; i++) {
        int other = vector + i - VECTORS_BEFORE;
        load_vector_or_zeros(values + 4 * i, source, 4 * (row * vectors.size + other), 4, (unsigned)other < (unsigned)vectors.size);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        sums[i] = 0.0f;
        UNROLL for (int n = -BEFORE; n <= AFTER; n++) {
            float value = values[4 * VECTORS_BEFORE + i + n];
            sums[i] += OF_SQUARES ? value * value : value;
        }
    }
    FINISH(sums, operands, row, 4 * vector);
}
