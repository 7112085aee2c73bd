/* Regions: memory that peers may access, and the domains that hold them.
 *
 * A worker's own regions are in a domain of its own, which the worker's lock guards. Any other
 * domain has a mutex. It is held across no callback, and comes after a worker's lock and before a
 * guard. Workers reach regions only through their views (view.h). */
#ifndef WEFT_MEMORY_REGION_H
#define WEFT_MEMORY_REGION_H

#include "base/shared_memory.h"
#include "memory/directory.h"
#include "memory/ranges.h"
#include "op/runtime.h"

/* What a region offers to peers. */
struct region_terms {
    weft_key key;
    unsigned access;
    bool device_atomics;
    void (*on_put)(void *context, const weft_envelope *put, uint64_t offset);
    void *context;
};

struct weft_region {
    struct range range;
    struct region_terms terms;
    struct shared_block block; /* its fd is -1 unless we allocated the memory */
    bool mapped;               /* a peer was given that fd, by a view that has been withdrawn */
    weft_domain *domain;
    struct list node;
    struct list views;
    struct directory_entry entry;
};

struct weft_domain {
    weft_worker *owner; /* NULL if the program opened it */
    pthread_mutex_t mutex;
    unsigned users; /* the program, until it closes the domain, and each worker */
    struct list all;
    struct map by_key;
    struct ranges by_address;
    struct directory directory;
    struct list members; /* the regions of its workers, if the program opened it */
};

static inline void domain_lock(weft_domain *domain)
{
    if (domain->owner)
        worker_enter(domain->owner);
    else
        pthread_mutex_lock(&domain->mutex);
}

static inline void domain_unlock(weft_domain *domain)
{
    if (domain->owner)
        worker_leave(domain->owner);
    else
        pthread_mutex_unlock(&domain->mutex);
}

#endif
