#include "base/spinner.h"

#include "base/bytes.h"
#include "base/timer.h"

#include <sched.h>
#include <time.h>

#define FULL_SPIN (60 * MICROSECOND)
#define CROWDED_SPIN (25 * MICROSECOND) /* enough for a peer on another CPU to wake and answer */
#define YIELD_EVERY (3 * MICROSECOND)
#define SLOW_YIELD (500 * MICROSECOND)
#define CROWDED_MAX SECOND

enum {
    CROWDED_FACTOR = 64, /* so that trying a yield again loses a small part of the time */
    EARLY_SLEEPS = 64,
};

static enum spin_step choose(struct spinner *spinner, uint64_t idle, uint64_t now)
{
    if (now >= spinner->crowded_until)
        return idle >= FULL_SPIN ? SPIN_SLEEP : now >= spinner->yield_at ? SPIN_YIELD : SPIN_ON;
    if (!spinner->early_sleeps && idle < CROWDED_SPIN)
        return SPIN_ON;
    spinner->early_sleeps = spinner->early_sleeps ? spinner->early_sleeps - 1 : EARLY_SLEEPS;
    return SPIN_SLEEP;
}

enum spin_step spinner_next(struct spinner *spinner, uint64_t idle_since, uint64_t now)
{
    if (now == idle_since) {
        spinner->paused_before = spinner->paused;
        spinner->paused = false;
        spinner->yield_at = now + YIELD_EVERY;
    }
    enum spin_step step = choose(spinner, now - idle_since, now);
    spinner->paused |= step != SPIN_ON;
    return step;
}

void spinner_give_way(struct spinner *spinner, bool awaited)
{
    uint64_t start = clock_now();
    if (start >= spinner->crowded_until) {
        sched_yield();
        spinner_learn(spinner, start, clock_now());
    } else if (awaited) {
        nanosleep(&(struct timespec){.tv_nsec = 10 * MICROSECOND}, NULL);
    }
}

void spinner_learn(struct spinner *spinner, uint64_t start, uint64_t end)
{
    spinner->yield_at = end + YIELD_EVERY;
    if (end - start >= SLOW_YIELD)
        spinner->crowded_until = end + min_size(CROWDED_FACTOR * (end - start), CROWDED_MAX);
}
