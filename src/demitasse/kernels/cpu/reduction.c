/* Sums, dot products and maxima. Each row of the result comes from the terms that a table lists, in parts.
 *
 * Without ALONG, a term is a row of `columns` neighbours, which stay apart. With it, a term is a run of
 * `length` neighbours that are reduced too, and the result has one column for each of the table's rows.
 */

#if KIND == 'm'
#define NOTHING splat(-POSITIVE_INFINITY)
#define JOIN(a, b) maximum(a, b)
#else
#define NOTHING splat(0)
#define JOIN(a, b) ((a) + (b))
#endif

#if KIND == 'd'
#define TERM(at, count) (LOAD_FLOATS(x_row + x_terms[term] + (at), count) * LOAD_FLOATS(y_row + y_terms[term] + (at), count))
#else
#define TERM(at, count) LOAD_FLOATS(x_row + x_terms[term] + (at), count)
#endif

#define SPAN 1024 /* columns in a piece of work */

ENTRY {
    int spans = divide_up(columns, SPAN), pieces = parts * rows * spans;
    for (int piece = share(pieces, tasks, task), end = share(pieces, tasks, task + 1); piece < end; piece++) {
        int row = piece / spans % rows, part = piece / spans / rows;
        const __typeof__(*x) *x_row = x + x_offset + x_rows[row];
#if KIND == 'd'
        const __typeof__(*y) *y_row = y + y_offset + y_rows[row];
#endif
        int first = share(terms, parts, part), last = share(terms, parts, part + 1);
#if ALONG
        Vector total = NOTHING;
        for (int term = first; term < last; term++) {
            Vector sums[4] = {NOTHING, NOTHING, NOTHING, NOTHING};
            int done = 0, size = term == terms - 1 ? last_length : length;
            for (; done + 4 * LANES <= size; done += 4 * LANES)
                UNROLL for (int index = 0; index < 4; index++) sums[index] = JOIN(sums[index], TERM(done + index * LANES, LANES));
            for (; done < size; done += LANES) {
                Vector value = TERM(done, size - done);
                if (KIND == 'm') for (int lane = size - done; lane < LANES; lane++) value[lane] = -POSITIVE_INFINITY;
                total = JOIN(total, value);
            }
            total = JOIN(total, JOIN(JOIN(sums[0], sums[1]), JOIN(sums[2], sums[3])));
        }
        float result = KIND == 'm' ? total[0] : sum_of_lanes(total);
        if (KIND == 'm') EACH_LANE result = MAX(result, total[lane]);
        FINISH(splat(result), 1, part * rows + row, 0);
#else
        /* The sums stay in the cache, so that memory is read in order however long a row is. */
        int left = piece % spans * SPAN, width = MIN(SPAN, columns - left);
        Vector sums[SPAN / LANES];
        for (int done = 0; done < width; done += LANES) sums[done / LANES] = NOTHING;
        for (int start = first; start < last; start += 8)
            for (int done = 0; done < width; done += LANES) {
                Vector sum = NOTHING;
                if (start + 8 <= last) UNROLL for (int term = start; term < start + 8; term++) sum = JOIN(sum, TERM(left + done, width - done));
                else for (int term = start; term < last; term++) sum = JOIN(sum, TERM(left + done, width - done));
                sums[done / LANES] = JOIN(sums[done / LANES], sum);
            }
        for (int done = 0; done < width; done += LANES) FINISH(sums[done / LANES], width - done, part * rows + row, left + done);
#endif
    }
}
