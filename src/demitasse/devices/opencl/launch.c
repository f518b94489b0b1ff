/* Enqueues the launches of a recording, and sends them to the device. Returns OpenCL's status.

   With a context, they wait behind a gate until all are enqueued. The driver then leaves them to its own thread. */

typedef __SIZE_TYPE__ size_t;

typedef struct {
    void *kernel;
    size_t size, block;
} Launch;

typedef struct {
    int (*enqueue)(void *queue, void *kernel, unsigned dimensions, const size_t *offset, const size_t *size,
                   const size_t *block, unsigned waits, const void *awaited, void *event);
    int (*flush)(void *queue);
    void *(*create_event)(void *context, int *status);
    int (*set_status)(void *event, int status);
    int (*release_event)(void *event);
    size_t count;
    Launch launches[];
} Recording;

enum { COMPLETE };

int launch_all(const Recording *recording, void *queue, void *context) {
    int status = 0;
    void *gate = context ? recording->create_event(context, &status) : 0;
    for (size_t i = 0; i < recording->count && !status; i++) {
        const Launch *launch = recording->launches + i;
        int waits = gate && !i;
        status = recording->enqueue(queue, launch->kernel, 1, 0, &launch->size, &launch->block, waits, waits ? &gate : 0, 0);
    }
    if (gate) recording->set_status(gate, COMPLETE), recording->release_event(gate);
    return status ? status : recording->flush(queue);
}
