/* Exact products of bytes on x86 without VNNI. Its vpmaddubsw adds two products in 16 bits, where they may saturate.
 * But weights are at most 128 in size, so 16 bits hold any products whose bytes of `left` add up to 256 or less.
 * After a ReLU most bytes are small, and a group of several words stays within that.
 *
 * `prepare` takes the words that would not out of their rows, and lists them after the last row. Their products are
 * added one by one. How long the groups are follows from how many words that would leave. */

#define HEIGHT 6
#define EVEN_BYTES 0x00ff00ff
#define EACH_VECTOR UNROLL for (int at = 0; at < width; at++)

typedef unsigned Unsigned __attribute__((vector_size(4 * LANES), aligned(4)));
typedef struct {
    int group, count; /* words, and extras */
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
    if (group > 1) halves += (Unsigned)SHUFFLED(0xb1, halves);
    if (group > 2) halves += (Unsigned)SHUFFLED(0x4e, halves);
    return bits_of_nonzero((Vector)(EXCESS(halves) != 0));
}

/* The longest group that is seldom too large in some of the rows. */
FUNCTION int best_group(int rows, int words, const int *left, int64_t pitch) {
    int group = 4;
    for (; group > 1; group /= 2) {
        int large = 0, all = 0;
        for (int row = 3 % rows; row < rows; row += 8)
            for (int word = 0; word + LANES <= words; word += LANES, all += LANES)
                large += __builtin_popcount(in_large_groups(left + row * pitch + word, group));
        if (large <= all / 8) break;
    }
    return group;
}

static void prepare(int rows, int words, int *left, int64_t pitch) {
    Rest *rest = (Rest *)(left + rows * pitch);
    struct Extra *extra = rest->extras;
    const int group = rest->group = best_group(rows, words, left, pitch);
    for (int row = 0; row < rows; row++, left += pitch)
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
FUNCTION void tile(const int height, const int width, int words, int group, const int *left, int64_t pitch,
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

static void multiply(int rows, int columns, int words, const int *left, int64_t pitch, const char *panels, int *sums) {
    const Rest *rest = (const Rest *)(left + rows * pitch);
    int tiles = divide_up(rows, HEIGHT), step = divide_up(PANEL * 4, tiles);
    for (; columns > 0; columns -= PANEL, sums += PANEL, panels += (int64_t)words * PANEL * 4) {
        const Integers *panel = (const Integers *)panels;
        const char *ahead = panels + (int64_t)words * PANEL * 4;
        for (int row = 0, height; row < rows; row += height, ahead += (int64_t)step * words) {
            height = rows - row >= HEIGHT + 3 ? HEIGHT : rows - row > HEIGHT ? 4 : rows - row;
#define OF_HEIGHT(number) \
    case number: tile(number, WIDTH, words, rest->group, left + row * pitch, pitch, panel, sums + row * BAND, ahead, step); break;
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
