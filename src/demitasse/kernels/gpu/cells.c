/* The gradient of max pooling whose windows are cells: every pixel lies in exactly one.

   A thread finds the winner of one window again, for one vector of channels, and finishes all of its pixels.
   `patches` counts in pixels. The gradients may be row-major. */

ENTRY {
    Patches patches = PATCHES;
    Divisor vectors = VECTORS, positions = POSITIONS;
    int window = BLOCK_INDEX * THREADS + THREAD_INDEX;
    int column = take_digit(&window, vectors) * WIDTH;
    if (window >= windows) return;
    Place corner = window_place(patches, window);
    int channels = vectors.size * WIDTH;

    float gradient[WIDTH], values[TAPS][WIDTH], operands[TAPS][OPERANDS][WIDTH], best[WIDTH], winners[WIDTH];
#if HAVE_CHANNELS_LAST
    load_vector(gradient, gradients + (window * channels + column), WIDTH);
#else
    int image = window, position = take_digit(&image, positions);
    EACH_CHANNEL gradient[c] = gradients[(image * channels + column + c) * positions.size + position];
#endif
    int rows[TAPS], met[TAPS];
    UNROLL for (int t = 0; t < TAPS; t++) {
        Place tap = tap_place(patches, t);
        rows[t] = corner.offset + tap.offset, met[t] = !PADDED || is_inside(patches, corner, tap);
        load_vector_or_zeros(values[t], images, rows[t] * channels + column, WIDTH, met[t]);
        if (met[t]) FETCH(operands[t], rows[t], column);
    }

    fill_vector(best, 0.0f, WIDTH);
    fill_vector(winners, -1.0f, WIDTH);
    UNROLL for (int t = 0; t < TAPS; t++) contend(best, winners, values[t], t, met[t]);
    UNROLL for (int t = 0; t < TAPS; t++) {
        float results[WIDTH];
        EACH_CHANNEL results[c] = winners[c] == (float)t ? gradient[c] : 0.0f;
        if (met[t]) FINISH(results, operands[t], rows[t], column);
    }
}
