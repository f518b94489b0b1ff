/* The thread pool. It runs a whole list of calls without returning to Python.
 *
 * A call's tasks are dealt to the threads in equal ranges, so that a thread tends to meet the data it
 * wrote in the call before. A thread that runs out steals from the others. A call ends when its tasks are
 * done, not when every thread has arrived, so a thread that the system has put aside holds no one up.
 */

typedef unsigned long long Ticket;

/* Declared here because a machine without a compiler has no headers either. */
int pthread_create(void *thread, const void *attributes, void *(*run)(void *), void *argument);
int pthread_mutex_lock(void *mutex), pthread_mutex_unlock(void *mutex), pthread_mutex_init(void *, void *);
int pthread_cond_wait(void *condition, void *mutex), pthread_cond_broadcast(void *condition);
int pthread_cond_init(void *, void *), sched_yield(void);
void *aligned_alloc(unsigned long alignment, unsigned long size), free(void *);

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
    long tasks, scratch;
} Call;

typedef struct { char room[128]; } OWN_LINE Opaque; /* a mutex or a condition, on any platform */

static struct {
    Ticket range OWN_LINE; /* the next task in the low half, the end in the high half */
    float *scratch OWN_LINE;
    long last_call; /* the number of the call that last used the scratch */
} threads[MAX_THREADS];

static int thread_count, started;
static long scratch_size;
static Opaque turn, rest, alarm;
static const Call *current;
static long current_number;
static long generation OWN_LINE, unfinished OWN_LINE, sleepers OWN_LINE;

/* Denormal numbers are flushed to zero: decaying momentum is full of them, and they are very slow. */
#if defined(__x86_64__)
static unsigned long get_mode(void) { unsigned mode; __asm__ volatile("stmxcsr %0" : "=m"(mode)); return mode; }
static void set_mode(unsigned long wide) { unsigned mode = wide; __asm__ volatile("ldmxcsr %0" : : "m"(mode)); }
#define FLUSH_DENORMALS 0x8040
#define PAUSE() __asm__ volatile("pause")
#else
static unsigned long get_mode(void) { unsigned long mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
static void set_mode(unsigned long mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#define FLUSH_DENORMALS (1 << 24)
#define PAUSE() __asm__ volatile("yield")
#endif

static void relax(int spins) {
    if (spins < SPINS_BEFORE_YIELD) PAUSE();
    else sched_yield();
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
    if (threads[thread].last_call != current_number && current->scratch) threads[thread].scratch[0] = 0;
    threads[thread].last_call = current_number;
    current->run(current->arguments, task, threads[thread].scratch);
}

static void work(int thread) {
    for (int offset = 0; offset < thread_count; offset++) {
        long done = 0;
        /* An uncounted task keeps its call current, so the call is read only after one is taken. */
        for (int task; (task = take((thread + offset) % thread_count, offset != 0)) >= 0; done++)
            run_task(thread, task);
        if (done) ADD(unfinished, -done);
    }
}

static void *worker(void *number) {
    set_mode(get_mode() | FLUSH_DENORMALS);
    for (long seen = 0;;) {
        for (int spins = 0; spins < SPINS_BEFORE_SLEEP && LOAD(generation) == seen; spins++) relax(spins);
        if (LOAD(generation) == seen) {
            pthread_mutex_lock(&rest);
            ADD(sleepers, 1);
            while (LOAD(generation) == seen) pthread_cond_wait(&alarm, &rest);
            ADD(sleepers, -1);
            pthread_mutex_unlock(&rest);
        }
        seen = LOAD(generation);
        work((long)number);
    }
}

static void share_out(const Call *call) {
    for (; started < thread_count; started++) {
        Opaque handle;
        pthread_create(&handle, 0, worker, (void *)(long)started); /* if this fails, its share is stolen */
    }
    STORE(unfinished, call->tasks);
    for (int thread = 0; thread < thread_count; thread++) {
        Ticket first = call->tasks * thread / thread_count, end = call->tasks * (thread + 1) / thread_count;
        STORE(threads[thread].range, end << 32 | first);
    }
    ADD(generation, 1);
    if (LOAD(sleepers)) {
        pthread_mutex_lock(&rest);
        pthread_cond_broadcast(&alarm);
        pthread_mutex_unlock(&rest);
    }
    work(0);
    for (int spins = 0; LOAD(unfinished); spins += spins < SPINS_BEFORE_YIELD) relax(spins);
}

static int reserve_scratch(long floats) {
    if (floats <= scratch_size) return 1;
    scratch_size = 0;
    for (int thread = 0; thread < thread_count; thread++) {
        free(threads[thread].scratch);
        threads[thread].scratch = aligned_alloc(64, (floats + 15) / 16 * 64);
        if (!threads[thread].scratch) return 0;
    }
    scratch_size = floats;
    return 1;
}

/* Also called in the child of a fork, which has none of the workers. */
void pool_start(int count) {
    thread_count = count < MAX_THREADS ? count : MAX_THREADS;
    started = 1;
    sleepers = 0;
    for (int thread = 0; thread < thread_count; thread++) threads[thread].range = 0;
    pthread_mutex_init(&turn, 0);
    pthread_mutex_init(&rest, 0);
    pthread_cond_init(&alarm, 0);
}

/* Returns 0 if there is no memory for scratch. */
int pool_run(const Call *calls, long count) {
    pthread_mutex_lock(&turn);
    unsigned long mode = get_mode();
    set_mode(mode | FLUSH_DENORMALS);
    const Call *call = calls;
    for (; call < calls + count && reserve_scratch(call->scratch); call++) {
        current = call, current_number++;
        if (call->tasks > 1 && thread_count > 1) share_out(call);
        else for (int task = 0; task < call->tasks; task++) run_task(0, task);
    }
    set_mode(mode);
    pthread_mutex_unlock(&turn);
    return call == calls + count;
}
