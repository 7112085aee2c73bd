/* Timers in a pairing heap, which needs no allocation. Time is CLOCK_MONOTONIC in nanoseconds. */
#ifndef WEFT_BASE_TIMER_H
#define WEFT_BASE_TIMER_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

/* Zeroed, it is stopped. It is stopped again when `fire` is called. */
struct timer {
    void (*fire)(struct timer *timer);
    uint64_t deadline;                        /* 0 while stopped */
    struct timer *child, *sibling, *previous; /* `previous` is the parent for a first child */
};

struct timers {
    struct timer *first;
};

uint64_t clock_now(void);

/* The same time, up to a tick of the kernel late, for a few loads. */
static inline uint64_t clock_coarse(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* A count of 1 to 5 for each nanosecond, in one instruction. It may jump when the thread moves. */
static inline uint64_t cycles_now(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t count, hertz;
    __asm__ volatile("mrs %0, cntvct_el0; mrs %1, cntfrq_el0" : "=r"(count), "=r"(hertz));
    return count << (__builtin_clzll(hertz) - 32);
#else
    return clock_now();
#endif
}

static inline struct timespec timespec_of(uint64_t time)
{
    return (struct timespec){(time_t)(time / SECOND), (long)(time % SECOND)};
}

/* Both accept a timer that is running or stopped. */
void timers_start(struct timers *timers, struct timer *timer, uint64_t deadline);
void timers_stop(struct timers *timers, struct timer *timer);

#endif
