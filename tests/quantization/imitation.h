/* The instructions for bytes, and AMX, in plain C, as Intel's and Arm's manuals define them. */

#define MULTIPLY_ADD(sums, left, right) \
    for (int byte = 0; byte < 4 * LANES; byte++) \
        sums[byte / 4] += (INSTRUCTIONS == NEON_DOT ? ((signed char *)&left)[byte] : ((unsigned char *)&left)[byte]) * ((signed char *)&right)[byte]

static __thread unsigned char imitated_shapes[64], imitated_tiles[8][16][64];
#define TILE_ROWS(tile) (imitated_shapes[0] == 1 ? imitated_shapes[48 + tile] : (__builtin_trap(), 0))
#define TILE_BYTES(tile) imitated_shapes[16 + 2 * tile]
#define EACH_BYTE(tile) for (long long y = 0; y < TILE_ROWS(tile); y++) for (int x = 0; x < TILE_BYTES(tile); x++)

#define TILE_PERMISSION() IS_PERMITTED
#define TILE_CONFIGURE(from) for (int x = 0; x < 64; x++) imitated_shapes[x] = from[x]
#define TILE_CONFIGURATION(to) for (int x = 0; x < 64; x++) ((unsigned char *)to)[x] = imitated_shapes[x]
#define TILE_ZERO(tile) EACH_BYTE(tile) imitated_tiles[tile][y][x] = 0
#define TILE_LOAD(tile, from, stride) EACH_BYTE(tile) imitated_tiles[tile][y][x] = ((const unsigned char *)(from))[y * (stride) + x]
#define TILE_STORE(tile, to, stride) EACH_BYTE(tile) ((unsigned char *)(to))[y * (stride) + x] = imitated_tiles[tile][y][x]
#define TILE_BYTE_PRODUCT(sums, left, right) EACH_BYTE(left) for (int n = 0; n < TILE_BYTES(sums) / 4; n++) \
    ((int *)imitated_tiles[sums][y])[n] += imitated_tiles[left][y][x] * (signed char)imitated_tiles[right][x / 4][4 * n + x % 4]
#define TILE_BFLOAT(tile, y, x) float_from_bits((unsigned)((unsigned short *)imitated_tiles[tile][y])[x] << 16)
#define TILE_BFLOAT_PRODUCT(sums, left, right) for (int y = 0; y < TILE_ROWS(left); y++) \
    for (int x = 0; x < TILE_BYTES(left) / 2; x++) for (int n = 0; n < TILE_BYTES(sums) / 4; n++) \
        ((float *)imitated_tiles[sums][y])[n] += TILE_BFLOAT(left, y, x) * TILE_BFLOAT(right, x / 2, 2 * n + x % 2)
