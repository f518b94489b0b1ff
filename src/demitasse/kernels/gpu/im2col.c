/* Writes out the matrix of all windows. A thread copies one vector. */

ENTRY {
    Patches patches = PATCHES;
    Divisor row_count = ROWS, column_count = COLUMNS;
    int vector = BLOCK_INDEX * THREADS + THREAD_INDEX;
    if (vector >= vectors) return;
    int group = vector * WIDTH;
    Place tap = tap_place(patches, take_digit(&group, column_count));
    Place window = window_place(patches, take_digit(&group, row_count));
    float values[WIDTH];
    int offset = window.offset + tap.offset + group * patches.channels.size;
    load_vector_or_zeros(values, images, offset, WIDTH, is_inside(patches, window, tap));
    store_vector(matrix + vector * WIDTH, values, WIDTH);
}
