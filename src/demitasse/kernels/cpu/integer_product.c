/* Convolution of bytes as a matrix product. A unit of work is a block of pixels by a band of filters, and a task
 * takes a range of them. The windows of a block are copied to scratch as rows of words, once for all its bands.
 * What lies past the end of a row is anything, and meets weights of zero. */

#define CHUNK (TERMS * LANES) /* the bytes that become one vector */
#define VALUE_BYTES (4 / TERMS)

typedef unsigned char Chunk __attribute__((vector_size(4 * LANES), aligned(1)));

/* Pairs have the zero point taken out. Bytes keep it, and FLIP makes them signed. */
FUNCTION void put_chunk(char *to, const unsigned char *from, short zero) {
    if (TERMS == 2) *(Shorts *)to = widened(from) - zero;
    else *(Chunk *)to = *(const Chunk *)from ^ FLIP;
}

/* These write up to a vector too much. */
FUNCTION void put_chunks(char *to, const unsigned char *from, int64_t count, short zero) {
    put_chunk(to, from, zero);
    for (int64_t at = CHUNK; at < count; at += CHUNK) put_chunk(to + at * VALUE_BYTES, from + at, zero);
}

FUNCTION void put(char *to, const unsigned char *from, int count, const unsigned char *end, short zero) {
    if (end - from >= count + CHUNK) put_chunks(to, from, count, zero);
    else for (int at = 0; at < count; at++) {
        if (TERMS == 2) ((short *)to)[at] = from[at] - zero;
        else to[at] = from[at] ^ FLIP;
    }
}

FUNCTION void put_padding(char *to, int count, short zero) {
    unsigned char value = TERMS == 2 ? 0 : zero ^ FLIP;
    for (int64_t at = 0; at < count; at += CHUNK) *(Chunk *)(to + at * VALUE_BYTES) = (Chunk){0} + value;
}

ENTRY {
    int *held = (int *)scratch, *sums = held + 16, *words = sums + most_rows * BAND;
    int bands = divide_up(filters, BAND), tiles = divide_up(pixels, tile_rows), units = groups * blocks * bands;
    int64_t pixel = groups * channels;
    int is_flat = TAPS_Z == 1 && source_depth == 1 && depth == 1 && !pad_z;
    int are_pairs_small = library->prepare && has_small_pairs(starts, groups * divide_up(filters, PANEL));
    const unsigned char *end = images + image_bytes;
    for (int unit = share(units, tasks, task), stop = share(units, tasks, task + 1); unit < stop; unit++) {
        int band = unit % bands, block = unit / bands / groups, group = unit / bands % groups;
        int first = share(tiles, blocks, block) * tile_rows;
        int rows = MIN(share(tiles, blocks, block + 1) * tile_rows, pixels) - first;
        if (*held != unit / bands + 1) {
            *held = unit / bands + 1;
            int x = first % width, y = first / width % height, z = first / width / height % depth;
            int64_t image = first / width / height / depth;
            if (IS_POINTWISE) for (int64_t row = 0; row < rows; row++)
                put((char *)(words + row * pitch), images + (first + row) * channels, channels, end, zero_point);
            else for (int row = 0; row < rows; row++) {
                char *to = (char *)(words + (int64_t)row * pitch);
                int left = x * stride_x - pad_x;
                int is_one_run = IS_DENSE && left >= 0 && left + TAPS_X <= source_width;
                int top = y * stride_y - pad_y;
                const unsigned char *corner = images + ((image * source_height + top) * source_width + left) * pixel;
                int64_t down = dilation_y * source_width * pixel, run = TAPS_X * channels;
                /* Most windows lie inside a flat image and need no tests, and then so do the next ones in their line. */
                int64_t gap = stride_x * pixel, room = end - corner - ((TAPS_Y - 1) * down + run + CHUNK);
                if (is_one_run && is_flat && top >= 0 && top + (TAPS_Y - 1) * dilation_y < source_height && room >= 0) {
                    int64_t more = MIN(MIN(rows - row, width - x) - 1, (source_width - TAPS_X - left) / stride_x);
                    if (more * gap > room) more = 0;
                    for (row += more, x += more; more >= 0; more--, to += 4LL * pitch, corner += gap)
                        _Pragma("GCC unroll 7") for (int tap_y = 0; tap_y < TAPS_Y; tap_y++) put_chunks(to + tap_y * run * VALUE_BYTES, corner + tap_y * down, run, zero_point);
                }
                else for (int tap_z = 0; tap_z < TAPS_Z; tap_z++) _Pragma("GCC unroll 1") for (int tap_y = 0; tap_y < TAPS_Y; tap_y++) {
                    unsigned source_z = z * stride_z - pad_z + tap_z * dilation_z, source_y = y * stride_y - pad_y + tap_y * dilation_y;
                    unsigned inside = source_z < source_depth && source_y < source_height ? source_width : 0;
                    const unsigned char *line = images + ((image * source_depth + source_z) * source_height + source_y) * source_width * pixel + group * channels;
                    if (is_one_run && inside) put(to, line + left * pixel, TAPS_X * channels, end, zero_point);
                    else _Pragma("GCC unroll 1") for (int64_t tap_x = 0; tap_x < TAPS_X; tap_x++) {
                        unsigned source_x = left + tap_x * dilation_x;
                        if (source_x < inside) put(to + tap_x * channels * VALUE_BYTES, line + source_x * pixel, channels, end, zero_point);
                        else put_padding(to + tap_x * channels * VALUE_BYTES, channels, zero_point);
                    }
                    to += (int64_t)TAPS_X * channels * VALUE_BYTES;
                }
                if (++x == width && (x = 0, ++y == height) && (y = 0, ++z == depth)) z = 0, image++;
            }
            if (library->prepare) library->prepare(rows, filters, length, words, pitch, are_pairs_small);
        }
        int columns = MIN(BAND, filters - band * BAND);
        int64_t place = (int64_t)group * divide_up(filters, PANEL) * PANEL + band * BAND;
        library->multiply(rows, columns, length, words, pitch, (const char *)packed + place * length * WEIGHT_WORD, sums);
#define SUMS(row, at) __builtin_convertvector( \
    *(Integers *)(sums + (row) * BAND + (at)) + (TERMS == 4 ? *(const Integers *)(starts + place + (at)) : (Integers){0}), Vector)
        int64_t column = group * filters + band * BAND, whole = columns / LANES * LANES;
        for (int64_t row = 0; row < rows; row++) {
            if (columns == BAND) _Pragma("GCC unroll 4") for (int64_t at = 0; at < BAND; at += LANES) FINISH(SUMS(row, at), LANES, first + row, column + at);
            else for (int64_t at = 0; at < whole; at += LANES) FINISH(SUMS(row, at), LANES, first + row, column + at);
            if (!WHOLE && whole < columns) FINISH(SUMS(row, whole), columns - whole, first + row, column + whole);
        }
    }
}
