/* Lays weights out in panels, a task for each. `places` has where each term of a sum is in a filter, or -1.
 * `starts` gets what takes the zero point out of a filter's sums, and then whether each panel has only small pairs. */

ENTRY {
    int group = task / panels, first = task % panels * PANEL;
    WEIGHT *panel = (WEIGHT *)packed + (int64_t)task * terms * PANEL;
    int are_small = 1;
    for (int column = 0; column < PANEL; column++) {
        int is_real = first + column < filters, total = 0, last = 0;
        const signed char *filter = weights + (int64_t)(group * filters + (is_real ? first + column : 0)) * filter_size;
        for (int64_t term = 0; term < terms; term++) {
            int weight = is_real && places[term] >= 0 ? filter[places[term]] : 0;
            panel[(term / TERMS * PANEL + column) * TERMS + term % TERMS] = weight;
            are_small &= term % 2 == 0 || (unsigned)(last + weight + 128) <= 256;
            total += last = weight;
        }
        starts[task * PANEL + column] = -zero_point * total;
    }
    starts[all_panels * PANEL + task] = are_small;
}
