#include "link/common/rx_credit.h"

static bool borrows(const struct rx_credit *credit)
{
    return credit->window > RX_WINDOW_MIN;
}

static void set_window(struct rx_credit *credit, unsigned window)
{
    struct rx_credit_pool *pool = credit->pool;
    pool->promised += window - credit->window;
    pool->borrowers -= borrows(credit);
    credit->window = window;
    pool->borrowers += borrows(credit);
}

void rx_credit_open(struct rx_credit *credit, struct rx_credit_pool *pool)
{
    *credit = (struct rx_credit){.pool = pool};
    pool->windows++;
    rx_credit_widen(credit, RX_WINDOW_MIN);
}

void rx_credit_close(struct rx_credit *credit)
{
    set_window(credit, 0);
    credit->pool->windows--;
}

unsigned rx_credit_share_of_busy(const struct rx_credit *credit)
{
    const struct rx_credit_pool *pool = credit->pool;
    unsigned shares = pool->borrowers + !borrows(credit) + 1; /* one for whoever comes next */
    size_t share = min_size(RX_WINDOW_MIN + pool->budget / shares, pool->window_max);
    return (unsigned)min_size(share, credit->window + pool->budget - rx_credit_lent(pool));
}

unsigned rx_credit_share_of_all(const struct rx_credit *credit)
{
    const struct rx_credit_pool *pool = credit->pool;
    return (unsigned)min_size(max_size(pool->budget / pool->windows, RX_WINDOW_MIN),
                              pool->window_max);
}

bool rx_credit_spend(struct rx_credit *credit, unsigned returned, unsigned share)
{
    if (unlikely(credit->owed + returned >= credit->window ||
                 credit->window - returned < RX_WINDOW_MIN))
        return false;
    if (unlikely(returned))
        set_window(credit, credit->window - returned);
    if (unlikely(credit->window > share))
        set_window(credit, credit->window - 1);
    else
        credit->owed++;
    return true;
}

unsigned rx_credit_gain(const struct rx_credit *credit, unsigned wanted, unsigned share)
{
    return (unsigned)max_size(min_size(wanted, share), credit->window) - credit->window;
}

void rx_credit_widen(struct rx_credit *credit, unsigned gain)
{
    set_window(credit, credit->window + gain);
    credit->owed += gain;
}
