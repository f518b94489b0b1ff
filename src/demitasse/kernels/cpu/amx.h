/* AMX's tile registers. The instructions are written in assembly, so that no other code is compiled for them.
 * A test that imitates them defines the macros. */

#ifndef TILE_LOAD
#define TILE_CONFIGURE(from) __asm__ volatile("ldtilecfg (%0)" : : "r"(from) : "memory")
#define TILE_CONFIGURATION(to) __asm__ volatile("sttilecfg (%0)" : : "r"(to) : "memory")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define TILE_LOAD(tile, from, stride) __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"((int64_t)(stride)) : "memory")
#define TILE_STORE(tile, to, stride) __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"((int64_t)(stride)) : "memory")
#define TILE_BFLOAT_PRODUCT(sums, left, right) __asm__ volatile("tdpbf16ps %%tmm" #right ", %%tmm" #left ", %%tmm" #sums : :)
#define TILE_BYTE_PRODUCT(sums, left, right) __asm__ volatile("tdpbusd %%tmm" #right ", %%tmm" #left ", %%tmm" #sums : :)
/* Linux's arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA). It makes signal frames larger, so it is asked late. */
#define TILE_PERMISSION() ({ \
    int64_t result = 158; \
    __asm__ volatile("syscall" : "+a"(result) : "D"(0x1023LL), "S"(18LL) : "rcx", "r11", "memory"); \
    result == 0; \
})
#endif

/* Eight tiles of 16 rows of 64 bytes. */
static const unsigned char shapes[64] __attribute__((aligned(64))) = {
    1, [16] = 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, [48] = 16, 16, 16, 16, 16, 16, 16, 16};

/* Each thread has its own configuration, and another library may have changed it. */
FUNCTION int has_tiles(void) {
    static int permission; /* 1 if it was given, and -1 if it was refused */
    int known = __atomic_load_n(&permission, __ATOMIC_ACQUIRE);
    if (!known) __atomic_store_n(&permission, known = TILE_PERMISSION() ? 1 : -1, __ATOMIC_RELEASE);
    if (known < 0) return 0;
    int64_t now[8] __attribute__((aligned(64))), differences = 0;
    TILE_CONFIGURATION(now);
    UNROLL for (int part = 0; part < 8; part++) differences |= now[part] ^ ((const int64_t *)shapes)[part];
    if (differences) TILE_CONFIGURE(shapes);
    return 1;
}
