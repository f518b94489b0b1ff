/* The thread pool. It runs a whole list of calls without returning to Python.
 *
 * A call's tasks are dealt to the threads in equal ranges, so that a thread tends to meet the data it
 * wrote in the call before. A thread that runs out steals from the others. A call ends when its tasks are
 * done, not when every thread has arrived, so a thread that the system has put aside holds no one up.
 *
 * The workers serve one caller at a time. Any other caller does its own tasks meanwhile, and takes the
 * workers over as soon as they are free.
 */

typedef __UINT64_TYPE__ Ticket;

#define MAX_THREADS 256
#define SPINS_BEFORE_YIELD 2000
#define SPINS_BEFORE_SLEEP 4000
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define ADD(place, value) __atomic_add_fetch(&(place), value, __ATOMIC_SEQ_CST)
#define OWN_LINE __attribute__((aligned(128)))

typedef struct {
    void (*run)(const void *arguments, int task, float *scratch);
    const void *arguments;
    int64_t tasks, scratch;
} Call;

typedef struct {
    float *floats; /* the first cache line of the block */
    void *block;
    int64_t size;
} Scratch;

static struct {
    Ticket range OWN_LINE; /* the next task in the low half, the end in the high half */
    Scratch scratch OWN_LINE;
    int64_t last_call; /* the number of the call that last used the scratch */
} threads[MAX_THREADS];

static int thread_count, started;
static int64_t scratch_size; /* what every thread has */
static Lock rest;
static Condition alarm;
static const Call *current;
static int64_t current_number;
static int64_t generation OWN_LINE, unfinished OWN_LINE, sleepers OWN_LINE, taken OWN_LINE;

/* Denormal numbers are flushed to zero: decaying momentum is full of them, and they are very slow. */
#if defined(__x86_64__)
static int64_t get_mode(void) { unsigned mode; __asm__ volatile("stmxcsr %0" : "=m"(mode)); return mode; }
static void set_mode(int64_t wide) { unsigned mode = wide; __asm__ volatile("ldmxcsr %0" : : "m"(mode)); }
#define FLUSH_DENORMALS 0x8040
#define PAUSE() __asm__ volatile("pause")
#else
static int64_t get_mode(void) { int64_t mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
static void set_mode(int64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#define FLUSH_DENORMALS (1 << 24)
#define PAUSE() __asm__ volatile("isb") /* `yield` takes no time on most cores */
#endif

static void relax(int spins) {
    if (spins < SPINS_BEFORE_YIELD) PAUSE();
    else yield_core();
}

/* The owner takes from the front and a thief from the back. Returns -1 if the range is empty. */
static int take(int owner, int from_back) {
    Ticket range = LOAD(threads[owner].range);
    while ((unsigned)range < range >> 32) {
        Ticket remainder = from_back ? range - (1ULL << 32) : range + 1;
        if (__atomic_compare_exchange_n(&threads[owner].range, &range, remainder, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
            return from_back ? remainder >> 32 : (unsigned)range;
    }
    return -1;
}

static void run_task(int thread, int task) {
    if (threads[thread].last_call != current_number && current->scratch) threads[thread].scratch.floats[0] = 0;
    threads[thread].last_call = current_number;
    current->run(current->arguments, task, threads[thread].scratch.floats);
}

static void work(int thread) {
    for (int offset = 0; offset < thread_count; offset++) {
        int64_t done = 0;
        /* An uncounted task keeps its call current, so the call is read only after one is taken. */
        for (int task; (task = take((thread + offset) % thread_count, offset != 0)) >= 0; done++)
            run_task(thread, task);
        if (done) ADD(unfinished, -done);
    }
}

static void *worker(void *number) {
    set_mode(get_mode() | FLUSH_DENORMALS);
    for (int64_t seen = 0;;) {
        for (int spins = 0; spins < SPINS_BEFORE_SLEEP && LOAD(generation) == seen; spins++) relax(spins);
        if (LOAD(generation) == seen) {
            lock(&rest);
            ADD(sleepers, 1);
            while (LOAD(generation) == seen) wait_for(&alarm, &rest);
            ADD(sleepers, -1);
            unlock(&rest);
        }
        seen = LOAD(generation);
        work((int64_t)number);
    }
}

static void share_out(int from, int64_t tasks) {
    /* If a thread cannot be started, its share is stolen. */
    for (; started < thread_count; started++) start_thread(worker, (void *)(int64_t)started);
    STORE(unfinished, tasks);
    for (int thread = 0; thread < thread_count; thread++) {
        Ticket first = from + tasks * thread / thread_count, end = from + tasks * (thread + 1) / thread_count;
        STORE(threads[thread].range, end << 32 | first);
    }
    ADD(generation, 1);
    if (LOAD(sleepers)) {
        lock(&rest);
        wake_all(&alarm);
        unlock(&rest);
    }
    work(0);
    for (int spins = 0; LOAD(unfinished); spins += spins < SPINS_BEFORE_YIELD) relax(spins);
}

/* A fork can come at any instant, so the child must never find a block that has been freed. */
static int grow(Scratch *scratch, int64_t floats) {
    if (floats <= scratch->size) return 1;
    STORE(scratch->size, 0);
    free(__atomic_exchange_n(&scratch->block, 0, __ATOMIC_SEQ_CST));
    if (!(scratch->block = malloc((floats + 15) / 16 * 64 + 64))) return 0;
    scratch->floats = (float *)((int64_t)scratch->block + 63 & -64);
    STORE(scratch->size, floats);
    return 1;
}

static int reserve_scratch(int64_t floats) {
    if (floats <= scratch_size) return 1;
    STORE(scratch_size, 0);
    for (int thread = 0; thread < thread_count; thread++)
        if (!grow(&threads[thread].scratch, floats)) return 0;
    STORE(scratch_size, floats);
    return 1;
}

static int take_workers(void) { return !LOAD(taken) && !__atomic_exchange_n(&taken, 1, __ATOMIC_SEQ_CST); }

/* Runs a call's tasks from `from` on. Only the caller that has taken the workers may. */
static int run_with_workers(const Call *call, int from) {
    if (!reserve_scratch(call->scratch)) return 0;
    current = call, current_number++;
    if (call->tasks - from > 1 && thread_count > 1) share_out(from, call->tasks - from);
    else for (int task = from; task < call->tasks; task++) run_task(0, task);
    return 1;
}

/* Also called in the child of a fork, which has none of the workers. */
void pool_start(int count) {
    thread_count = count < MAX_THREADS ? count : MAX_THREADS;
    started = 1;
    sleepers = taken = 0;
    for (int thread = 0; thread < thread_count; thread++) threads[thread].range = 0;
    new_lock(&rest);
    new_condition(&alarm);
}

/* Returns 0 if there is no memory for scratch. */
int pool_run(const Call *calls, int count) {
    int64_t mode = get_mode();
    set_mode(mode | FLUSH_DENORMALS);
    Scratch own = {0};
    int has_workers = 0, has_memory = 1;
    for (const Call *call = calls; has_memory && call < calls + count; call++) {
        int task = 0;
        for (; !has_workers && task < call->tasks && !(has_workers = take_workers()); task++) {
            if (!(has_memory = grow(&own, call->scratch))) break;
            if (!task && call->scratch) own.floats[0] = 0;
            call->run(call->arguments, task, own.floats);
        }
        if (has_workers) has_memory = run_with_workers(call, task);
    }
    if (has_workers) STORE(taken, 0);
    free(own.block);
    set_mode(mode);
    return has_memory;
}
