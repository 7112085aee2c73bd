/* Keeps descriptors from forked children. A child that held a connection or a port open would hide
 * its parent's death, since the kernel would go on answering for it.
 *
 * Linux has no close-on-fork. So the mark is kept in the open file itself, and a fork handler looks
 * for it.
 *
 * A server that becomes a daemon does need its ports in the child, and at the fork nobody can tell
 * which kind of child it is. So its descriptors are left in a socket that both processes hold, and
 * the first to use the worker again takes them out. */
#ifndef WEFT_BASE_FORKS_H
#define WEFT_BASE_FORKS_H

#include "base/list.h"

#include <stdatomic.h>

enum { HANDOVER_MAX = 253 }; /* descriptors that fit in one message */

/* Descriptors that a child may take over. Zeroed but for the callbacks, it is on offer to none. */
struct handover {
    /* Lists as many as fit, and returns that number. */
    size_t (*list)(struct handover *handover, int fds[HANDOVER_MAX]);
    /* Has a thread that sleeps on them use them, since that shows that the parent goes on. */
    void (*rouse)(struct handover *handover);
    atomic_bool contested; /* there has been a fork, and handover_take() is due */
    bool offered;
    int socket; /* while contested */
    struct list node;
};

/* In later children, `fd` is a socket that leads nowhere. */
void forks_withhold(int fd);

/* Starts or ends the offer. */
void handover_offer(struct handover *handover, bool offered);

/* If it is contested: takes the descriptors for this process, unless another has them already. */
void handover_take(struct handover *handover);

/* Takes it, and keeps forks out until handover_unlock(), so that the list can change. */
void handover_lock(struct handover *handover);
void handover_unlock(struct handover *handover);

/* Ends the offer in this process, and leaves the descriptors to the others. */
void handover_renounce(struct handover *handover);

#endif
