/* The three transforms of Winograd's convolution. Between them lies a batch of matrix products, one for each
   of the POINTS x POINTS values of a transformed tile and each group.

   A thread transforms one square of one channel: it takes FROM x FROM values to TO x TO by multiplying with
   the constant TRANSFORM from both sides. */

FUNCTION void transform(float to[TO][TO], float from[FROM][FROM]) {
    const float matrix[TO][FROM] = TRANSFORM;
    float between[TO][FROM];
    /* Adding to -0 changes no value, so the compiler drops that addition, like the terms with a zero. */
    UNROLL for (int i = 0; i < TO; i++)
        UNROLL for (int j = 0; j < FROM; j++) {
            between[i][j] = -0.0f;
            UNROLL for (int k = 0; k < FROM; k++)
                if (matrix[i][k] != 0.0f) between[i][j] += matrix[i][k] * from[k][j];
        }
    UNROLL for (int i = 0; i < TO; i++)
        UNROLL for (int j = 0; j < TO; j++) {
            to[i][j] = -0.0f;
            UNROLL for (int k = 0; k < FROM; k++)
                if (matrix[j][k] != 0.0f) to[i][j] += matrix[j][k] * between[i][k];
        }
}

#define EACH(y, x, size) UNROLL for (int y = 0; y < size; y++) UNROLL for (int x = 0; x < size; x++)

/* The transformed side is (points, groups, lines, pitch), of whose last axis `members` are in use. */
ENTRY {
    Divisor members = MEMBERS, lines = LINES;
    int group = BLOCK_INDEX * THREADS + THREAD_INDEX;
    if (group >= groups * lines.size * members.size) return;
    int member = take_digit(&group, members), line = take_digit(&group, lines);
    int first = (group * lines.size + line) * pitch + member, plane = groups * lines.size * pitch;
    float from[FROM][FROM], to[TO][TO];

#if defined(OF_WEIGHTS) /* lines are channels, and members filters */
    int offset = weights_offset + group * group_stride + member * filter_stride + line * channel_stride;
    EACH(y, x, FROM) from[y][x] = source[offset + y * y_stride + x * x_stride];
#elif defined(OF_IMAGES) /* lines are tiles, and members channels */
    Patches patches = PATCHES;
    Place tile = window_place(patches, line);
    EACH(y, x, FROM) {
        Place tap = {y * patches.axes[0].pitch + x * patches.axes[1].pitch, {y, x}};
        int offset = tile.offset + tap.offset + group * members.size + member;
        load_vector_or_zeros(&from[y][x], source, offset, 1, is_inside(patches, tile, tap));
    }
#else /* lines are tiles, and members filters */
    EACH(y, x, FROM) from[y][x] = source[first + (y * FROM + x) * plane];
#endif

    transform(to, from);

#if defined(OF_WEIGHTS) || defined(OF_IMAGES)
    EACH(y, x, TO) target[first + (y * TO + x) * plane] = to[y][x];
#else
    Divisor tiles_across = TILES_ACROSS, tiles_down = TILES_DOWN;
    int left = take_digit(&line, tiles_across) * TO, top = take_digit(&line, tiles_down) * TO;
    int corner = (line * height + top) * width + left, column = group * members.size + member;
    float operands[TO][TO][OPERANDS][WIDTH];
    EACH(y, x, TO)
        if (top + y < height && left + x < width) FETCH(operands[y][x], corner + y * width + x, column);
    EACH(y, x, TO)
        if (top + y < height && left + x < width) FINISH(&to[y][x], operands[y][x], corner + y * width + x, column);
#endif
}
