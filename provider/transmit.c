/* Starting transmits in their turn. Weft's fence orders what follows earlier accesses. A transmit
 * with FI_FENCE must also follow earlier sends, so it is held here until they have ended, with all
 * that comes after it. So is one to a partner, until it is known which connection it takes. */
#include "transmit.h"

#include <stdlib.h>
#include <string.h>

struct held {
    STAILQ_ENTRY(held) link;
    struct request *whole;
    struct transmit transmit;
};

/* What is held for one address. It is never empty. */
struct hold {
    LIST_ENTRY(hold) link;
    fi_addr_t address;
    STAILQ_HEAD(, held) queue;
};

/* Copies the pieces to `copy`, makes that their only piece, and returns its end. */
static uint8_t *gather_into(uint8_t *copy, struct pieces *pieces)
{
    size_t length = 0;
    for (size_t i = 0; i < pieces->count; length += pieces->at[i++].iov_len)
        if (pieces->at[i].iov_len > 0)
            memcpy(copy + length, pieces->at[i].iov_base, pieces->at[i].iov_len);
    *pieces = (struct pieces){.at = {{copy, length}}, .count = 1};
    return copy + length;
}

/* The whole keeps the copy until it ends. */
static bool gather(struct request *whole, struct transmit *transmit)
{
    size_t length = pieces_length(transmit->local.at, transmit->local.count) +
                    pieces_length(transmit->compares.at, transmit->compares.count);
    uint8_t *copy =
        length <= sizeof whole->bytes ? whole->bytes : (whole->gathered = malloc(length));
    if (copy)
        gather_into(gather_into(copy, &transmit->local), &transmit->compares);
    return copy != NULL;
}

static struct request *open_whole(struct endpoint *endpoint, struct transmit *transmit)
{
    void *context = transmit->flags & SILENT ? endpoint->handle.fid.context : transmit->context;
    struct request *whole = request_new(endpoint, transmit->outlet, transmit->kind, transmit->flags,
                                        transmit->address, context);
    if (!whole)
        return NULL;
    whole->parts = 1;
    whole->first_failure = WEFT_OK;
    whole->gathered = NULL;
    whole->copied = transmit->flags & FI_INJECT;
    if ((whole->copied || transmit->in_one_piece) && !gather(whole, transmit)) {
        request_free(endpoint->domain, whole);
        return NULL;
    }
    whole->silent = transmit->flags & SILENT;
    endpoint->copies += whole->copied;
    endpoint->injects += whole->silent && transmit->outlet == OUTLET_SEND;
    return whole;
}

static void give_up(struct request *whole, weft_status cause)
{
    whole->first_failure = cause;
    request_release_parts(whole);
}

static void start(struct request *whole, weft_endpoint *peer, const struct transmit *transmit)
{
    weft_status status = transmit->flags & FI_FENCE ? weft_fence(peer) : WEFT_OK;
    if (status < 0) {
        give_up(whole, status);
        return;
    }
    transmit->start(whole, peer, transmit);
    request_release_parts(whole);
}

static bool may_start(const struct endpoint *endpoint, const struct transmit *transmit)
{
    return endpoint->peers[transmit->address].to &&
           !((transmit->flags & FI_FENCE) &&
             set_has_address(&endpoint->outlets[OUTLET_SEND].open, transmit->address));
}

static bool hold_back(struct request *whole, const struct transmit *transmit)
{
    struct hold **hold = &whole->endpoint->peers[transmit->address].hold;
    struct held *held = malloc(sizeof *held);
    if (held && !*hold && (*hold = malloc(sizeof **hold))) {
        (*hold)->address = transmit->address;
        STAILQ_INIT(&(*hold)->queue);
        LIST_INSERT_HEAD(&whole->endpoint->holds, *hold, link);
    }
    if (!held || !*hold) {
        free(held);
        return false;
    }
    *held = (struct held){.whole = whole, .transmit = *transmit};
    STAILQ_INSERT_TAIL(&(*hold)->queue, held, link);
    return true;
}

int transmit_post(struct endpoint *endpoint, struct transmit *transmit)
{
    if ((transmit->flags & FI_INJECT) && endpoint->copies >= COPY_LIMIT) {
        domain_progress(endpoint->domain);
        return -FI_EAGAIN;
    }
    int error =
        peer_ready(endpoint, transmit->address) ? 0 : peer_open(endpoint, transmit->address);
    if (error)
        return error;
    struct request *whole = open_whole(endpoint, transmit);
    if (!whole)
        return -FI_ENOMEM;
    const struct peer *peer = &endpoint->peers[transmit->address];
    if (!peer->hold && may_start(endpoint, transmit))
        start(whole, peer->to, transmit);
    else if (!hold_back(whole, transmit))
        give_up(whole, WEFT_ERR_NO_MEMORY);
    return 0;
}

/* Returns false if it must go on waiting. */
static bool release_one(struct endpoint *endpoint, struct held *held, bool closing)
{
    fi_addr_t address = held->transmit.address;
    if ((closing && held->whole->reported) || peer_open(endpoint, address) != 0) {
        give_up(held->whole, WEFT_ERR_CANCELED);
        return true;
    }
    if (!closing && !may_start(endpoint, &held->transmit))
        return false;
    const struct peer *peer = &endpoint->peers[address];
    start(held->whole, peer->to ? peer->to : peer->from, &held->transmit);
    return true;
}

static void release(struct endpoint *endpoint, bool closing)
{
    for (struct hold *hold = LIST_FIRST(&endpoint->holds), *next; hold; hold = next) {
        next = LIST_NEXT(hold, link);
        struct held *held;
        while ((held = STAILQ_FIRST(&hold->queue)) && release_one(endpoint, held, closing)) {
            STAILQ_REMOVE_HEAD(&hold->queue, link);
            free(held);
        }
        if (!held) {
            endpoint->peers[hold->address].hold = NULL;
            LIST_REMOVE(hold, link);
            free(hold);
        }
    }
}

void holds_release(struct endpoint *endpoint)
{
    release(endpoint, false);
}

void holds_close(struct endpoint *endpoint)
{
    release(endpoint, true);
}
