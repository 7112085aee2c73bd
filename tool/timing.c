/* The clock, and the percentiles of what it measured. */
#include "tool.h"

#include <stdlib.h>
#include <time.h>

uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static int compare_samples(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double percentile(double *samples, size_t count, unsigned percent)
{
    qsort(samples, count, sizeof *samples, compare_samples);
    size_t rank = (count * percent + 99) / 100;
    return samples[rank ? rank - 1 : 0];
}
