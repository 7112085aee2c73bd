/* The receiver's books for a shared receive queue, with no I/O.
 *
 * A peer needs a credit for each message, and its transport keeps a posted buffer for each credit,
 * so the queue cannot run dry. A window starts small, is widened when its sender runs short, and
 * shrinks by one with each message while it is above its share. */
#ifndef WEFT_LINK_COMMON_RX_CREDIT_H
#define WEFT_LINK_COMMON_RX_CREDIT_H

#include "base/bytes.h"

enum { RX_WINDOW_MIN = 4 };

/* One for each queue. Zero it and set the first two fields. */
struct rx_credit_pool {
    unsigned window_max;
    unsigned budget; /* what the windows share */

    unsigned windows, promised; /* how many there are, and their sum */
    unsigned borrowers;         /* those that are wider than the least */
};

/* One for each link. */
struct rx_credit {
    struct rx_credit_pool *pool;
    unsigned window; /* receives set aside for the peer */
    unsigned owed;   /* those of them that are free, which it has not been told */
};

/* It starts with the least window, all of it owed. */
void rx_credit_open(struct rx_credit *credit, struct rx_credit_pool *pool);
void rx_credit_close(struct rx_credit *credit);

/* What the windows hold beyond the least. */
static inline unsigned rx_credit_lent(const struct rx_credit_pool *pool)
{
    return pool->promised - pool->windows * RX_WINDOW_MIN;
}

/* The widest that a window should be now. Where idle peers return their credits, only the busy
 * ones share the budget, and no more than that is ever lent. Where they do not, all do. */
unsigned rx_credit_share_of_busy(const struct rx_credit *credit);
unsigned rx_credit_share_of_all(const struct rx_credit *credit);

/* A message came, and with it `returned` unused credits. False if the peer did not have them. */
bool rx_credit_spend(struct rx_credit *credit, unsigned returned, unsigned share);

/* How much wider the window may become toward `wanted`. Post the buffers, and then widen it. */
unsigned rx_credit_gain(const struct rx_credit *credit, unsigned wanted, unsigned share);
void rx_credit_widen(struct rx_credit *credit, unsigned gain);

/* Is what is owed worth a message of its own? One never is, or those would answer each other. */
static inline bool rx_credit_due(const struct rx_credit *credit)
{
    return credit->owed >= credit->window / 2;
}

/* Returns the credits for an outgoing message to carry. */
static inline unsigned rx_credit_grant(struct rx_credit *credit)
{
    unsigned owed = credit->owed;
    credit->owed = 0;
    return owed;
}

#endif
