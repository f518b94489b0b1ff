/* The instructions of compute capability 9.0: barriers in shared memory, the copy engine, and products of
   warpgroups. A place is a number of bytes from the start of the block's shared memory. */

#ifdef __CUDA_ARCH__

typedef struct {
    int x, y, image;
} Pixel;

struct __align__(64) TensorMap {
    char opaque[128];
};

extern __shared__ __align__(1024) char aligned_shared[];
#define ADDRESS(place) ((unsigned)__cvta_generic_to_shared(aligned_shared) + (place))

/* Lets the next kernel start now, and not when this one's blocks end. Its blocks take room while they wait,
   so this pays only if it has work to do before `await_inputs`. */
FUNCTION void admit_next() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }

/* True for one lane of a whole warp, and always the same one. */
FUNCTION bool is_elected() {
    unsigned elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

/* A barrier's phase ends when enough threads have arrived, and all bytes that they expect have been copied. */
FUNCTION void create_barrier(unsigned place, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(ADDRESS(place)), "r"(arrivals) : "memory");
}

FUNCTION void arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(ADDRESS(barrier)) : "memory");
}

FUNCTION void arrive_expecting(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(ADDRESS(barrier)), "r"(bytes) : "memory");
}

/* Waits for the end of the last phase of this parity. A new barrier has just ended an odd one. */
FUNCTION void await_phase(unsigned barrier, int parity) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
                 ::"r"(ADDRESS(barrier)), "r"(parity) : "memory");
}

/* So many threads of the block meet. */
FUNCTION void meet(int number, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory"); }

/* All threads of all blocks of a cluster meet, and then see each other's barriers. */
FUNCTION void meet_cluster() { asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory"); }

/* Writes 16 bytes to another block of the cluster, whose barrier counts them. */
FUNCTION void send(int block, unsigned place, unsigned barrier, const unsigned *words) {
    asm volatile("{ .reg .b32 to, counter; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 counter, %2, %0;"
                 " st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, [counter]; }"
                 ::"r"(block), "r"(ADDRESS(place)), "r"(ADDRESS(barrier)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}

/* Lets the copy engine see what this thread has written to shared memory. */
FUNCTION void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

FUNCTION void prefetch_map(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

FUNCTION void prefetch_bytes(const void *start, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes) : "memory");
}

/* Coordinates are given innermost first. What lies outside an array is read as zero, and is not written. */
FUNCTION void load_box(unsigned place, const TensorMap &map, unsigned barrier, int a, int b, int c) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];"
                 ::"r"(ADDRESS(place)), "l"(&map), "r"(ADDRESS(barrier)), "r"(a), "r"(b), "r"(c) : "memory");
}

FUNCTION void store_box(unsigned place, const TensorMap &map, int a, int b, int c) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];"
                 ::"r"(ADDRESS(place)), "l"(&map), "r"(a), "r"(b), "r"(c) : "memory");
}

/* One tap of successive windows, of which the first has its corner at `first`. */
FUNCTION void load_pixels(unsigned place, const TensorMap &map, unsigned barrier, int channel, Pixel first, int tap_x, int tap_y) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
                 ::"r"(ADDRESS(place)), "l"(&map), "r"(ADDRESS(barrier)), "r"(channel), "r"(first.x), "r"(first.y),
                 "r"(first.image), "h"((unsigned short)tap_x), "h"((unsigned short)tap_y) : "memory");
}

FUNCTION void store_pixels(unsigned place, const TensorMap &map, int channel, Pixel first) {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group [%1, {%2, %3, %4, %5}], [%0];"
                 ::"r"(ADDRESS(place)), "l"(&map), "r"(channel), "r"(first.x), "r"(first.y), "r"(first.image) : "memory");
}

FUNCTION void close_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/* Waits until this thread's closed groups of stores have been read, except for the last few. */
template <int unfinished> FUNCTION void await_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(unfinished) : "memory");
}

/* A warpgroup starts to add a product to its sums, or without `adds` to replace them. The text names the sums
   as its first operands, then the two descriptors, and the predicate p. */
#define WARPGROUP_PRODUCT(text, adds_operand, sums, left, right, adds, ...)                                       \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " adds_operand ", 0; wgmma.mma_async.sync.aligned." text "; }" \
                 : __VA_ARGS__ : "l"(left), "l"(right), "r"(adds))

FUNCTION void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FUNCTION void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int unfinished> FUNCTION void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(unfinished) : "memory");
}

/* Keeps the compiler from moving the use of a sum across the waits. */
FUNCTION void pin(float &sum) { asm volatile("" : "+f"(sum)::"memory"); }
FUNCTION void pin(int &sum) { asm volatile("" : "+r"(sum)::"memory"); }

/* The nearest of 0 to 255 for each, with NaN as 0. The assembler makes one instruction of this. */
FUNCTION unsigned two_bytes(float low, float high) {
    unsigned bits;
    asm("{ .reg .s32 a, b; cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.pack.sat.u8.s32.b32 %0, b, a, 0; }"
        : "=r"(bits) : "f"(low), "f"(high));
    return bits;
}

/* These keep NaN. */
FUNCTION float at_least(float value, float bound) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound)); return value; }
FUNCTION float at_most(float value, float bound) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound)); return value; }

#endif
