/* What the mock driver and the kernels that the mock NVRTC builds know of each other. */

struct Thread {
    struct { unsigned x; } block, thread;
    void (*barrier)();
    bool misaligned;
    char *shared; /* the dynamic shared memory */
    unsigned shared_bytes;
    bool has_moved; /* whether any thread has done what another may wait for */
};

/* What the mock driver puts into a tensor map. Axes count from the innermost, and strides are in bytes. */
struct Mapped {
    char *start;
    unsigned long drivers_flags;
    int sizes[4];
    long strides[4];
    int box[4], item, strip, is_tf32;
    signed char lower[2], upper[2], steps[2];
};

/* A module has one of these, under the kernel's name followed by "_entry". */
struct Entry {
    void (*run)(Thread *, void **arguments);
    int count;
    const int *sizes; /* of the parameters: only a pointer has 8 bytes */
    unsigned cluster; /* if not 0, so many blocks run at once, and their warps go their own ways */
};
