/* run_kernel MEMORY KERNEL.so NAME LIBRARY.so|- TASKS SCRATCH ARGUMENT...
 * Runs one launch on a file. An argument is @OFFSET into it, or the bits of a number. */

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **words) {
    int file = open(words[1], O_RDWR);
    char *memory = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    void *kernel = dlopen(words[2], RTLD_NOW);
    if (*words[4] != '-') *(void **)dlsym(kernel, "library") = dlsym(dlopen(words[4], RTLD_NOW), "integer_loops");
    long arguments[count];
    for (int at = 7; at < count; at++) arguments[at - 7] = *words[at] == '@' ? (long)memory + atol(words[at] + 1) : atol(words[at]);
    float *scratch = calloc(atol(words[6]) + 1, sizeof(float));
    void (*run)(void *, int, float *) = dlsym(kernel, words[3]);
    for (int task = 0; task < atoi(words[5]); task++) run(arguments, task, scratch);
    return 0;
}
