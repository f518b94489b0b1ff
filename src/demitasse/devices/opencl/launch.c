/* Enqueues the launches of a recording, and sends them to the device. Returns OpenCL's status. */

typedef __SIZE_TYPE__ size_t;

typedef struct {
    void *kernel;
    size_t size, block;
} Launch;

typedef struct {
    int (*enqueue)(void *queue, void *kernel, unsigned dimensions, const size_t *offset, const size_t *size,
                   const size_t *block, unsigned waits, const void *awaited, void *event);
    int (*flush)(void *queue);
    size_t count;
    Launch launches[];
} Recording;

int launch_all(const Recording *recording, void *queue) {
    for (const Launch *launch = recording->launches; launch < recording->launches + recording->count; launch++) {
        int status = recording->enqueue(queue, launch->kernel, 1, 0, &launch->size, &launch->block, 0, 0, 0);
        if (status) return status;
    }
    return recording->flush(queue);
}
