/* The functions of library.h. A tile's sums take all registers but those for one row of `right`. */

#define HEIGHT(width) MIN((REGISTERS - 1 - (width)) / (width), (width) > 1 ? TALLEST : 8)

FUNCTION void multiply(const Tile *tile, const int width, const int height) {
    Vector sums[TALLEST][WIDEST];
    sum_products(tile, sums, width, height, 1, 0);
    float *to = tile->sums;
    /* Adding afterwards, not starting from the old sums, keeps the rounding error of long sums small. */
    if (tile->adds)
        UNROLL for (int row = 0; row < height; row++)
            UNROLL for (int column = 0; column < width; column++) sums[row][column] += load(to + (row * width + column) * LANES);
    UNROLL for (int row = 0; row < height; row++)
        UNROLL for (int column = 0; column < width; column++) store(to + (row * width + column) * LANES, sums[row][column]);
}

#define HEIGHTS(do, width) \
    do(width, 1) do(width, 2) do(width, 3) do(width, 4) do(width, 5) \
    do(width, 6) do(width, 7) do(width, 8) do(width, 9) do(width, 10)
#if REGISTERS == 32 /* `widest` of library.py */
#define SIZES(do) HEIGHTS(do, 1) HEIGHTS(do, 2) HEIGHTS(do, 3) HEIGHTS(do, 4)
#else
#define SIZES(do) HEIGHTS(do, 1) HEIGHTS(do, 2)
#endif
#define DEFINE(width, height) \
    static void multiply_##height##x##width(const Tile *tile) { if (height <= HEIGHT(width)) multiply(tile, width, height); }
#define LIST(width, height) [width][height] = multiply_##height##x##width,
SIZES(DEFINE)

/* Winograd's transforms evaluate polynomials at 0, at pairs of points p and -p, and at infinity. PAIRS has
 * the p for each number of pairs, and INTO_POINTS the matrices. Terms that are zero are compiled away. */
static const float pairs[4][3] = PAIRS, into[4][8][8] = INTO_POINTS;

#define EACH_VECTOR \
    const Points source = *from, target = *to; \
    for (int line = 0; line < lines; line++) \
        for (int column = 0; column < vectors * LANES; column += LANES)
#define AT(points, point) (points.start + line * points.line_stride + column + (point) * points.point_stride)

/* Every other term of a row of the matrix. Its last coefficient is one. */
FUNCTION Vector alternate_terms(const float *row, const Vector *values, const int last) {
    Vector sum = values[last];
    UNROLL for (int index = last - 2; index >= 0; index -= 2)
        if (row[index] != 0) sum += row[index] * values[index];
    return sum;
}

FUNCTION void into_points(const Points *from, const Points *to, int lines, int vectors, const int count) {
    const int size = 2 * count + 2;
    EACH_VECTOR {
        Vector values[8];
        UNROLL for (int point = 0; point < size; point++) values[point] = load(AT(source, point));
        store(AT(target, 0), alternate_terms(into[count][0], values, size - 2));
        UNROLL for (int pair = 0; pair < count; pair++) {
            const float *row = into[count][2 * pair + 1], p = pairs[count][pair];
            Vector even = alternate_terms(row, values, size - 2), odd = alternate_terms(row + 1, values, size - 3);
            store(AT(target, 2 * pair + 1), even + p * odd);
            store(AT(target, 2 * pair + 2), even - p * odd);
        }
        store(AT(target, size - 1), alternate_terms(into[count][size - 1], values, size - 1));
    }
}

FUNCTION void out_of_points(const Points *from, const Points *to, int lines, int vectors, int outputs, const int count) {
    const int size = 2 * count + 2;
    EACH_VECTOR {
        Vector folded[2][3], first = load(AT(source, 0)), last = load(AT(source, size - 1));
        float powers[3];
        UNROLL for (int pair = 0; pair < count; pair++) {
            Vector plus = load(AT(source, 2 * pair + 1)), minus = load(AT(source, 2 * pair + 2));
            folded[0][pair] = plus + minus, folded[1][pair] = plus - minus, powers[pair] = 1;
            first += folded[0][pair];
        }
        store(AT(target, 0), first);
        UNROLL for (int output = 1; output < size - 1; output++) {
            Vector sum = splat(-0.0f); /* adding to this is free */
            UNROLL for (int pair = 0; pair < count; pair++) sum += (powers[pair] *= pairs[count][pair]) * folded[output % 2][pair];
            if (output == outputs - 1) {
                store(AT(target, output), sum + last);
                break;
            }
            store(AT(target, output), sum);
        }
    }
}

/* For an axis with one tap, which has one point. */
static void copy_point(const Points *from, const Points *to, int lines, int vectors, int outputs) {
    EACH_VECTOR store(AT(target, 0), load(AT(source, 0)));
}

#define TRANSFORMS(size) \
    static void into_##size(const Points *from, const Points *to, int lines, int vectors, int outputs) { \
        into_points(from, to, lines, vectors, size / 2 - 1); \
    } \
    static void out_of_##size(const Points *from, const Points *to, int lines, int vectors, int outputs) { \
        out_of_points(from, to, lines, vectors, outputs, size / 2 - 1); \
    }
TRANSFORMS(4)
TRANSFORMS(6)
TRANSFORMS(8)

const Library inner_loops = {
    {0, HEIGHT(1), HEIGHT(2), HEIGHT(3), HEIGHT(4)},
    {SIZES(LIST)},
    {copy_point, 0, into_4, into_6, into_8},
    {copy_point, 0, out_of_4, out_of_6, out_of_8},
};
