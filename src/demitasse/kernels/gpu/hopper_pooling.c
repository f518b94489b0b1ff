/* Max pooling of bytes or of 16-bit floats, which are compared as they are packed. A thread takes 16 bytes of
   the channels of one window. The first value stays unless another is larger, so it stays if it is NaN.
   It goes from the end, like map.c. */

#define COUNT (16 / (int)sizeof(*source))

ENTRY {
    int vector = (blocks * PIECES - 1 - BLOCK_INDEX) * THREADS + THREAD_INDEX, row = vector, found = 0;
    if (vector >= vectors) return;
    Patches patches = PATCHES;
    Divisor pixel_vectors = PIXEL_VECTORS;
    int channel = take_digit(&row, pixel_vectors) * COUNT;
    Place window = window_place(patches, row);
    uint4 most = {};
    _Pragma("unroll 9") for (int index = 0; index < taps; index++) {
        Place tap = tap_place(patches, index * patches.channels.size);
        int inside = is_inside(patches, window, tap);
        uint4 next = *(const uint4 *)(source + (inside ? window.offset + tap.offset + channel : 0));
        uint4 larger = make_uint4(LARGER(most.x, next.x), LARGER(most.y, next.y), LARGER(most.z, next.z), LARGER(most.w, next.w));
        if (inside) most = found ? larger : next;
        found |= inside;
    }
    ((uint4 *)target)[vector] = most;
}
