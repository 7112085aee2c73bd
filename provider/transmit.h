/* A transmit is a read, a write or an atomic, or a send that is off the hot path. It is described
 * in full, so that it can be started later. */
#ifndef WEFT_PROVIDER_TRANSMIT_H
#define WEFT_PROVIDER_TRANSMIT_H

#include "request.h"

struct pieces {
    struct iovec at[PIECE_LIMIT];
    size_t count;
};

struct transmit {
    /* Starts the parts. */
    void (*start)(struct request *whole, weft_endpoint *peer, const struct transmit *transmit);
    enum outlet_kind outlet;
    uint64_t kind, flags; /* as request_new() takes them */
    fi_addr_t address;
    void *context;
    struct pieces local, compares, results;
    bool in_one_piece; /* `local` is to be gathered */
    uint64_t tag, data, key, offset;
    weft_type type;
    weft_reduction reduction;
};

static inline struct pieces pieces_of(const struct iovec *list, size_t count)
{
    struct pieces pieces = {.count = count};
    for (size_t i = 0; i < count; i++)
        pieces.at[i] = list[i];
    return pieces;
}

/* Starts it, or holds it until its turn. Under FI_INJECT it is copied, and -FI_EAGAIN says that the
 * endpoint has too many copies. */
int transmit_post(struct endpoint *endpoint, struct transmit *transmit);

#endif
