/* Each pixel of the result combines some pixels of the source, channel by channel. This is pooling, its
 * gradients, depthwise convolution, and col2im.
 *
 * For each coordinate on each of three axes, `spans` has the first and the end of its entries in `entries`.
 * An entry adds its `at` to a pixel's address, and its `tap` to a number that the modes use in their own way.
 */

#define SUM 0
#define LARGEST 1
#define PLACE 2    /* the `tap` of the first largest value */
#define WEIGHTED 3 /* the sum of the values times `extra[tap]` */
#define MATCHING 4 /* the sum of the values whose PLACE, in `extra`, is this pixel */

typedef struct { int at, tap; } Entry;
typedef struct { int first, end; } Span;

#define EACH_VECTOR UNROLL for (int index = 0; index < vectors; index++)

FUNCTION void combine(Vector *results, const int vectors, int count, const SOURCE *values, const float *extra,
                      const Entry *entries, Span deep, Span down, Span across, int place) {
    Vector best[4];
    int is_empty = deep.first == deep.end || down.first == down.end || across.first == across.end;
    int first_tap = is_empty ? -1 : entries[deep.first].tap + entries[down.first].tap + entries[across.first].tap;
    EACH_VECTOR {
        best[index] = splat(-POSITIVE_INFINITY);
        results[index] = MODE == PLACE ? splat(first_tap) : MODE == LARGEST && !is_empty ? best[index] : splat(0);
    }
    for (int z = deep.first; z < deep.end; z++)
        for (int y = down.first; y < down.end; y++) {
            int64_t row_at = entries[z].at + entries[y].at, row_tap = entries[z].tap + entries[y].tap;
            for (const Entry *x = entries + across.first; x < entries + across.end; x++) EACH_VECTOR {
                int64_t at = row_at + x->at + index * LANES, tap = row_tap + x->tap;
                Vector value = LOAD_ANY(values + at, count);
                if (MODE == SUM) results[index] += value;
                if (MODE == LARGEST) results[index] = maximum(results[index], value);
                if (MODE == WEIGHTED) results[index] += value * load_some(extra + tap + index * LANES, count);
                if (MODE == MATCHING) results[index] += choose(load_some(extra + at, count) == (float)place, value, splat(0));
                if (MODE == PLACE) {
                    results[index] = choose(value > best[index], splat(tap), results[index]);
                    best[index] = maximum(best[index], value);
                }
            }
        }
}

ENTRY {
    const Span *deep = (const Span *)spans, *down = deep + depth, *across = down + height;
    for (int line = share(lines, tasks, task), end = share(lines, tasks, task + 1); line < end; line++) {
        int y = line % height, z = line / height % depth;
        int64_t image = (int64_t)(line / height / depth) * image_stride;
        const SOURCE *values = source + image;
        const float *own = (const float *)extra + (MODE == MATCHING ? image : 0);
        for (int x = 0; x < width; x++) {
            int row = first_row + line * width + x, place = (z * height + y) * width + x;
            for (int column = 0; column < channels;) {
                Vector results[4];
                int left = channels - column, done = left >= 4 * LANES ? 4 : left >= 2 * LANES ? 2 : 1;
#define COMBINE(vectors, count) \
    combine(results, vectors, count, values + column, own + column, (const Entry *)entries, deep[z], down[y], across[x], place)
                if (done == 4) COMBINE(4, LANES);
                else if (done == 2) COMBINE(2, LANES);
                else COMBINE(1, left);
                for (int index = 0; index < done; index++, column += LANES) FINISH(results[index], channels - column, row, column);
            }
        }
    }
}
