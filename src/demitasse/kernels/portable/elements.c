/* FINISH_ANCHOR is one call of the anchor and of FINISH, for each element.
 * COORDINATES splits `rest` into at0, at1, ... */

#ifndef HALVINGS
#define HALVINGS 0
#endif

ENTRY {
#if THREADS
    int start = BLOCK_INDEX * (THREADS >> HALVINGS);
    if (THREAD_INDEX >= elements - start) return;
    int rest = start + THREAD_INDEX;
    {
#else
    int start = task * task_size, end = start + MIN(task_size, elements - start);
    for (int element = start; element < end; element++) {
        int rest = element;
#endif
        COORDINATES
        ARRAYS
        FINISH_ANCHOR;
    }
}
