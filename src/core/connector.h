/* The client's side of connecting.
 *
 * Each route of each transport is an attempt, and attempts start in rank order: the next when one
 * fails or dawdles. Several may get as far as the server's challenge, but only the best answers it.
 * A challenge brings the server's whole locator, which may add better attempts; that is how a dial
 * to a TCP port ends up on shared memory. */
#ifndef WEFT_CORE_CONNECTOR_H
#define WEFT_CORE_CONNECTOR_H

#include "core/peer.h"
#include "core/where.h"

enum attempt_state {
    ATTEMPT_UNTRIED,
    ATTEMPT_CONNECTING,
    ATTEMPT_RESTING, /* the server was busy */
    ATTEMPT_REACHED, /* its host has answered */
    ATTEMPT_GREETING,
    ATTEMPT_CHALLENGED,
    ATTEMPT_PROVING,
    ATTEMPT_FAILED,
};

struct attempt {
    struct list node;
    struct connector *connector;
    enum attempt_state state;
    unsigned rank, route;
    bool to_port; /* of the listener; `route` is then one of its addresses */
    struct link *link;
    uint64_t resume_at, rest;
    struct greeting greeting;
};

struct connector {
    struct peer *peer;
    struct list queue_node;
    bool has_turn;        /* counts against WEFT_CONNECT_LIMIT */
    struct list attempts; /* best first */
    struct locator locator;
    bool learnt; /* the locator came from a challenge */
    struct secret secret;
    uint64_t listener;

    struct timer timer;
    uint64_t last_look, last_start, first_challenge;
    uint64_t waited, patience; /* only time in which the worker made progress counts */
    struct cause cause;        /* the most telling failure so far */
    char failures[256];

    struct where *where; /* for a dial */
    size_t data_length;
    uint8_t data[];
};

/* Connects to the address of the peer's endpoint. A failure fails the endpoint. */
void connector_start(struct peer *peer);

/* Dials. Takes over `where`, which is from malloc. */
void connector_dial(struct peer *peer, struct where *where, const weft_dial_options *options);

/* True if the other side may be about to welcome us. */
bool connector_is_proving(const struct connector *connector);

/* Gives up all attempts, if the peer has any. */
void connector_free(struct peer *peer);

/* Events of an attempt's link: attempt.c. */
void attempt_connected(struct attempt *attempt);
void attempt_frame(struct attempt *attempt, const void *frame, size_t length);
void attempt_failed(struct attempt *attempt, const struct cause *cause);

/* Between connector.c and attempt.c. */
void attempt_start(struct attempt *attempt);
void attempt_prove(struct attempt *attempt);
void attempt_hang_up(struct attempt *attempt, enum attempt_state state);
void connector_learn(struct connector *connector, const struct attempt *from,
                     const struct locator *locator);
void connector_note_failure(struct connector *connector, const struct attempt *attempt,
                            const struct cause *cause);
void connector_advance(struct connector *connector);
void connector_succeed(struct connector *connector, struct attempt *attempt);

#endif
