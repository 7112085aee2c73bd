/* A round of progress. */
#ifndef WEFT_WORKER_ROUND_H
#define WEFT_WORKER_ROUND_H

#include "link/ring_link.h"
#include "tagged/take_whole.h"

/* Frees what has failed and runs the callbacks that are due, until neither is left. */
unsigned worker_settle(weft_worker *worker);

/* Runs one round and returns the amount of work done. If the worker is closing afterwards, the
 * caller must end with worker_unblock() in place of worker_leave(). */
unsigned worker_round(weft_worker *worker);

/* The same work, for a caller that is already inside a round. */
unsigned worker_work(weft_worker *worker);

/* Returns true if the worker may sleep on its descriptor. */
bool worker_arm(weft_worker *worker);

/* A round that runs the loop; and one that serves only the listed rings, from `ring` on, having
 * done `work`. */
unsigned round_in_full(weft_worker *worker);
unsigned round_of_rings(weft_worker *worker, struct ring_link *ring, unsigned work);

/* Takes the next frame if it is a message of one line; see tagged_take_line(). A peer that puts one
 * inside a body upsets only its own order. */
static inline __attribute__((always_inline)) weft_op *
take_line(weft_worker *worker, struct ring_link *ring, const uint8_t *frame, uint32_t payload,
          unsigned tries, void (**calls)(weft_op *))
{
    struct connection *conn = ring->link.owner;
    weft_op *op = likely(ring->link.may_bypass && payload <= TAGGED_LINE)
                      ? tagged_take_line(worker, conn, frame, payload, tries, calls)
                      : NULL;
    if (likely(op))
        conn->delivery.consumed++;
    return op;
}

/* worker_round(), which ends in one of the two functions unless there is little or nothing to do.
 */
static inline __attribute__((always_inline)) unsigned
round_quickly(weft_worker *worker, unsigned (*in_full)(weft_worker *),
              unsigned (*of_rings)(weft_worker *, struct ring_link *, unsigned))
{
    if (!loop_may_skip(&worker->loop))
        return in_full(worker);
    struct ring_link *ring = worker->listed_rings;
    do {
        _Atomic uint64_t *word = ring_word(ring->reader.bytes, ring->reader.position);
        uint32_t stamp = ring_stamp(ring->reader.position);
        uint64_t first = atomic_load_explicit(word, memory_order_acquire); /* as ring_peek() */
        if ((uint32_t)first != stamp)
            continue;
        if (!take_line(worker, ring, (const uint8_t *)(word + 1),
                       (uint32_t)(first >> 32) - TAGGED_HEAD, 1, NULL))
            return of_rings(worker, ring, 0);
        uint64_t position = ring->reader.position += RING_LINE;
        ring_link_mark(ring, position);
        /* A report is due before the line after this one could lie outside the ring. */
        if (unlikely(position >= ring->reader.report_at || ring->next ||
                     (uint32_t)atomic_load_explicit(word + RING_LINE / sizeof *word,
                                                    memory_order_relaxed) == ring_stamp(position)))
            return of_rings(worker, ring, 1);
        return 1;
    } while ((ring = ring->next));
    return 0;
}

#endif
