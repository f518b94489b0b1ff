/* Max pooling from bytes to bytes. A thread takes 16 channels of one window. */

ENTRY {
    int vector = BLOCK_INDEX * THREADS + THREAD_INDEX, row = vector;
    if (vector >= vectors) return;
    Patches patches = PATCHES;
    Divisor pixel_vectors = PIXEL_VECTORS;
    int channel = take_digit(&row, pixel_vectors) * 16;
    Place window = window_place(patches, row);
    uint4 most = {};
    _Pragma("unroll 9") for (int index = 0; index < taps; index++) {
        Place tap = tap_place(patches, index * patches.channels.size);
        uint4 bytes = {};
        if (is_inside(patches, window, tap)) bytes = *(const uint4 *)(source + (window.offset + tap.offset + channel));
        most = make_uint4(__vmaxu4(most.x, bytes.x), __vmaxu4(most.y, bytes.y), __vmaxu4(most.z, bytes.z), __vmaxu4(most.w, bytes.w));
    }
    ((uint4 *)target)[vector] = most;
}
