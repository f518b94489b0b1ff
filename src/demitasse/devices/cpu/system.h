/* All that differs between Linux, macOS and Windows, for the thread pool and for kernels. Its twin for Python
 * is system.py. Functions are declared here because a machine without a compiler has no headers either. */

typedef __INT64_TYPE__ int64_t; /* `long` has 32 bits on Windows */

#if defined(_WIN32) && defined(__x86_64__)
/* A large frame is touched page by page, so that the stack grows. Windows has the routine under another name. */
__asm__(".text\n.globl ___chkstk_ms\n___chkstk_ms: jmp __chkstk");
#endif

#ifdef WITH_THREADS /* kernels do without, so that all these names are free for them */

typedef struct { char room[128]; } __attribute__((aligned(128))) Lock, Condition; /* enough for any system */

void *malloc(__SIZE_TYPE__ size), free(void *memory);

#ifdef _WIN32
void *CreateThread(void *security, __SIZE_TYPE__ stack, void *(*run)(void *), void *argument, unsigned flags, void *id);
void InitializeSRWLock(Lock *), AcquireSRWLockExclusive(Lock *), ReleaseSRWLockExclusive(Lock *);
void InitializeConditionVariable(Condition *), WakeAllConditionVariable(Condition *);
int SleepConditionVariableSRW(Condition *, Lock *, unsigned milliseconds, unsigned flags), SwitchToThread(void);

#define start_thread(run, argument) CreateThread(0, 0, run, argument, 0, 0)
#define yield_core SwitchToThread
#define new_lock InitializeSRWLock
#define lock AcquireSRWLockExclusive
#define unlock ReleaseSRWLockExclusive
#define new_condition InitializeConditionVariable
#define wait_for(condition, held) SleepConditionVariableSRW(condition, held, -1, 0)
#define wake_all WakeAllConditionVariable
#else
int pthread_create(void **thread, const void *attributes, void *(*run)(void *), void *argument), sched_yield(void);
int pthread_mutex_init(Lock *, void *), pthread_mutex_lock(Lock *), pthread_mutex_unlock(Lock *);
int pthread_cond_init(Condition *, void *), pthread_cond_wait(Condition *, Lock *), pthread_cond_broadcast(Condition *);

#define start_thread(run, argument) pthread_create(&(void *){0}, 0, run, argument)
#define yield_core sched_yield
#define new_lock(made) pthread_mutex_init(made, 0)
#define lock pthread_mutex_lock
#define unlock pthread_mutex_unlock
#define new_condition(made) pthread_cond_init(made, 0)
#define wait_for pthread_cond_wait
#define wake_all pthread_cond_broadcast
#endif

#endif
