/* The 16-bit types in which images may be stored. All arithmetic on them is done in float. */

#define NARROW_TYPE(name, pair_of, value_of_bits)                                           \
    struct name {                                                                           \
        unsigned short bits;                                                                \
        __device__ static unsigned pair(float low, float high) { return pair_of(low, high); } \
        __device__ static float value(unsigned short bits) { return value_of_bits; }        \
        __device__ operator float() const { return value(bits); }                           \
        __device__ void operator=(float number) { bits = pair(number, 0.0f); }              \
    };

NARROW_TYPE(Bfloat, two_bfloats, float_from_bits((unsigned)bits << 16))
NARROW_TYPE(Half, two_halves, float_from_half(bits))

template <class Narrow> FUNCTION float4 load_four(const Narrow *from) {
    uint2 pairs = *(const uint2 *)from;
    return make_float4(Narrow::value(pairs.x), Narrow::value(pairs.x >> 16), Narrow::value(pairs.y), Narrow::value(pairs.y >> 16));
}

template <class Narrow> FUNCTION void store_four(Narrow *to, float4 four) {
    *(uint2 *)to = make_uint2(Narrow::pair(four.x, four.y), Narrow::pair(four.z, four.w));
}
