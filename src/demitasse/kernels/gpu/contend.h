/* The first of the greatest values wins. Before any tap has been met, `winners` is negative. */
FUNCTION void contend(float *best, float *winners, const float *values, int tap, int met) {
    UNROLL for (int c = 0; c < WIDTH; c++) {
        int wins = met & ((winners[c] < 0.0f) | (values[c] > best[c]));
        best[c] = wins ? values[c] : best[c];
        winners[c] = wins ? (float)tap : winners[c];
    }
}

