/* STREAM's triad as plain C, for hardware_ratios.py. Usage: triad BYTES cpu|wall. Prints the best MB/s. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static double now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

/* On huge pages, as cpu-stream's arrays are. */
static double *array(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, 1 << 21, bytes)) exit(1);
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    size_t bytes = atoll(argv[1]), n = bytes / sizeof(double);
    clockid_t clock = strcmp(argv[2], "cpu") ? CLOCK_MONOTONIC : CLOCK_PROCESS_CPUTIME_ID;
    double *restrict a = array(bytes), *restrict b = array(bytes), *restrict c = array(bytes), best = 1e9;
#pragma omp parallel for
    for (size_t i = 0; i < n; i++) a[i] = 0, b[i] = i, c[i] = 2.0 * i;
    for (int round = 0; round < 10; round++) {
        double start = now(clock);
#pragma omp parallel for
        for (size_t i = 0; i < n; i++) a[i] = b[i] + 3.0 * c[i];
        double seconds = now(clock) - start;
        if (round && seconds < best) best = seconds;
    }
    for (size_t i = 0; i < n; i++)
        if (a[i] != 7.0 * i) return 1;
    printf("%f\n", 3 * bytes / best / 1e6);
    return 0;
}
