/* The clock read that ends each operation of a measured loop.
 *
 * ucx_perftest reads the processor's counter after every operation, on both sides, and keeps the
 * last 2,048 differences. That is a large part of a small message's time, so a program whose times
 * are compared with its times must do the same. bench/floor.c uses this too. */
#ifndef WEFT_TOOL_PERF_LAPS_H
#define WEFT_TOOL_PERF_LAPS_H

#include <stdint.h>
#include <time.h>

enum { LAPS_KEPT = 2048 };

struct laps {
    uint64_t count, last_reading;
    uint64_t ticks[LAPS_KEPT];
};

/* A tick has no fixed length: measure it against the system's clock. */
static inline uint64_t ticks_now(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
#endif
}

static inline void laps_start(struct laps *laps)
{
    laps->count = 0;
    laps->last_reading = ticks_now();
}

static inline void laps_add(struct laps *laps)
{
    uint64_t now = ticks_now();
    laps->ticks[laps->count++ % LAPS_KEPT] = now - laps->last_reading;
    laps->last_reading = now;
}

#endif
