/* Where ROCm is stricter than CUDA, as read from hipamd/src in ROCm/clr. What crashes or races there is an error here. */

#include <cuda.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>
#include <set>

namespace rocm {

struct Mark { CUstream stream; bool is_captured; };

static thread_local int current_card;
static std::recursive_mutex lock;
static std::set<CUstream> capturing;
static std::map<CUevent, Mark> marks;
#define LOCKED std::lock_guard<std::recursive_mutex> guard(lock)

static void begin_capture(CUstream stream) { LOCKED; capturing.insert(stream); }
static void record(CUevent event, CUstream stream) { LOCKED; marks[event] = {stream, capturing.count(stream) > 0}; }

/* hipEventSynchronize and hipStreamWaitEvent ask what the event's stream does now, not what it did when the event
   was recorded. So a stream that captures must have no events that another thread still needs. */
static bool is_of_a_capturing_stream(CUevent event) { LOCKED; return capturing.count(marks[event].stream); }

static bool wait(CUevent event) { LOCKED; return !is_of_a_capturing_stream(event) || marks[event].is_captured; }
static void end_capture(CUstream stream) { LOCKED; capturing.erase(stream); }

/* A kernel keeps its arguments in an object that all threads share. Capturing a launch, instantiating a graph and
   launching one write them without the lock that a plain launch takes (6.0 to 6.2). */
struct ArgumentWriter {
    static inline std::atomic<int> writers[64];
    bool is_alone = !writers[current_card]++;
    ArgumentWriter() { usleep(20); } /* for another thread to get here */
    ~ArgumentWriter() { writers[current_card]--; }
};

/* hipModuleLaunchKernel counts all threads of a launch in 32 bits. */
static bool fits_a_launch(unsigned blocks, unsigned threads) { return (unsigned long long)blocks * threads >> 32 == 0; }

} // namespace rocm
