/* Backprop as loops that run along memory, on all cores: the baseline for `demitasse backprop`.
 * Build it with -DINPUTS=N -DGAP=N. The weights go to standard output, and the seconds of the training steps to
 * standard error. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { HIDDEN = 16, OUTPUTS = 1, ITERATIONS = 3, SEED = 7, BLOCK = 4096 };

/* A row for each unit below and a column for each unit above. Unit 0 is the constant 1. */
typedef struct {
    int rows, columns;
    float *weights, *changes;
} Layer;

static float draw(void) { return (float)rand() / RAND_MAX; }

/* All of its memory is touched here, so that the steps are timed without page faults. */
static Layer new_layer(int below, int above) {
    int count = (below + 1) * (above + 1);
    Layer layer = {below + 1, above + 1, malloc(count * sizeof(float)), malloc(count * sizeof(float))};
    for (int at = 0; at < count; at++) layer.weights[at] = draw(), layer.changes[at] = 0;
    return layer;
}

/* `units` is a constant at each call, so that the compiler can make a row one vector. */
static inline void add_rows(const float *restrict weights, const float *below, int rows, int units, float *restrict sums) {
    for (int row = 0; row < rows; row++)
#pragma omp simd
        for (int unit = 0; unit < units; unit++) sums[unit] += weights[row * (units + 1) + 1 + unit] * below[row];
}

static inline void update_rows(float *restrict weights, float *restrict changes, const float *below, int rows, int units,
                               const float *restrict errors) {
    for (int row = 0; row < rows; row++)
#pragma omp simd
        for (int unit = 1; unit <= units; unit++) {
            int at = row * (units + 1) + unit;
            changes[at] = 0.3f * errors[unit] * below[row] + 0.3f * changes[at];
            weights[at] += changes[at];
        }
}

static void activate(const float *sums, int units, float *above) {
    above[0] = 1;
    for (int unit = 0; unit < units; unit++) above[unit + 1] = 1 / (1 + expf(-sums[unit]));
}

static int rows_from(int start) { return INPUTS + 1 - start < BLOCK ? INPUTS + 1 - start : BLOCK; }

static void step(Layer first, Layer second, const float *sample) {
    float sums[HIDDEN] = {0}, hidden[HIDDEN + 1], hidden_errors[HIDDEN + 1];
    float result_sums[OUTPUTS] = {0}, result[OUTPUTS + 1], errors[OUTPUTS + 1];
#pragma omp parallel for reduction(+ : sums)
    for (int row = 0; row <= INPUTS; row += BLOCK)
        add_rows(first.weights + row * first.columns, sample + row, rows_from(row), HIDDEN, sums);
    activate(sums, HIDDEN, hidden);
    add_rows(second.weights, hidden, second.rows, OUTPUTS, result_sums);
    activate(result_sums, OUTPUTS, result);
    for (int unit = 1; unit <= OUTPUTS; unit++) errors[unit] = result[unit] * (1 - result[unit]) * (0.1f - result[unit]);
    for (int unit = 1; unit <= HIDDEN; unit++) {
        float sum = 0;
        for (int above = 1; above <= OUTPUTS; above++) sum += errors[above] * second.weights[unit * second.columns + above];
        hidden_errors[unit] = hidden[unit] * (1 - hidden[unit]) * sum;
    }
    update_rows(second.weights, second.changes, hidden, second.rows, OUTPUTS, errors);
#pragma omp parallel for
    for (int row = 0; row <= INPUTS; row += BLOCK) {
        int at = row * first.columns;
        update_rows(first.weights + at, first.changes + at, sample + row, rows_from(row), HIDDEN, hidden_errors);
    }
}

static void dump(Layer layer) {
    for (int at = 0; at < layer.rows * layer.columns; at += GAP) printf("%.6f\n", layer.weights[at]);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(void) {
    srand(SEED);
    Layer first = new_layer(INPUTS, HIDDEN), second = new_layer(HIDDEN, OUTPUTS);
    static float sample[INPUTS + 1];
    for (int unit = 0; unit <= INPUTS; unit++) sample[unit] = draw();
    sample[0] = 1;
    double start = now();
    for (int iteration = 0; iteration < ITERATIONS; iteration++) step(first, second, sample);
    fprintf(stderr, "kernel time: %f s\n", now() - start);
    dump(first);
    dump(second);
}
