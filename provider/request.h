/* A request follows one libfabric operation from its start until the program has read its
 * completion. Requests are pooled by the domain. */
#ifndef WEFT_PROVIDER_REQUEST_H
#define WEFT_PROVIDER_REQUEST_H

#include "provider.h"

struct request {
    weft_op op;
    struct fi_cq_tagged_entry entry; /* every other format is a prefix of this one */
    fi_addr_t address;               /* the peer it is for; once a receive has ended, its source */
    struct request *next;            /* in the pool or a completion queue */
    LIST_ENTRY(request) link;        /* among the endpoint's open or claimed requests */
    struct endpoint *endpoint;
    struct outlet *outlet;
    bool reported; /* success gets an entry too */

    /* Set only by a failure. */
    size_t overflow;
    char *detail;

    /* An operation made of several of Weft's has a request for each part, and one for the whole. */
    struct request *whole;
    size_t parts;
    weft_status first_failure;
    bool copied, silent;
    bool full, slices_reported; /* of a multi-receive buffer */

    struct notices *notices; /* if it stands in a queue for the writes of peers */
    weft_message *claim;
    void *gathered; /* a copy too long for `bytes` */
    union {
        struct iovec pieces[PIECE_LIMIT];
        uint8_t bytes[PIECE_LIMIT * sizeof(struct iovec)];
    };
};

struct request *request_allocate(void);
void requests_free_spare(struct domain *domain);

/* set.c. A request leaves its set by LIST_REMOVE(). */
static inline void set_add(struct request_set *set, struct request *request)
{
    LIST_INSERT_HEAD(&set->unsorted, request, link);
}

/* Returns a request that has this context and has not been put aside, or NULL. */
struct request *set_find(struct request_set *set, const void *context);
void set_put_aside(struct request_set *set, struct request *request);
bool set_has_address(const struct request_set *set, fi_addr_t address);

/* Frees the buckets, and returns a list of all its requests. */
struct request_list *set_dissolve(struct request_set *set);

/* Returns a request whose completion has `kind` as its flags, or NULL if memory ran out. `flags`
 * are the operation's. */
static inline struct request *request_new(struct endpoint *endpoint, enum outlet_kind outlet,
                                          uint64_t kind, uint64_t flags, fi_addr_t address,
                                          void *context)
{
    struct request *request = endpoint->domain->spare_requests;
    if (__builtin_expect(request != NULL, true))
        endpoint->domain->spare_requests = request->next;
    else if (!(request = request_allocate()))
        return NULL;
    request->entry = (struct fi_cq_tagged_entry){.op_context = context, .flags = kind};
    request->op.received.sender = NULL;
    request->address = address;
    request->endpoint = endpoint;
    request->outlet = &endpoint->outlets[outlet];
    request->reported = !(flags & SILENT) && ((flags | request->outlet->always) & FI_COMPLETION);
    return request;
}

static inline void request_free(struct domain *domain, struct request *request)
{
    request->next = domain->spare_requests;
    domain->spare_requests = request;
}

static inline void queue_append(struct queue *queue, struct request *request)
{
    request->next = NULL;
    *queue->last = request;
    queue->last = &request->next;
}

static inline void counter_count(struct counter *counter)
{
    if (counter) {
        counter->successes++;
        counter->changed = true;
    }
}

/* Hands a request that succeeded to its queue or to the pool, without counting it. */
static inline void request_report(struct request *request)
{
    request->op.status = WEFT_OK;
    if (request->reported && request->outlet->queue)
        queue_append(request->outlet->queue, request);
    else
        request_free(request->endpoint->domain, request);
}

/* Hands over a request that failed, without counting it. */
void request_report_failure(struct request *request, weft_status cause);
void request_fail(struct request *request, weft_status cause);

/* Counts and reports an operation that has ended. */
static inline void request_end(struct request *request, weft_status status)
{
    if (__builtin_expect(status != WEFT_OK, false)) {
        request_fail(request, status);
        return;
    }
    counter_count(request->outlet->counter);
    request_report(request);
}

/* Takes what the call that started request->op returned. If it is pending, `done` will run. */
static inline bool request_pending(struct request *request, weft_status status,
                                   void (*done)(weft_op *op))
{
    if (status != WEFT_PENDING)
        return false;
    request->op.callback = done;
    set_add(&request->outlet->open, request);
    return true;
}

/* For the callback of a request that was pending. */
static inline struct request *request_resume(weft_op *op)
{
    struct request *request = (struct request *)op;
    LIST_REMOVE(request, link);
    return request;
}

/* The callback of an operation that has nothing to add to its status. */
void request_done(weft_op *op);

/* Start each part of a whole with the op that request_part() gives (NULL if memory ran out), pass
 * on the result, and then release the whole. It ends when all of its parts have. */
weft_op *request_part(struct request *whole);
void request_part_started(weft_op *op, weft_status status);
void request_release_parts(struct request *whole);

/* Returns pieces that last as long as the request; Weft copies a single one itself. */
static inline const struct iovec *request_keep_pieces(struct request *request,
                                                      const struct iovec *pieces, size_t count)
{
    if (count <= 1)
        return pieces;
    for (size_t i = 0; i < count; i++)
        request->pieces[i] = pieces[i];
    return request->pieces;
}

/* Initializes the fields of a message that give its one buffer. */
#define ONE_PIECE(buffer, length)                                                                  \
    .msg_iov = &(struct iovec){(void *)(buffer), (length)}, .iov_count = 1

static inline size_t pieces_length(const struct iovec *pieces, size_t count)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += pieces[i].iov_len;
    return length;
}

#endif
