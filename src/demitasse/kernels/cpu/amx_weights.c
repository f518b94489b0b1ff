/* Rounds the right operand of amx_product.c and lays it out in panels, with zeros past its ends. A task takes a
 * range of the tiles. ALONG says that the terms are neighbours in memory, and ACROSS that the columns are. */

FUNCTION Integers rounded(Vector values) {
    Bfloats narrow = to_bfloats(values);
    return load_bfloat_bits((const Bfloat *)&narrow, LANES);
}

ENTRY {
    int tiles = groups * panels * steps * 2;
    for (int tile = share(tiles, tasks, task), end = share(tiles, tasks, task + 1); tile < end; tile++) {
        int first = tile / 2 % steps * SIDE, panel = tile / 2 / steps, column = panel % panels * SIDE + tile % 2 * 16;
        int count = MAX(columns - column, 0);
        const float *from = right + right_offset + (int64_t)(panel / panels) * group_stride + (int64_t)column * column_stride;
        Integers *to = (Integers *)packed + (int64_t)tile * 16;
        if (ALONG && count >= 16 && first + SIDE <= terms) {
            union { Bfloats halves[2]; Integers whole; } row;
            Integers rows[16];
            UNROLL for (int64_t index = 0; index < 16; index++) {
                UNROLL for (int half = 0; half < 2; half++) row.halves[half] = to_bfloats(load(from + index * column_stride + first + half * 16));
                rows[index] = row.whole;
            }
            transpose(rows);
            UNROLL for (int word = 0; word < 16; word++) to[word] = rows[word];
            continue;
        }
        for (int word = 0; word < 16; word++) {
            Integers pair[2] = {{0}, {0}};
            UNROLL for (int half = 0; half < 2; half++) {
                int term = first + 2 * word + half;
                if (term < terms) pair[half] = rounded(ACROSS ? load_some(from + places[term], count) : LOAD_SPREAD(from + places[term], column_stride, count));
            }
            to[word] = words_of(pair[0], pair[1]);
        }
    }
}
