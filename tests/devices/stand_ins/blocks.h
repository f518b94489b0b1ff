/* Running a block on one host thread. Its threads follow each other on a fiber until one meets a barrier. */

#include <ucontext.h>

#include <vector>

#include "kernel_abi.h"

namespace blocks {

static ucontext_t scheduler, fibers[4096], *running;
static char stacks[4096][128 << 10];
static std::vector<ucontext_t *> waiting;
static const Entry *entry;
static void **arguments;
static unsigned started, threads, first_block;
static char *first_shared;
static Thread place;

static void barrier() {
    Thread own = place;
    waiting.push_back(running);
    swapcontext(running, &scheduler);
    place.thread = own.thread, place.block = own.block, place.shared = own.shared;
}

static unsigned at_once() { return entry->cluster ? entry->cluster : 1; }

static void work() {
    while (started < threads * at_once()) {
        place.block.x = first_block + started / threads, place.shared = first_shared + started / threads * place.shared_bytes;
        place.thread.x = started++ % threads;
        entry->run(&place, arguments);
    }
}

/* Returns whether every thread met every barrier, none waited for ever, and none made a misaligned access. */
static bool run(unsigned block, char *shared) {
    first_block = block, first_shared = shared, place.barrier = barrier, started = 0;
    for (int fiber = 0; started < threads * at_once(); fiber++) {
        getcontext(running = &fibers[fiber]);
        running->uc_stack = {stacks[fiber], 0, sizeof stacks[fiber]};
        running->uc_link = &scheduler;
        makecontext(running, work, 0);
        swapcontext(&scheduler, running);
    }
    while (!waiting.empty()) {
        std::vector<ucontext_t *> round;
        round.swap(waiting);
        if ((entry->cluster ? !place.has_moved : round.size() != threads) || place.misaligned) return false;
        place.has_moved = false;
        for (ucontext_t *fiber : round) swapcontext(&scheduler, running = fiber);
    }
    return true;
}

} // namespace blocks
