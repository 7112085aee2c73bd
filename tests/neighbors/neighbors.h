/* What the tests of the single copy share. Rank 0 owns the memory or sends, and rank 1 copies. */
#ifndef WEFT_TESTS_NEIGHBORS_H
#define WEFT_TESTS_NEIGHBORS_H

#include "places/places.h"
#include "support/domains.h"
#include "support/lists.h"

enum { SECRET = 0x53 }; /* fills memory that has been reused */

/* This program stands in for libc's process_vm_readv() and process_vm_writev(). */
struct copies {
    unsigned count;
    unsigned trap_at; /* `trap` runs just before the call that makes `count` this */
    void (*trap)(struct side *side);
    struct side *side;
};

extern struct copies copies;

/* Opens the worker and connects side->peer. On return neither side is inside a call. These use no
 * barrier, so a side's child may play its part. */
void pair_open(struct side *side, const weft_worker_options *options);
void pair_close(struct side *side);

const char *single_copy_of(weft_endpoint *endpoint);

/* The ways in which rank 1 comes to copy: from the work queue, or straight from its buffer. */
enum errand { SHORT_PUT, SHORT_GET, LONG_PUT, LONG_GET, RECEIVE, ERRANDS };
enum { ERRAND_SEED = 7, ERRAND_MAX = 3 << 19 };

size_t errand_length(enum errand errand);
void errand_start(struct transfer *transfer, struct side *side, enum errand errand, weft_key key);

/* For one whose owner may have left. Checks that it has kept no SECRET, and settles it. */
weft_status errand_settle(struct side *side, struct transfer *transfer);

#endif
