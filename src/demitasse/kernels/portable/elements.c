/* FINISH_ANCHOR is one call of the anchor and of FINISH, for each element.
 * COORDINATES splits `rest` into at0, at1, ... That takes divisions, so a CPU does it once for each row, and
 * NEXT_IN_ROW steps along it. */

#ifndef HALVINGS
#define HALVINGS 0
#endif

ENTRY {
#if THREADS
    int start = BLOCK_INDEX * (THREADS >> HALVINGS);
    if (THREAD_INDEX >= elements - start) return;
    int rest = start + THREAD_INDEX;
    COORDINATES
    ARRAYS
    FINISH_ANCHOR;
#else
    int element = task * task_size, end = element + MIN(task_size, elements - element);
    ARRAYS
    while (element < end) {
        int rest = element;
        COORDINATES
        do {
            FINISH_ANCHOR;
        } while (++element < end && NEXT_IN_ROW);
    }
#endif
}
