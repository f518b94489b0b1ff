/* What cuda_like/hopper.h offers, as NVIDIA's PTX manual describes those instructions.

   A thread that waits lets the others run. Copies and products happen as late as they may, and until a load
   happens its target holds NaN. */

#define __grid_constant__
#define __cluster_dims__(...)
#define __shfl_sync(mask, value, lane) (value) /* which all lanes hold already */
#define __syncwarp() hopper::meet(2 + threadIdx.x / 32, 32)
#define aligned_shared (current->shared)
#define ADDRESS(place) (place)
#define WARPGROUP_PRODUCT(text, adds_operand, sums, left, right, adds, ...) hopper::start_product({text, sums, left, right, !!(adds)})

extern "C" char *strstr(const char *, const char *);
extern "C" int atoi(const char *);
static inline float __fdividef(float a, float b) { return a / b; }
static inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
static inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static inline void admit_next() {}
static inline float at_least(float value, float bound) { return bound > value ? bound : value; }
static inline float at_most(float value, float bound) { return bound < value ? bound : value; }

static inline unsigned nearest_byte(float value) { return value > 0 ? __builtin_rintf(value < 255 ? value : 255) : 0; }
static inline unsigned two_bytes(float low, float high) { return nearest_byte(low) | nearest_byte(high) << 8; }

static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (((unsigned long)high << 32 | low) >> (choices >> 4 * i & 7) * 8 & 255) << 8 * i;
    return result;
}

struct Pixel { int x, y, image; };
struct alignas(64) TensorMap : Mapped {};

namespace hopper {

struct Copy { const Mapped *map; char *shared; int at[4], tap[2]; bool is_im2col; unsigned group; void *barrier; };
struct Product { const char *text; void *sums; unsigned long long left, right; bool adds; unsigned group; };
struct Barrier { unsigned char arrivals, pending, parity; int bytes; };
struct Meeting { unsigned count, round; };

template <class Item, unsigned size> struct Queue {
    Item items[size];
    unsigned first, last, groups;
    void add(Item item) {
        if (last - first == size) misalign();
        item.group = groups, items[last++ % size] = item;
    }
    template <class Do> void finish(unsigned unfinished, Do work) {
        while (first != last && items[first % size].group + unfinished < groups) work(items[first++ % size]);
    }
};

static Copy loads[4096];
static unsigned load_count;
static Meeting meetings[8][34], cluster_meeting;
static Queue<Copy, 16> all_stores[8][32];
static Queue<Product, 16> all_products[8][512];

static inline auto &stores() { return all_stores[blockIdx.x % 8][threadIdx.x / 32]; }
static inline auto &products() { return all_products[blockIdx.x % 8][threadIdx.x]; }
static inline Barrier &barrier_at(unsigned place) { return *(Barrier *)(aligned_shared + place); }

static void meet(Meeting &meeting, unsigned threads) {
    unsigned round = meeting.round;
    if (++meeting.count == threads) meeting = {0, round + 1};
    current->has_moved = true;
    while (meeting.round == round) current->barrier();
}

static void meet(int number, int threads) { meet(meetings[blockIdx.x % 8][number], threads); }

static void count(Barrier &barrier, int arrivals, int bytes) {
    barrier.pending -= arrivals, barrier.bytes += bytes, current->has_moved = true;
    if (!barrier.pending && !barrier.bytes) barrier.pending = barrier.arrivals, barrier.parity ^= 1;
}

static inline unsigned shuffled(unsigned place, unsigned strip) { return place ^ (place >> 7 & (strip / 16 - 1)) << 4; }
static inline int strips_of(const Copy &copy) { return copy.map->box[1] * (copy.is_im2col ? 1 : copy.map->box[2]); }

static void transfer(Copy copy, bool is_store) {
    const Mapped &map = *copy.map;
    for (int strip = 0, *at = copy.at; strip < strips_of(copy); strip++) {
        int place[] = {at[0], at[1] + copy.tap[0], at[2] + copy.tap[1], at[3]};
        if (!copy.is_im2col) place[1] += strip % map.box[1], place[2] += strip / map.box[1];
        for (int byte = 0; byte < map.strip; byte += map.item, place[0]++) {
            char *global = map.start, *shared = copy.shared + shuffled(strip * map.strip + byte, map.strip);
            bool inside = true;
            for (int axis = 0; axis < 3 + copy.is_im2col; axis++)
                inside &= place[axis] >= 0 && place[axis] < map.sizes[axis], global += place[axis] * map.strides[axis];
            if (inside) __builtin_memcpy(is_store ? global : shared, is_store ? shared : global, map.item);
            else if (!is_store) __builtin_memset(shared, 0, map.item);
            if (map.is_tf32) *(unsigned *)shared += 1 << 12;
        }
        for (int axis = 0; copy.is_im2col && axis < 2; axis++) {
            if ((at[axis + 1] += map.steps[axis]) < map.sizes[axis + 1] + map.upper[axis]) break;
            at[axis + 1] = map.lower[axis], at[3] += axis;
        }
    }
}

static Copy placed(unsigned place, Copy copy) {
    if (place % (8 * copy.map->strip) || place + strips_of(copy) * copy.map->strip > current->shared_bytes) misalign();
    return copy.shared = aligned_shared + place, copy;
}

static void start_load(unsigned place, unsigned barrier, Copy copy) {
    copy = placed(place, copy), copy.barrier = &barrier_at(barrier);
    __builtin_memset(copy.shared, 255, strips_of(copy) * copy.map->strip);
    loads[load_count++] = copy, current->has_moved = true;
}

/* Element k of row or column mn, for a descriptor. */
static inline char *element(unsigned long long descriptor, bool is_across, int mn, int k, int item) {
    unsigned start = (descriptor & 0x3fff) * 16, leading = (descriptor >> 16 & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
    unsigned strip = 256 >> (descriptor >> 62), row = is_across ? k : mn, byte = (is_across ? mn : k) * item;
    return aligned_shared + shuffled(start + row / 8 * stride + row % 8 * strip + byte / strip * leading + byte % strip, strip);
}

static void multiply(Product product) {
    const char *text = product.text, *options = strstr(text, ", p, 1, 1, ");
    int columns = atoi(text + 4), depth = atoi(strstr(text, "k") + 1), item = 32 / depth, thread = threadIdx.x % 128;
    bool is_bfloat = strstr(text, "bf16"), crosses[] = {options && options[11] == '1', options && options[14] == '1'};
    auto value = [&](int side, int mn, int k) -> float {
        char *at = element(side ? product.right : product.left, crosses[side], mn, k, item);
        if (item == 1) return side ? *(signed char *)at : *(unsigned char *)at;
        if (item == 4) return __uint_as_float(*(unsigned *)at >> 13 << 13);
        return is_bfloat ? __uint_as_float(*(unsigned short *)at << 16) : float_from_half(*(unsigned short *)at);
    };
    float rows[2][32];
    for (int i = 0; i < 2 * depth; i++) rows[i % 2][i / 2] = value(0, thread / 32 * 16 + thread % 32 / 4 + i % 2 * 8, i / 2);
    for (int column = 0; column < columns / 4; column++) {
        float dots[2] = {}; /* exact for bytes too */
        for (int k = 0; k < depth; k++) {
            float factor = value(1, column / 2 * 8 + thread % 4 * 2 + column % 2, k);
            dots[0] += rows[0][k] * factor, dots[1] += rows[1][k] * factor;
        }
        for (int half = 0, i = column / 2 * 4 + column % 2; half < 2; half++, i += 2) {
            if (item == 1) ((int *)product.sums)[i] = (product.adds ? ((int *)product.sums)[i] : 0) + (int)dots[half];
            else ((float *)product.sums)[i] = (product.adds ? ((float *)product.sums)[i] : 0) + dots[half];
        }
    }
}

static inline void start_product(Product product) { products().add(product); }

} // namespace hopper

using hopper::meet;
#define meet_cluster() hopper::meet(hopper::cluster_meeting, CLUSTER * THREADS)
#define send(block, ...) send_to((block) - (int)(blockIdx.x % CLUSTER), __VA_ARGS__)

static inline bool is_elected() { return threadIdx.x % 32 == 0; }
static inline void publish() {}
static inline void prefetch_map(const TensorMap &) {}
static inline void open_products() {}
template <class Sum> static void pin(Sum &) {}

static inline void prefetch_bytes(const void *start, int bytes) {
    if (((unsigned long)start | bytes) % 16) misalign();
    (void)((const volatile char *)start)[bytes - 1];
}

static inline void create_barrier(unsigned place, unsigned char arrivals) { hopper::barrier_at(place) = {arrivals, arrivals}; }
static inline void arrive_expecting(unsigned barrier, int bytes) { hopper::count(hopper::barrier_at(barrier), 1, bytes); }
static inline void arrive(unsigned barrier) { arrive_expecting(barrier, 0); }

static void await_phase(unsigned place, int parity) {
    using namespace hopper;
    for (Barrier &barrier = barrier_at(place); barrier.parity == parity; current->barrier())
        for (unsigned i = load_count; i--;)
            if (loads[i].barrier == &barrier) {
                transfer(loads[i], false);
                count(barrier, 0, -strips_of(loads[i]) * loads[i].map->strip);
                loads[i] = loads[--load_count];
            }
}

static inline void send_to(int distance, unsigned place, unsigned barrier, const unsigned *words) {
    char *other = aligned_shared + distance * (long)current->shared_bytes;
    __builtin_memcpy(other + place, words, 16);
    hopper::count(*(hopper::Barrier *)(other + barrier), 0, -16);
}

static inline void load_box(unsigned place, const TensorMap &map, unsigned barrier, int a, int b, int c) {
    hopper::start_load(place, barrier, {&map, 0, {a, b, c}});
}
static inline void load_pixels(unsigned place, const TensorMap &map, unsigned barrier, int channel, Pixel first, int x, int y) {
    hopper::start_load(place, barrier, {&map, 0, {channel, first.x, first.y, first.image}, {x, y}, true});
}
static inline void store_box(unsigned place, const TensorMap &map, int a, int b, int c) {
    hopper::stores().add(hopper::placed(place, {&map, 0, {a, b, c}}));
}
static inline void store_pixels(unsigned place, const TensorMap &map, int channel, Pixel first) {
    hopper::stores().add(hopper::placed(place, {&map, 0, {channel, first.x, first.y, first.image}, {}, true}));
}

static inline void close_stores() { hopper::stores().groups++; }
template <int unfinished> static void await_stores() {
    if (is_elected()) hopper::stores().finish(unfinished, [](hopper::Copy copy) { hopper::transfer(copy, true); });
}

/* The lanes of a warp keep in step here, as they must on a card. */
static inline void close_products() { hopper::products().groups++; }
template <int unfinished> static void await_products() { hopper::products().finish(unfinished, hopper::multiply), __syncwarp(); }
