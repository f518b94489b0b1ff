/* Whatever keeps channels apart: pooling, depthwise convolution, and col2im, which adds windows back into
   images. A thread computes one vector of channels of one pixel, by gathering over three axes of taps.

   BACKWARD gathers from the windows that hold the pixel. Then `patches` describes the array of windows, and
   its `outputs` are the sizes of the images. */

enum {
    SUM,
    WEIGHTED_SUM, /* `extra` holds the weights as (taps, channels) */
    MAXIMUM,
    WINNING_TAP,
    SUM_WHERE_WON /* `extra` holds the WINNING_TAP of each window */
};

/* Going backward without dilation, only one tap in a stride can meet a position. */
FUNCTION int leaps(Axis axis) { return BACKWARD && axis.dilation == 1; }

FUNCTION int turns(Axis axis) {
    return leaps(axis) ? quotient(axis.taps.size + axis.stride.size - 1, axis.stride) : axis.taps.size;
}

/* The tap of one turn, and the position that it leads to. Returns whether both exist. */
FUNCTION int visit(int *tap, int *source, Axis axis, int at, int turn) {
    *tap = turn;
    if (!BACKWARD) {
        *source = at * axis.stride.size - axis.pad + turn * axis.dilation;
        return (unsigned)*source < (unsigned)axis.size;
    }
    int rest = at + axis.pad;
    if (leaps(axis)) *tap = take_digit(&rest, axis.stride) + turn * axis.stride.size;
    int distance = at + axis.pad - *tap * axis.dilation;
    *source = MAX(distance, 0);
    return (take_digit(source, axis.stride) == 0) & (distance >= 0) & (*source < axis.size) & (*tap < axis.taps.size);
}

ENTRY {
    Patches patches = PATCHES;
    Divisor vectors = VECTORS;
    int row = BLOCK_INDEX * THREADS + THREAD_INDEX;
    int column = take_digit(&row, vectors) * WIDTH;
    if (row >= rows) return;
    Axis deep = patches.axes[0], down = patches.axes[1], across = patches.axes[2];
    int image = row;
    int x = take_digit(&image, across.outputs), y = take_digit(&image, down.outputs), z = take_digit(&image, deep.outputs);

    float operands[OPERANDS][WIDTH], results[WIDTH], winners[WIDTH];
    FETCH(operands, row, column);
#if HAS_PROLOGUE
    SOURCE_HOLD(column);
#endif
    fill_vector(results, 0.0f, WIDTH);
    fill_vector(winners, -1.0f, WIDTH);
    for (int turn_z = 0; turn_z < turns(deep); turn_z++)
        for (int turn_y = 0; turn_y < turns(down); turn_y++)
            for (int turn_x = 0; turn_x < turns(across); turn_x++) {
                int i, j, k, u, v, w;
                int met = visit(&i, &u, deep, z, turn_z) & visit(&j, &v, down, y, turn_y) & visit(&k, &w, across, x, turn_x);
                int tap = (i * down.taps.size + j) * across.taps.size + k;
                int offset = image * patches.image_pitch + u * deep.pitch + v * down.pitch + w * across.pitch + column;
                float values[WIDTH], others[WIDTH];
#if HAS_PROLOGUE /* for maxima, which pass over the taps that are not met */
                SourceOperands fetched;
                SOURCE_FETCH(fetched, met ? ((image * deep.size + u) * down.size + v) * across.size + w : 0, column);
                SOURCE_COMPUTE(&values, 0, fetched);
#else
                load_vector_or_zeros(values, source, offset + tap * tap_pitch, WIDTH, met);
#endif
#if HAS_EXTRA
                load_vector_or_zeros(others, extra, MODE == WEIGHTED_SUM ? tap * vectors.size * WIDTH + column : offset, WIDTH, met);
#endif
                if ((MODE == MAXIMUM) | (MODE == WINNING_TAP)) contend(results, winners, values, tap, met);
                UNROLL for (int c = 0; c < WIDTH; c++) {
                    if (MODE == SUM) results[c] += values[c];
                    if (MODE == WEIGHTED_SUM) results[c] += values[c] * others[c];
                    if (MODE == SUM_WHERE_WON) results[c] += others[c] == (float)tap ? values[c] : 0.0f;
                }
            }
    if (MODE == WINNING_TAP) FINISH(winners, operands, row, column);
    else FINISH(results, operands, row, column);
}
