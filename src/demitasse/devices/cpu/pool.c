/* The thread pool. It runs a whole list of calls without returning to Python.
 *
 * Calls that may run side by side form a stage. Each call's tasks are dealt to the threads in equal ranges, so
 * that a thread tends to meet the data it wrote before. A thread that runs out steals from the others. A stage
 * ends when its tasks are done, not when every thread has arrived, so a thread that the system has put aside
 * holds no one up.
 *
 * Nothing is handed out, since each cache line that goes from core to core takes as long as a small task. Every
 * thread has the same number of slots in a stage, some of them empty, and all counts of slots only ever grow.
 *
 * The workers serve one caller at a time. Any other caller does its own tasks meanwhile, and takes the
 * workers over as soon as they are free.
 */

#define MAX_THREADS 256
#define SPINS_BEFORE_YIELD 2000
#define SPINS_BEFORE_SLEEP 4000
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define ADD(place, value) __atomic_add_fetch(&(place), value, __ATOMIC_SEQ_CST)
#define EXCHANGE(place, old, new) __atomic_compare_exchange_n(&(place), &(old), new, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
#define OWN_LINE __attribute__((aligned(128)))

typedef struct {
    void (*run)(const void *arguments, int task, float *scratch);
    const void *arguments;
    int64_t tasks, scratch;
    int64_t joins; /* whether it is in the stage of the call before it */
} Call;

typedef struct {
    float *floats; /* the first cache line of the block */
    void *block;
    int64_t size;
} Scratch;

static struct {
    int64_t claimed OWN_LINE, stolen; /* of this thread's slots */
    Scratch scratch OWN_LINE;
} threads[MAX_THREADS];

/* Only `end` may be read without a claim. A slot that is claimed and not yet done keeps the rest as it is. */
static struct {
    int64_t start OWN_LINE, end; /* slots */
    const Call *calls;
    int64_t from; /* the tasks that the caller has done by itself, in a stage of one call */
} stage;

static int thread_count, started;
static int64_t scratch_size; /* what every thread has */
static Lock rest;
static Condition alarm;
static int64_t slots_done OWN_LINE, sleepers OWN_LINE, taken OWN_LINE;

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

static int64_t slots(const Call *call, int64_t from) { return (call->tasks - from + thread_count - 1) / thread_count; }

static int claim(int owner, int64_t end) {
    for (int64_t count = LOAD(threads[owner].claimed); count < end;)
        if (EXCHANGE(threads[owner].claimed, count, count + 1)) return 1;
    return 0;
}

/* The owner takes its slots from the front, and thieves take them from the back. */
static int64_t slot_from_back(int owner) {
    int64_t count = LOAD(threads[owner].stolen), next;
    do next = (count > stage.start ? count : stage.start) + 1;
    while (!EXCHANGE(threads[owner].stolen, count, next));
    return stage.end - next;
}

static void run_task(const Call *call, int task, float *scratch, const Call **last) {
    if (call != *last && call->scratch) scratch[0] = 0;
    *last = call;
    call->run(call->arguments, task, scratch);
}

static void run_slot(int thread, int owner, int64_t slot, const Call **last) {
    const Call *call = stage.calls;
    for (int64_t own; slot >= (own = slots(call, stage.from)); call++) slot -= own;
    int64_t tasks = call->tasks - stage.from, task = tasks * owner / thread_count + slot;
    if (task < tasks * (owner + 1) / thread_count) run_task(call, stage.from + task, threads[thread].scratch.floats, last);
}

static void work(int thread, int64_t end) {
    const Call *last = 0;
    for (int offset = 0; offset < thread_count && LOAD(stage.end) == end; offset++) {
        int64_t done = 0, owner = (thread + offset) % thread_count;
        for (; claim(owner, end); done++) run_slot(thread, owner, offset ? slot_from_back(owner) : done, &last);
        if (done && ADD(slots_done, done) == end * thread_count) return;
    }
}

static void *worker(void *number) {
    set_mode(get_mode() | FLUSH_DENORMALS);
    for (int64_t seen = 0;;) {
        for (int spins = 0; spins < SPINS_BEFORE_SLEEP && LOAD(stage.end) == seen; spins++) relax(spins);
        if (LOAD(stage.end) == seen) {
            lock(&rest);
            ADD(sleepers, 1);
            while (LOAD(stage.end) == seen) wait_for(&alarm, &rest);
            ADD(sleepers, -1);
            unlock(&rest);
        }
        work((int64_t)number, seen = LOAD(stage.end));
    }
}

static void share_out(const Call *calls, int count, int from) {
    /* If a thread cannot be started, its share is stolen. */
    for (; started < thread_count; started++) start_thread(worker, (void *)(int64_t)started);
    int64_t start = stage.end, end = start;
    for (int index = 0; index < count; index++) end += slots(calls + index, from);
    stage.calls = calls, stage.from = from, stage.start = start;
    STORE(stage.end, end);
    if (LOAD(sleepers)) {
        lock(&rest);
        wake_all(&alarm);
        unlock(&rest);
    }
    work(0, end);
    for (int spins = 0; LOAD(slots_done) != end * thread_count; spins += spins < SPINS_BEFORE_YIELD) relax(spins);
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

/* Runs the stage that begins with this task of this call, and returns how many calls that was. Only the caller
 * that has taken the workers may. Returns 0 if there is no memory for scratch. */
static int run_stage(const Call *calls, const Call *end, int from) {
    int count = 1;
    while (!from && thread_count > 1 && calls + count < end && calls[count].joins) count++;
    for (int index = 0; index < count; index++)
        if (!reserve_scratch(calls[index].scratch)) return 0;
    const Call *last = 0;
    if (count > 1 || (calls->tasks - from > 1 && thread_count > 1)) share_out(calls, count, from);
    else for (int task = from; task < calls->tasks; task++) run_task(calls, task, threads[0].scratch.floats, &last);
    return count;
}

/* Also called in the child of a fork, which has none of the workers. */
void pool_start(int count) {
    thread_count = count < MAX_THREADS ? count : MAX_THREADS;
    started = 1;
    sleepers = taken = slots_done = stage.end = 0;
    for (int thread = 0; thread < thread_count; thread++) threads[thread].claimed = threads[thread].stolen = 0;
    new_lock(&rest);
    new_condition(&alarm);
}

/* Returns 0 if there is no memory for scratch. */
int pool_run(const Call *calls, int count) {
    int64_t mode = get_mode();
    set_mode(mode | FLUSH_DENORMALS);
    Scratch own = {0};
    int has_workers = 0, has_memory = 1;
    for (const Call *call = calls, *last = 0; has_memory && call < calls + count;) {
        int task = 0;
        for (; !has_workers && task < call->tasks && !(has_workers = take_workers()); task++) {
            if (!(has_memory = grow(&own, call->scratch))) break;
            run_task(call, task, own.floats, &last);
        }
        int done = has_workers ? run_stage(call, calls + count, task) : has_memory;
        call += done, has_memory = done > 0;
    }
    if (has_workers) STORE(taken, 0);
    free(own.block);
    set_mode(mode);
    return has_memory;
}

typedef struct {
    char *target;
    const char *source;
    int64_t bytes, piece;
} Copy;

static void copy_piece(const void *arguments, int task, float *scratch) {
    const Copy *copy = arguments;
    int64_t start = task * copy->piece, left = copy->bytes - start;
    __builtin_memcpy(copy->target + start, copy->source + start, left < copy->piece ? left : copy->piece);
}

/* A net's input lies in the caches of all the cores that read it, and one core would be slow to take it back. */
void pool_copy(char *target, const char *source, int64_t bytes) {
    int64_t piece = (bytes / thread_count / 4096 + 1) * 4096;
    pool_run(&(Call){copy_piece, &(Copy){target, source, bytes, piece}, (bytes + piece - 1) / piece}, 1);
}
