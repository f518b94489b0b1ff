/* What the mock driver and the kernels that the mock NVRTC builds know of each other. */

struct Thread {
    struct { unsigned x; } block, thread;
    void (*barrier)();
    bool misaligned;
    char *shared; /* the dynamic shared memory */
    unsigned shared_bytes;
};

/* A module has one of these, under the kernel's name followed by "_entry". */
struct Entry {
    void (*run)(Thread *, void **arguments);
    int count;
    const int *sizes; /* of the parameters: only a pointer has 8 bytes */
};
