/* Direct convolution out of shared memory, for work so small that each multiprocessor gets a block or two.

   A lane computes FILTERS outputs for PIXELS neighbours in a row, and slides along a whole row of taps. Its
   SHARES threads take turns at the rows of a chunk of the sum, while the next chunk is on its way. Since both
   operands are rearranged as they arrive, they may have any strides.

   With FOLDS, lanes stand for the rows of the images, once for each row of taps, and meet in the rows of the
   result. Nothing is then spent on the rows of a wide padding. With SPLITS, so many blocks share a sum.

   The boxes are those of boxes.py. The dimensions of the images are (batch, group, channel, z, y, x), those of
   the weights (filter, group, channel, z, y, x), and those of the results (batch, group, filter, z, y, x). */

#define DIMENSIONS 6
#define PIXELS_AT_ONCE (PIXELS / ROUNDS) /* in the meeting */
#if PIXELS * FILTERS * SLIDE <= 320 /* the loads of a short turn overlap with the one before */
#define SOME_TURNS _Pragma("unroll 2")
#else
#define SOME_TURNS _Pragma("unroll 1")
#endif

/* One digit of the number of a block, a lane, a chunk or a turn, and how far each unit of it leads. */
typedef struct {
    int size, images, weights, results;
} Digit;

FUNCTION int next_digit(unsigned *number, int size) {
    int digit = *number % size;
    *number /= size;
    return digit;
}

FUNCTION void load_shared(float *values, LOCAL const float4 *from, int count) {
    UNROLL for (int i = 0; i < count; i += 4) unpack(values + i, from[i / 4]);
}

#define LOAD_IMAGE(turn, is_in_box, is_in_array, offset, place, n, g, c, z, y, x) next_images[turn] = is_in_array ? images[offset] : 0.0f
#define LOAD_WEIGHT(turn, is_in_box, is_in_array, offset, place, f, g, c, z, y, x) next_weights[turn] = is_in_array ? weights[offset] : 0.0f
#define STORE_IMAGE(turn, is_in_box, is_in_array, offset, place, n, g, c, z, y, x) if (is_in_box) shared[place] = next_images[turn]
#define STORE_WEIGHT(turn, is_in_box, is_in_array, offset, place, f, g, c, z, y, x) if (is_in_box) shared[WEIGHTS_PLACE + place] = next_weights[turn]

#define LOAD_CHUNK(number)                                                     \
    {                                                                          \
        unsigned rest = split * CHUNKS + (number);                             \
        int image_origin[DIMENSIONS], weight_origin[DIMENSIONS];               \
        UNROLL for (int d = DIMENSIONS - 1; d >= 0; d--) {                     \
            int at = next_digit(&rest, chunk_digits[d].size);                  \
            image_origin[d] = first_image[d] + at * chunk_digits[d].images;    \
            weight_origin[d] = first_weight[d] + at * chunk_digits[d].weights; \
        }                                                                      \
        EACH_IMAGE(image_origin, LOAD_IMAGE);                                  \
        EACH_WEIGHT(weight_origin, LOAD_WEIGHT);                               \
    }

FUNCTION float total_of(LOCAL const float *first, int y) {
    float total = 0.0f;
    UNROLL for (int fold = 0; fold < FOLDS; fold++) {
        int shift = FOLDS > 1 ? fold * FOLD_DILATION - FOLD_PAD : 0;
        if (FOLDS == 1 || (unsigned)(y + shift) < FOLDED_ROWS)
            UNROLL for (int share = 0; share < SHARES; share++) total += first[shift * ROW_PITCH + (share * FOLDS + fold) * SLICE];
    }
    return total;
}

#if SPLITS > 1
#define PREPARE(turn, is_in_box, is_in_array, row, place, n, g, f, z, y, x)
#define STORE(total, turn, row, column) partial[split * part_size + (row) * all_columns + (column)] = total
#else
#define PREPARE(turn, is_in_box, is_in_array, row, place, n, g, f, z, y, x) if (is_in_array) FETCH(operands[turn], row, g * filters + f)
#define STORE(total, turn, row, column) FINISH(&total, operands[turn], row, column)
#endif
#define COMPLETE(turn, is_in_box, is_in_array, row, place, n, g, f, z, y, x) \
    if (is_in_array) {                                                       \
        float total = total_of(shared + (place), y);                         \
        STORE(total, turn, row, g * filters + f);                            \
    }

ENTRY {
    SHARED float4 vectors[SHARED_VECTORS];
    LOCAL float *shared = (LOCAL float *)vectors;
    Digit block_digits[DIMENSIONS] = BLOCK_DIGITS, chunk_digits[DIMENSIONS] = CHUNK_DIGITS;
    Digit lane_digits[7] = LANE_DIGITS, turn_digits[3] = TURN_DIGITS;
    int first_image[DIMENSIONS] = CORNER, first_weight[DIMENSIONS], first_result[DIMENSIONS];

    unsigned split = BLOCK_INDEX;
    UNROLL for (int d = DIMENSIONS - 1; d >= 0; d--) {
        int at = next_digit(&split, block_digits[d].size);
        first_image[d] += at * block_digits[d].images, first_result[d] = at * block_digits[d].results, first_weight[d] = 0;
    }
    first_weight[0] = first_result[2], first_weight[1] = first_result[1];
    if (SPLITS == 1) split = 0;

    float sums[PIXELS][FILTERS], next_images[IMAGE_TURNS], next_weights[WEIGHT_TURNS];
    LOAD_CHUNK(0);

    unsigned share = THREAD_INDEX;
    int own_images = 0, own_weights = WEIGHTS_PLACE / 4, own_results = 0;
    UNROLL for (int d = 0; d < 7; d++) {
        int at = next_digit(&share, lane_digits[d].size);
        own_images += at * lane_digits[d].images, own_weights += at * lane_digits[d].weights, own_results += at * lane_digits[d].results;
    }
    if (SHARES == 1) share = 0;
    UNROLL for (int p = 0; p < PIXELS; p++)
        UNROLL for (int f = 0; f < FILTERS; f++) sums[p][f] = 0.0f;

    _Pragma("unroll 1") for (int chunk = 1; chunk <= CHUNKS; chunk++) {
        EACH_IMAGE(first_image, STORE_IMAGE);
        EACH_WEIGHT(first_weight, STORE_WEIGHT);
        BARRIER();
        if (chunk < CHUNKS) LOAD_CHUNK(chunk);
        SOME_TURNS for (int passed = 0; passed < TURNS; passed += SHARES) {
            unsigned turn = passed + share;
            if (TURNS % SHARES && turn >= TURNS) break;
            int image_row = own_images, weight_row = own_weights;
            UNROLL for (int d = 0; d < 3; d++) {
                int at = next_digit(&turn, turn_digits[d].size);
                image_row += at * turn_digits[d].images, weight_row += at * turn_digits[d].weights;
            }
            float values[SPAN + 3], factors[FILTERS * SLIDE + 3];
            load_shared(values, vectors + image_row, SPAN);
            load_shared(factors, vectors + weight_row, FILTERS * SLIDE);
            UNROLL for (int s = 0; s < SLIDE; s++)
                UNROLL for (int f = 0; f < FILTERS; f++)
                    UNROLL for (int p = 0; p < PIXELS; p++) {
                        int x = p * STRIDE + s * DILATION - SPAN_START;
                        if (x >= 0 && x < SPAN) sums[p][f] += values[x] * factors[s * FILTERS + f];
                    }
        }
        BARRIER();
    }

    /* The meeting adds up the shares, and gives neighbouring filters to neighbouring threads. */
    own_results += share * FOLDS * SLICE;
    UNROLL for (int round = 0; round < ROUNDS; round++) {
#if SPLITS == 1
        float operands[RESULT_TURNS][OPERANDS][1];
#endif
        EACH_RESULT(first_result, PREPARE);
        if (round) BARRIER();
        UNROLL for (int p = 0; p < PIXELS_AT_ONCE; p++)
            UNROLL for (int f = 0; f < FILTERS; f++) shared[own_results + p * PIXEL_PITCH + f] = sums[round * PIXELS_AT_ONCE + p][f];
        BARRIER();
        EACH_RESULT(first_result, COMPLETE);
        first_result[5] += PIXELS_AT_ONCE;
    }
}
