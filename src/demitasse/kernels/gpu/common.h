/* What all GPU templates rely on. */

/* Where a driver allows fewer threads, each block that the host planned runs as PIECES smaller ones. */
#ifndef HALVINGS
#define HALVINGS 0
#endif
#define THREADS (PLANNED_THREADS >> HALVINGS)
#define PIECES (1 << HALVINGS)
#define PLANNED_BLOCK (BLOCK_INDEX >> HALVINGS)
#define PIECE (BLOCK_INDEX & (PIECES - 1))

/* A GPU has no integer division, so the host prepares a multiplication in its place. */
typedef struct {
    int size, magic, shift;
} Divisor;

FUNCTION int quotient(int number, Divisor by) {
    return (int)((multiply_high((unsigned)number, (unsigned)by.magic) + (unsigned)number) >> by.shift);
}

/* Takes the last digit off a flat index, and returns it. */
FUNCTION int take_digit(int *index, Divisor base) {
    int rest = quotient(*index, base), digit = *index - rest * base.size;
    *index = rest;
    return digit;
}

/* Only the dialects of C++ have 16-bit types, so elsewhere a function OF_ANY_TYPE is one of floats. */
#ifdef __cplusplus
#define OF_ANY_TYPE template <class Stored>
#else
#define OF_ANY_TYPE
typedef float Stored;
#endif

FUNCTION float4 load_four(GLOBAL const float *from) { return *(GLOBAL const float4 *)from; }
FUNCTION void store_four(GLOBAL float *to, float4 four) { *(GLOBAL float4 *)to = four; }

#define EACH_CHANNEL UNROLL for (int c = 0; c < WIDTH; c++)

/* A vector is one value, or four that start at a multiple of four. Its width is known when compiling. */
FUNCTION void unpack(float *vector, float4 four) {
    vector[0] = four.x, vector[1] = four.y, vector[2] = four.z, vector[3] = four.w;
}

FUNCTION float4 pack(const float *vector) { return make_float4(vector[0], vector[1], vector[2], vector[3]); }

FUNCTION void fill_vector(float *vector, float value, int width) {
    vector[0] = value;
    if (width == 4) vector[1] = vector[2] = vector[3] = value;
}

OF_ANY_TYPE FUNCTION void load_vector(float *vector, GLOBAL const Stored *from, int width) {
    if (width == 4) unpack(vector, load_four(from));
    else vector[0] = from[0];
}

OF_ANY_TYPE FUNCTION void load_vector_or_zeros(float *vector, GLOBAL const Stored *values, int offset, int width, int wanted) {
    fill_vector(vector, 0.0f, width);
    if (wanted) load_vector(vector, values + offset, width);
}

OF_ANY_TYPE FUNCTION void store_vector(GLOBAL Stored *to, const float *vector, int width) {
    if (width == 4) store_four(to, pack(vector));
    else to[0] = vector[0];
}

#if RANK
/* Channels-last images as a matrix, with a row for each position of a window, and a column for each tap
   and channel. The Place of an element is the sum of the Places of its row and of its column. */
typedef struct {
    int size, pitch, pad, dilation;
    Divisor stride, outputs, taps;
} Axis;

typedef struct {
    int image_pitch;
    Divisor channels;
    Axis axes[RANK];
} Patches;

typedef struct {
    int offset, at[RANK];
} Place;

FUNCTION Place window_place(Patches patches, int row) {
    Place place;
    place.offset = 0;
    UNROLL for (int a = RANK - 1; a >= 0; a--) {
        Axis axis = patches.axes[a];
        place.at[a] = take_digit(&row, axis.outputs) * axis.stride.size - axis.pad;
        place.offset += place.at[a] * axis.pitch;
    }
    place.offset += row * patches.image_pitch;
    return place;
}

FUNCTION Place tap_place(Patches patches, int column) {
    Place place;
    place.offset = take_digit(&column, patches.channels);
    UNROLL for (int a = RANK - 1; a >= 0; a--) {
        Axis axis = patches.axes[a];
        place.at[a] = (a ? take_digit(&column, axis.taps) : column) * axis.dilation;
        place.offset += place.at[a] * axis.pitch;
    }
    return place;
}

FUNCTION int is_inside(Patches patches, Place window, Place tap) {
    int inside = 1;
    UNROLL for (int a = 0; a < RANK; a++)
        inside &= (unsigned)(window.at[a] + tap.at[a]) < (unsigned)patches.axes[a].size;
    return inside;
}
#endif
