#include "base/timer.h"

#include <stddef.h>
#include <time.h>

uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* Joins two heaps and returns the root. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;
    struct timer *root = b->deadline < a->deadline ? b : a;
    struct timer *child = root == a ? b : a;
    child->previous = root;
    child->sibling = root->child;
    if (root->child)
        root->child->previous = child;
    root->child = child;
    return root;
}

/* Joins siblings in pairs, then the pairs from the last, which keeps the heap shallow. */
static struct timer *meld_siblings(struct timer *first)
{
    struct timer *pairs = NULL;
    while (first) {
        struct timer *second = first->sibling;
        struct timer *rest = second ? second->sibling : NULL;
        struct timer *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    struct timer *root = NULL;
    while (pairs) {
        struct timer *next = pairs->sibling;
        root = meld(root, pairs);
        pairs = next;
    }
    return root;
}

void timers_stop(struct timers *timers, struct timer *timer)
{
    if (!timer->deadline)
        return;
    if (timer == timers->first) {
        timers->first = NULL;
    } else {
        if (timer->previous->child == timer)
            timer->previous->child = timer->sibling;
        else
            timer->previous->sibling = timer->sibling;
        if (timer->sibling)
            timer->sibling->previous = timer->previous;
    }
    timers->first = meld(timers->first, meld_siblings(timer->child));
    timer->deadline = 0;
}

void timers_start(struct timers *timers, struct timer *timer, uint64_t deadline)
{
    timers_stop(timers, timer);
    *timer = (struct timer){.fire = timer->fire, .deadline = deadline ? deadline : 1};
    timers->first = meld(timers->first, timer);
}
