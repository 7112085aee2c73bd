/* Decides what an idle wait does next: spin, yield or sleep.
 *
 * Sleeping and waking cost some 10 us, and make every shm sender pay a fence, so a wait spins
 * first. Now and then the spin yields, in case the peer needs this very CPU. But a yield to a
 * process that computes loses a whole time slice, while a sleeper runs as soon as it is woken. So
 * after a slow yield the CPU counts as crowded for a while. Then nothing yields, and a spin that
 * was in vain makes the next waits sleep at once. */
#ifndef WEFT_BASE_SPINNER_H
#define WEFT_BASE_SPINNER_H

#include <stdbool.h>
#include <stdint.h>

enum spin_step { SPIN_ON, SPIN_YIELD, SPIN_SLEEP };

/* Starts zeroed. Times are those of clock_now(). */
struct spinner {
    uint64_t yield_at;
    uint64_t crowded_until;
    unsigned early_sleeps; /* left before the next spin */
    bool paused;           /* this idle period has yielded or slept */
    bool paused_before;    /* the one before it did */
};

/* True if spinner_next() is due after this round. Reading the clock would slow the rounds that only
 * look at memory. Those near a pause make system calls, and many of them would take too long. */
static inline bool spinner_is_due(const struct spinner *spinner, unsigned round)
{
    enum { ROUNDS_PER_CLOCK = 16 };
    return round % ROUNDS_PER_CLOCK == 0 || spinner->paused || spinner->paused_before;
}

/* `idle_since` is `now` in the first call of an idle period. */
enum spin_step spinner_next(struct spinner *spinner, uint64_t idle_since, uint64_t now);

/* Lets other threads run. On a crowded CPU that takes a short sleep, and only if `awaited`. */
void spinner_give_way(struct spinner *spinner, bool awaited);

/* Takes in when a yield began and ended. */
void spinner_learn(struct spinner *spinner, uint64_t start, uint64_t end);

#endif
