/* Finding a request by its context, for fi_cancel() and for claimed messages. */
#include "request.h"

#include <stdlib.h>

static void move_all(struct request_list *from, struct request_list *to)
{
    for (struct request *request; (request = LIST_FIRST(from));) {
        LIST_REMOVE(request, link);
        LIST_INSERT_HEAD(to, request, link);
    }
}

static void empty_buckets(struct request_set *set)
{
    for (size_t i = 0; i < set->bucket_count; i++)
        move_all(&set->buckets[i], &set->unsorted);
    free(set->buckets);
    set->buckets = NULL;
    set->bucket_count = set->room = 0;
}

static struct request_list *bucket_of(const struct request_set *set, const void *context)
{
    uint64_t hash = (uintptr_t)context * UINT64_C(0x9e3779b97f4a7c15);
    return &set->buckets[(hash >> 32) * set->bucket_count >> 32];
}

/* Requests leave unseen, so the buckets are made anew once they have taken in as many as there are
 * buckets. If memory runs out, all stays unsorted. */
static void make_room(struct request_set *set)
{
    empty_buckets(set);
    size_t count = 8;
    for (struct request *each = LIST_FIRST(&set->unsorted); each; each = LIST_NEXT(each, link))
        count += 2;
    if ((set->buckets = calloc(count, sizeof *set->buckets)))
        set->bucket_count = set->room = count;
}

static void sort(struct request_set *set)
{
    while (!LIST_EMPTY(&set->unsorted)) {
        if (set->room == 0)
            make_room(set);
        if (set->room == 0)
            return;
        struct request *request = LIST_FIRST(&set->unsorted);
        struct request_list *bucket = bucket_of(set, request->entry.op_context);
        LIST_REMOVE(request, link);
        LIST_INSERT_HEAD(bucket, request, link);
        set->room--;
    }
}

struct request *set_find(struct request_set *set, const void *context)
{
    sort(set);
    struct request *request = LIST_FIRST(set->buckets ? bucket_of(set, context) : &set->unsorted);
    while (request && request->entry.op_context != context)
        request = LIST_NEXT(request, link);
    return request;
}

void set_put_aside(struct request_set *set, struct request *request)
{
    LIST_REMOVE(request, link);
    LIST_INSERT_HEAD(&set->aside, request, link);
}

static bool list_has_address(const struct request_list *list, fi_addr_t address)
{
    const struct request *request = LIST_FIRST(list);
    while (request && request->address != address)
        request = LIST_NEXT(request, link);
    return request != NULL;
}

bool set_has_address(const struct request_set *set, fi_addr_t address)
{
    bool found =
        list_has_address(&set->unsorted, address) || list_has_address(&set->aside, address);
    for (size_t i = 0; i < set->bucket_count && !found; i++)
        found = list_has_address(&set->buckets[i], address);
    return found;
}

struct request_list *set_dissolve(struct request_set *set)
{
    empty_buckets(set);
    move_all(&set->aside, &set->unsorted);
    return &set->unsorted;
}
