/* How hopper.c lays matrices out in shared memory. */

/* How the tensor cores find a matrix that the copy engine has laid down in strips of 128, 64 or 32 bytes.
   If it is read across K, its strips come in boxes of 64. Adding 1 moves it by 16 bytes. */
FUNCTION unsigned long long descriptor(unsigned place, int strip) {
    unsigned long long swizzle = strip == 128 ? 1 : strip == 64 ? 2 : 3, eight_strips = 8 * strip / 16, box = 64 * strip / 16;
    return (ADDRESS(place) & 0x3ffff) / 16 | box << 16 | eight_strips << 32 | swizzle << 62;
}

/* Where the copy engine puts a byte of a box: it shuffles the 16-byte pieces of each strip. */
FUNCTION unsigned swizzled(unsigned strip, unsigned byte, unsigned strip_bytes) {
    return strip * strip_bytes + (byte ^ strip * strip_bytes / 128 % (strip_bytes / 16) * 16);
}

/* Two neighbours in shared memory. */
FUNCTION float2 load_two(const float *from) { return *(const float2 *)from; }
FUNCTION void store_two(float *to, float low, float high) { *(float2 *)to = make_float2(low, high); }

template <class Narrow> FUNCTION float2 load_two(const Narrow *from) {
    unsigned bits = *(const unsigned *)from;
    return make_float2(Narrow::value(bits), Narrow::value(bits >> 16));
}
template <class Narrow> FUNCTION void store_two(Narrow *to, float low, float high) { *(unsigned *)to = Narrow::pair(low, high); }

/* Conversions are slow. Beside 2^23, a whole number is the last bits of a float. */
FUNCTION float2 load_two(const unsigned char *from) {
    unsigned bits = *(const unsigned short *)from;
    return make_float2(float_from_bits(__byte_perm(bits, 0x4b000000, 0x7440)) - 8388608.0f,
                       float_from_bits(__byte_perm(bits, 0x4b000000, 0x7441)) - 8388608.0f);
}

/* This rounds: see `_before_rounding` in hopper_epilogue.py. */
FUNCTION void store_two(unsigned char *to, float low, float high) { *(unsigned short *)to = two_bytes(low, high); }

/* The epilogue's macros find chunk `index` of an array in shared memory with these. */
#define CHUNK_AT(start, Type, index) ((start) + (index) * (16 * CHUNK_COLUMNS * (int)sizeof(Type)))
#define PAIR_AT(start, Type, index, row, column) \
    (Type *)(aligned_shared + CHUNK_AT(start, Type, index) + swizzled(row, (column) * sizeof(Type), CHUNK_COLUMNS * sizeof(Type)))
#define COLUMN_VALUES(index) ((float *)(aligned_shared + COLUMN_TABLE) + (index) * TILE_COLUMNS)
