/* What the tests of a full node share. */
#ifndef WEFT_TESTS_NODE_H
#define WEFT_TESTS_NODE_H

#include "support/company.h"
#include "support/traffic.h"

#include <sys/resource.h>

/* Short enough to go through the rings, whatever way long messages take. */
#define PIECE (16 * KIB)

/* Sets `ulimit -n`; RLIM_INFINITY asks for as many as there may be. */
void limit_descriptors(rlim_t count);

/* This process's part of the shared memory that it maps. */
size_t shared_bytes(void);

/* True if a sleep on the worker's descriptor would end now. */
bool is_readable(struct side *side);

/* A connection between two workers of this process. */
struct pair {
    struct side *from, *to;
    weft_endpoint *endpoint;
};

/* Drives both workers, and no other, until the operation has ended. */
void pair_finish(const struct pair *pair, const weft_op *op);

/* Sends that many checked messages, several at a time. */
void pair_stream(const struct pair *pair, size_t count, size_t length, uint64_t tag);

#endif
