/* Exact products of bytes on x86 without VNNI. Its vpmaddubsw adds two products in 16 bits, where they may saturate.
 * But weights are at most 128 in size, so 16 bits hold any products whose bytes of `left` add up to 256 or less.
 * After a ReLU most bytes are small, and a group of several words stays within that.
 *
 * `prepare` takes the words that would not out of their rows, and lists them after the last row. Their products are
 * added one by one. How long the groups are follows from how many words that would leave. If even short groups would
 * leave many, the words go one by one through integer_library.c, which needs weights in small pairs. Failing that,
 * the rows are widened to 16 bits in the list's place, and the weights as they are read. */

#define EVEN_BYTES 0x00ff00ff
#define EACH_VECTOR UNROLL for (int at = 0; at < width; at++)

typedef unsigned Unsigned __attribute__((vector_size(4 * LANES), aligned(4)));
typedef struct {
    int group, count; /* words, or 0 if they are widened; and extras */
    struct Extra { short row; unsigned short word; unsigned value; } extras[];
} Rest;

/* Two sums of 16 bits, of the bytes in each half of a word. The top bit of each then says whether it is past 256. */
#define HALVES(word) (((word) & EVEN_BYTES) + ((word) >> 8 & EVEN_BYTES))
#define EXCESS(halves) ((halves) + 0x7eff7eff & 0x80008000)

#define X86(name, left, right) ({ Integers out; __asm__(name " %2, %1, %0" : "=v"(out) : "v"(left), "vm"(right)); out; })
#define SHUFFLED(order, value) ({ Integers out; __asm__("vpshufd $" #order ", %1, %0" : "=v"(out) : "v"(value)); out; })

/* A bit for each word of a vector, which is set if its group is too large. */
FUNCTION unsigned in_large_groups(const int *words, int group) {
    Unsigned halves = HALVES(*(const Unsigned *)words);
    halves += (Unsigned)SHUFFLED(0xb1, halves);
    if (group > 2) halves += (Unsigned)SHUFFLED(0x4e, halves);
    return bits_of_nonzero((Vector)(EXCESS(halves) != 0));
}

/* The cheapest way, judged by some of the rows. Costs are in tenths of a cycle for a word, as measured on a Zen 3. A
 * large group costs mostly mispredicted branches, which few columns cannot make up for. */
FUNCTION int best_group(int rows, int columns, int words, const int *left, int64_t pitch, int has_small_pairs) {
    int64_t panels = divide_up(columns, PANEL), all = 0, large_fours = 0, large_twos = 0;
    for (int row = 3 % rows; row < rows; row += 8)
        for (int word = 0; word < words; word += LANES, all += LANES) {
            unsigned real = ~(-1u << MIN(words - word, LANES));
            large_fours += __builtin_popcount(in_large_groups(left + row * pitch + word, 4) & real);
            large_twos += __builtin_popcount(in_large_groups(left + row * pitch + word, 2) & real);
        }
    int64_t singly = (has_small_pairs ? 21 : 30) * panels * all;
    /* Where many groups are large, most of their words are too. */
    int64_t fours = 2 * large_fours > all ? singly : (15 * panels + 5) * all + (550 + 50 * panels) * large_fours / 4;
    int64_t twos = 3 * large_twos > all ? singly : (19 * panels + 5) * all + (450 + 50 * panels) * large_twos / 2;
    return singly <= MIN(fours, twos) ? has_small_pairs : fours <= twos ? 4 : 2;
}

/* Each row becomes its words' even bytes, and then their odd ones. */
FUNCTION void widen(int rows, int words, const int *left, int64_t pitch, int *pairs) {
    for (int row = 0; row < rows; row++, left += pitch, pairs += 2 * pitch)
        for (int64_t word = 0; word < words; word += LANES) {
            Unsigned bytes = *(const Unsigned *)(left + word);
            *(Unsigned *)(pairs + word) = bytes & EVEN_BYTES, *(Unsigned *)(pairs + pitch + word) = bytes >> 8 & EVEN_BYTES;
        }
}

static void prepare(int rows, int columns, int words, int *left, int64_t pitch, int has_small_pairs) {
    Rest *rest = (Rest *)(left + rows * pitch);
    struct Extra *extra = rest->extras;
    const int group = rest->group = best_group(rows, columns, words, left, pitch, has_small_pairs);
    if (!group) widen(rows, words, left, pitch, (int *)extra);
    else if (group > 1) for (int row = 0; row < rows; row++, left += pitch)
        for (int start = 0; start < words; start += LANES)
            for (unsigned bits = in_large_groups(left + start, group); bits;) {
                int first = __builtin_ctz(bits);
                bits &= -1u << (first + group);
                for (unsigned word = start + first, end = MIN(word + group, words), total = 0; word < end; word++) {
                    unsigned value = left[word];
                    if (EXCESS(HALVES(value))) *extra++ = (struct Extra){row, word, value & ~EVEN_BYTES}, value &= EVEN_BYTES;
                    unsigned moves = -(EXCESS(total + HALVES(value)) != 0);
                    *extra = (struct Extra){row, word, value};
                    extra += moves & 1, left[word] = value &= ~moves, total += HALVES(value);
                }
            }
    rest->count = extra - rest->extras;
}

FUNCTION void add_pairs(int *sums, Integers pairs) { *(Integers *)sums += X86("vpmaddwd", pairs, (Integers){0} + 0x10001); }

FUNCTION void multiply_word(Integers pairs[HEIGHT][WIDTH], const int height, const int width, const int adds,
                            const int *left, int64_t pitch, const Integers *panel) {
    Integers weights[WIDTH];
    EACH_VECTOR {
        weights[at] = panel[at];
        SETTLE(weights[at]);
    }
    UNROLL for (int row = 0; row < height; row++) {
        Integers value = left[row * pitch] + (Integers){0};
        EACH_VECTOR {
            Integers products = X86("vpmaddubsw", value, weights[at]);
            pairs[row][at] = adds ? (Integers)((Shorts)pairs[row][at] + (Shorts)products) : products;
            IN_ORDER(pairs[row][at]);
        }
    }
}

/* While it works on one panel, it fetches its share of the next: from `ahead` on, `step` bytes for each word. */
FUNCTION void tile_of_groups(const int height, const int width, int words, int group, const int *left, int64_t pitch,
                   const Integers *panel, int *sums, const char *ahead, int64_t step) {
    UNROLL for (int row = 0; row < height; row++) EACH_VECTOR ((Integers *)(sums + row * BAND))[at] = (Integers){0};
    for (const int *end = left + words; left < end; ahead += step * group) {
        Integers pairs[HEIGHT][WIDTH];
        const int *last = left + group;
        prefetch(ahead);
        multiply_word(pairs, height, width, 0, left, pitch, panel);
        while (panel += WIDTH, ++left < last) multiply_word(pairs, height, width, 1, left, pitch, panel);
        __asm__ volatile("" : "+r"(sums)); /* or the compiler keeps copies of the sums on the stack */
        UNROLL for (int row = 0; row < height; row++) EACH_VECTOR add_pairs(sums + row * BAND + at * LANES, pairs[row][at]);
    }
}

FUNCTION void tile_of_pairs(const int height, const int width, int words, const int *pairs, int64_t pitch,
                            const Integers *panel, int *sums, const char *ahead, int64_t step) {
    Integers totals[HEIGHT][WIDTH], weights[WIDTH];
    UNROLL for (int row = 0; row < height; row++) EACH_VECTOR totals[row][at] = (Integers){0};
    for (const int *end = pairs + words; pairs < end; pairs++, panel += WIDTH, ahead += step) {
        prefetch(ahead);
        UNROLL for (int odd = 0; odd < 2; odd++) {
            __asm__ volatile("" : "+r"(panel)); /* or the compiler keeps the words in registers that the sums need */
            EACH_VECTOR weights[at] = (Integers)((Shorts)panel[at] << (odd ? 0 : 8) >> 8);
            UNROLL for (int row = 0; row < height; row++) {
                Integers value = pairs[(2 * row + odd) * pitch] + (Integers){0};
                EACH_VECTOR {
                    totals[row][at] = add_products_of_pairs(totals[row][at], value, weights[at]);
                    SETTLE(totals[row][at]);
                }
            }
        }
    }
    UNROLL for (int row = 0; row < height; row++) EACH_VECTOR ((Integers *)(sums + row * BAND))[at] = totals[row][at];
}

static void multiply(int rows, int columns, int words, const int *left, int64_t pitch, const char *panels, int *sums) {
    const Rest *rest = (const Rest *)(left + rows * pitch);
    if (rest->group == 1) return in_vectors(rows, columns, words, left, pitch, panels, sums);
    int tiles = divide_up(rows, HEIGHT), step = divide_up(PANEL * 4, tiles);
    for (; columns > 0; columns -= PANEL, sums += PANEL, panels += (int64_t)words * PANEL * 4) {
        const Integers *panel = (const Integers *)panels;
        const char *ahead = panels + (int64_t)words * PANEL * 4;
        for (int row = 0, height; row < rows; row += height, ahead += (int64_t)step * words) {
            height = rows - row >= HEIGHT + 3 ? HEIGHT : rows - row > HEIGHT ? 4 : rows - row;
#define OF_HEIGHT(number) \
    case number: \
        if (rest->group) tile_of_groups(number, WIDTH, words, rest->group, left + row * pitch, pitch, panel, sums + row * BAND, ahead, step); \
        else tile_of_pairs(number, WIDTH, words, (const int *)rest->extras + 2 * row * pitch, pitch, panel, sums + row * BAND, ahead, step); \
        break;
            switch (height) { OF_HEIGHT(1) OF_HEIGHT(2) OF_HEIGHT(3) OF_HEIGHT(4) OF_HEIGHT(5) OF_HEIGHT(6) }
        }
        for (const struct Extra *extra = rest->extras, *end = extra + rest->count; extra < end; extra++) {
            Integers value = (int)extra->value + (Integers){0};
            int *own = sums + extra->row * BAND;
            const Integers *weights = panel + extra->word * WIDTH;
            UNROLL for (int at = 0; at < WIDTH; at++) add_pairs(own + at * LANES, X86("vpmaddubsw", value, weights[at]));
        }
    }
}

const Library integer_loops = {multiply, prepare};
