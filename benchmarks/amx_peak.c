/* AMX's arithmetic peak on factors of BYTES bytes: products of tiles that never leave their registers. */

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INSTRUCTION_OPERATIONS (2 * 16 * 16 * 64 / BYTES)
#if BYTES == 1
#define PRODUCT(tiles) "tdpbusd " tiles "\n"
#else
#define PRODUCT(tiles) "tdpbf16ps " tiles "\n"
#endif

static const unsigned char shapes[64] = {
    1, [16] = 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, [48] = 16, 16, 16, 16, 16, 16, 16, 16};

/* The threads share out the operations. The factors are random, since zeros would let the clock run faster. */
void spend(long operations) {
    if (syscall(SYS_arch_prctl, 0x1023, 18)) abort(); /* the permission to use the tiles */
    unsigned short factors[512];
    for (int index = 0; index < 512; index++) factors[index] = BYTES == 1 ? rand() : 0x3f00 | (rand() & 0x80ff);
#pragma omp parallel for schedule(dynamic)
    for (int piece = 0; piece < 256; piece++) {
        __asm__ volatile("ldtilecfg (%0)" : : "r"(shapes) : "memory");
        __asm__ volatile("tileloadd (%0,%1), %%tmm4\n tileloadd (%0,%1), %%tmm5\n tileloadd (%0,%1), %%tmm6\n tileloadd (%0,%1), %%tmm7"
                         : : "r"(factors), "r"(64L) : "memory");
        for (long left = operations / (256 * 4 * INSTRUCTION_OPERATIONS); left; left--)
            __asm__ volatile(PRODUCT("%%tmm6, %%tmm4, %%tmm0") PRODUCT("%%tmm7, %%tmm4, %%tmm1")
                             PRODUCT("%%tmm6, %%tmm5, %%tmm2") PRODUCT("%%tmm7, %%tmm5, %%tmm3") : :);
    }
}
