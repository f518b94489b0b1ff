/* Pooling and depthwise convolution with a small window, whose taps and strides are compiled in. The modes are those
 * of gather.c. A block of DOWN by ACROSS results shares the loads of its source pixels, and goes through the channels
 * in panels of WIDTH vectors. The weights lie as [panel][tap][PANEL].
 *
 * The units of work are the cache lines of channels in each line of blocks, so that small images too can be shared
 * out evenly. A task takes a range. */

#define SUM 0
#define LARGEST 1
#define WEIGHTED 3

#ifndef HAS_ZERO_POINT
#define HAS_ZERO_POINT 0
#define zero_point 0
#endif

#define PANEL (WIDTH * LANES)
#define SPAN_Y ((DOWN - 1) * STRIDE_Y + TAPS_Y)
#define SPAN_X ((ACROSS - 1) * STRIDE_X + TAPS_X)
#define EACH_PIXEL UNROLL for (int down = 0; down < DOWN; down++) UNROLL for (int across = 0; across < ACROSS; across++)
#define EACH_VECTOR UNROLL for (int vector = 0; vector < WIDTH; vector++)
#define ALL(span) ((1u << (span)) - 1)

/* A bit for each of `span` places from `first` on, which is set if the image has that place. */
FUNCTION unsigned inside(int first, int span, int size) { return ALL(MIN(size - first, span)) - ALL(MAX(-first, 0)); }

/* One panel. A block at an edge leaves out the lines and the columns whose bits are not set. */
FUNCTION void slide_block(Vector results[DOWN][ACROSS][WIDTH], const int is_at_edge, unsigned ys, unsigned xs, const SOURCE *line,
                          int64_t line_gap, int64_t gap, int count, const float *weights, float zero) {
    Vector factors[TAPS_Y][TAPS_X][WIDTH];
    EACH_PIXEL EACH_VECTOR results[down][across][vector] = splat(MODE == LARGEST ? -POSITIVE_INFINITY : 0);
    UNROLL for (int y = 0; y < SPAN_Y; y++, line += line_gap) {
        __asm__ volatile("" : "+r"(line), "+r"(weights), "+r"(ys), "+r"(xs)); /* or the compiler works ahead, and spills */
        if (MODE == WEIGHTED && y < TAPS_Y) UNROLL for (int x = 0; x < TAPS_X; x++) EACH_VECTOR {
            Vector factor = load(weights + (y * TAPS_X + x) * PANEL + vector * LANES);
            if (DOWN == 1) SETTLE(factor);
            factors[y][x][vector] = factor;
        }
        if (is_at_edge && __builtin_expect(!(ys >> y & 1), 0)) continue;
        const SOURCE *pixel = line;
        UNROLL for (int x = 0; x < SPAN_X; x++, pixel += gap) {
            __asm__("" : "+r"(pixel)); /* or each multiple of the gap takes a register */
            if (is_at_edge && __builtin_expect(!(xs >> x & 1), 0)) continue;
            EACH_VECTOR {
                Vector value = LOAD_ANY(pixel + vector * LANES, count);
                if (HAS_ZERO_POINT) value -= zero;
                SETTLE(value);
                EACH_PIXEL {
                    int tap_y = y - down * STRIDE_Y, tap_x = x - across * STRIDE_X;
                    if (tap_y < 0 || tap_y >= TAPS_Y || tap_x < 0 || tap_x >= TAPS_X) continue;
                    Vector result = results[down][across][vector];
                    result = MODE == LARGEST ? maximum(result, value) : MODE == SUM ? result + value : result + value * factors[tap_y][tap_x][vector];
                    IN_ORDER(result);
                    results[down][across][vector] = result;
                }
            }
        }
    }
}

ENTRY {
    int bands = divide_up(height, DOWN), units = divide_up(channels, LINE);
    int begin = share(lines * units, tasks, task), end = share(lines * units, tasks, task + 1);
    int64_t line_gap = (int64_t)source_width * channels;
    for (int line = begin / units; line * units < end; line++) {
        int64_t top = line % bands * DOWN, image = line / bands, source_y = top * STRIDE_Y - pad_y;
        int start = MAX(begin - line * units, 0) * LINE, stop = MIN(MIN(end - line * units, units) * LINE, channels);
        for (int64_t left = 0; left < width; left += ACROSS) {
            int64_t source_x = left * STRIDE_X - pad_x, first = (image * height + top) * width + left;
            unsigned ys = inside(source_y, SPAN_Y, source_height), xs = inside(source_x, SPAN_X, source_width);
            int is_inner = ys == ALL(SPAN_Y) && xs == ALL(SPAN_X);
            const SOURCE *corner = source + (image * source_height + source_y) * line_gap + source_x * channels;
            for (int64_t column = start; column < stop; column += PANEL) {
                int count = WHOLE ? LANES : stop - column;
                const float *taps = (const float *)weights + column * TAPS_Y * TAPS_X;
                Vector results[DOWN][ACROSS][WIDTH];
                if (is_inner) slide_block(results, 0, 0, 0, corner + column, line_gap, channels, count, taps, zero_point);
                else slide_block(results, 1, ys, xs, corner + column, line_gap, channels, count, taps, zero_point);
                /* Narrower vectors would ask for each cache line several times, which costs more than it saves. */
                if (LANES == LINE) EACH_PIXEL FETCH(first + down * width + across + ACROSS, column);
                EACH_PIXEL if ((!down || top + down < height) && (!across || left + across < width))
                    EACH_VECTOR FINISH(results[down][across][vector], count, first + down * width + across, column + vector * LANES);
            }
        }
    }
}
