/* What cuda_like/nvidia.h offers, as NVIDIA's PTX manual describes those instructions.

   All warps of a block take the same steps, so the block's barrier lets the lanes of each meet. A copy
   happens as late as it may, and until then its target holds NaN. */

struct alignas(8) float2 { float x, y; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
static inline unsigned __vmaxu4(unsigned a, unsigned b) {
    unsigned most = 0;
    for (unsigned mask = 255; mask; mask <<= 8) most |= (a & mask) > (b & mask) ? a & mask : b & mask;
    return most;
}
static float2 make_float2(float x, float y) { return {x, y}; }
static uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

static inline unsigned bfloat_bits(float value) {
    unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
static inline unsigned half_bits(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
static inline unsigned two_bfloats(float low, float high) { return bfloat_bits(low) | bfloat_bits(high) << 16; }
static inline unsigned two_halves(float low, float high) { return half_bits(low) | half_bits(high) << 16; }
static inline float float_from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

/* A little off, as the real ones may be. */
static inline float rough_sigmoid(float x) { return 0.9999998f / (1 + __builtin_expf(-x)); }
static inline float rough_sqrt(float x) { return 0.9999998f * __builtin_sqrtf(x); }
static inline float rough_divide(float x, float by) { return 0.9999998f * (x / by); }

#define LARGER_OF_PAIRS(name, value)                                                       \
    static inline unsigned name(unsigned first, unsigned second) {                         \
        auto is_larger = [&](int shift) { return value(second >> shift) > value(first >> shift); }; \
        return (is_larger(0) ? second : first) & 0xffff | (is_larger(16) ? second : first) & 0xffff0000; \
    }
static inline float float_from_bfloat(unsigned bits) { return __uint_as_float(bits << 16); }
LARGER_OF_PAIRS(larger_bfloats, float_from_bfloat)
LARGER_OF_PAIRS(larger_halves, float_from_half)

#define dynamic_shared (current->shared)

namespace warps {

struct Copy { unsigned place, group; const void *source; };
struct Lane { Copy copies[256]; unsigned first, last, groups, turn, offered[2][6]; };
static Lane all[256];

static inline Lane &own() { return all[threadIdx.x]; }

/* Shows some words to the warp. Returns the turn under which the lanes' words can be read. */
static inline unsigned offer(const unsigned *words, int count) {
    unsigned turn = own().turn ^= 1;
    for (int i = 0; i < count; i++) own().offered[turn][i] = words[i];
    __syncthreads();
    return turn;
}

static inline unsigned offered(unsigned turn, int lane, int word) { return all[threadIdx.x / 32 * 32 + lane].offered[turn][word]; }

template <class Dot> static __attribute__((noinline)) void multiply(float *sums, const unsigned *left, const unsigned *right, Dot dot) {
    unsigned words[] = {left[0], left[1], left[2], left[3], right[0], right[1]}, turn = offer(words, 6), lane = threadIdx.x % 32;
    for (int i = 0; i < 4; i++)
        for (int half = 0; half < 2; half++)
            for (int word = 0; word < 4; word++)
                sums[i] += dot(offered(turn, lane / 4 * 4 + word, i / 2 + 2 * half), offered(turn, (lane % 4 * 2 + i % 2) * 4 + word, 4 + half));
}

} // namespace warps

static inline void start_copy(unsigned place, const void *source, int wanted, int) {
    if (place % 16 || place + 16 > current->shared_bytes || (wanted && (unsigned long)source % 16)) misalign();
    warps::own().copies[warps::own().last++ % 256] = {place, warps::own().groups, wanted ? source : nullptr};
    __builtin_memset(dynamic_shared + place, 255, 16);
}

static inline void close_copies() { warps::own().groups++; }

template <int unfinished> static void await_copies() {
    for (warps::Lane &lane = warps::own(); lane.first != lane.last; lane.first++) {
        warps::Copy copy = lane.copies[lane.first % 256];
        if (copy.group + unfinished >= lane.groups) break;
        if (copy.source) __builtin_memcpy(dynamic_shared + copy.place, copy.source, 16);
        else __builtin_memset(dynamic_shared + copy.place, 0, 16);
    }
}

static inline unsigned load_word(unsigned place) { return *(unsigned *)(dynamic_shared + place); }

static inline void ldmatrix(unsigned *words, unsigned place, int transposed) {
    if (place % 16 || place + 16 > current->shared_bytes) misalign();
    unsigned turn = warps::offer((unsigned *)(dynamic_shared + place), 4), lane = threadIdx.x % 32, line = lane / 4;
    for (int square = 0; square < 4; square++) {
        auto element = [&](int row) { return warps::offered(turn, square * 8 + row, line / 2) >> line % 2 * 16 & 0xffff; };
        words[square] = transposed ? element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16
                                   : warps::offered(turn, square * 8 + line, lane % 4);
    }
}

#define TENSOR_PRODUCT(name, dot)                                                        \
    static inline void name(float *sums, const unsigned *left, const unsigned *right) { \
        warps::multiply(sums, left, right, [](unsigned a, unsigned b) { return dot; }); \
    }
TENSOR_PRODUCT(multiply_tf32, __uint_as_float(a >> 13 << 13) * __uint_as_float(b >> 13 << 13))
TENSOR_PRODUCT(multiply_bf16, __uint_as_float(a << 16) * __uint_as_float(b << 16) + __uint_as_float(a >> 16 << 16) * __uint_as_float(b >> 16 << 16))
TENSOR_PRODUCT(multiply_fp16, float_from_half(a) * float_from_half(b) + float_from_half(a >> 16) * float_from_half(b >> 16))
