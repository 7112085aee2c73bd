#include "rma/regions.h"

#include "base/shared_memory.h"
#include "rma/target.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

static weft_key unused_key(const weft_worker *worker)
{
    weft_key key;
    do
        randombytes_buf(&key, sizeof key);
    while (map_find(&worker->regions->by_key, key));
    return key;
}

/* Ends all access by the region's key. */
static void withdraw_key(weft_region *region)
{
    weft_worker *worker = region->worker;
    map_remove(&worker->regions->by_key, region->key);
    target_forget_region(region);
    region_deregister(region);
}

static void region_free(weft_region *region)
{
    if (region->fd >= 0) {
        shared_memory_withdraw(region->base);
        shared_memory_unmap(region->base, region->length);
        close(region->fd);
    }
    list_remove(&region->node);
    free(region);
}

static weft_status region_start(weft_region *region, const weft_region_options *options,
                                bool allocate)
{
    weft_worker *worker = region->worker;
    region->key = options->has_key ? options->key : unused_key(worker);
    if (map_find(&worker->regions->by_key, region->key))
        return api_error(WEFT_ERR_IN_USE, "another region has the key %#" PRIx64, region->key);
    if (allocate &&
        !(region->base = shared_memory_create(region->length, &region->fd, last_error())))
        return last_error()->status;
    if (!map_put(&worker->regions->by_key, region->key, region))
        return cause_no_memory(last_error());
    list_prepend(&worker->regions->all, &region->node);
    return WEFT_OK;
}

static weft_status region_open(weft_worker *worker, void *base, size_t length, unsigned access,
                               const weft_region_options *options, bool allocate,
                               weft_region **result)
{
    static const weft_region_options defaults;
    if (!result)
        return api_null("the place for the region");
    *result = NULL;
    if (!worker || (!allocate && !base && length))
        return api_null(worker ? "the region's memory" : "the worker");
    if (access & ~WEFT_ACCESS_ALL)
        return api_error(WEFT_ERR_INVALID, "%#x is not a set of WEFT_ACCESS_ rights", access);
    if (length > UINTPTR_MAX - (uintptr_t)base)
        return api_error(WEFT_ERR_INVALID, "a region cannot have %zu bytes", length);
    if (!options)
        options = &defaults;

    weft_region *region = malloc(sizeof *region);
    if (!region)
        return cause_no_memory(last_error());
    *region = (weft_region){.base = base,
                            .length = length,
                            .access = access,
                            .fd = -1,
                            .device_atomics = options->device_atomics,
                            .on_put = options->on_put,
                            .context = options->context,
                            .worker = worker};
    worker_enter(worker);
    weft_status status = region_start(region, options, allocate);
    if (status == WEFT_OK)
        *result = region;
    else
        region_free(region);
    worker_leave(worker);
    return status;
}

weft_status weft_region_register(weft_worker *worker, void *base, size_t length, unsigned access,
                                 const weft_region_options *options, weft_region **region)
{
    return region_open(worker, base, length, access, options, false, region);
}

weft_status weft_region_allocate(weft_worker *worker, size_t length, unsigned access,
                                 const weft_region_options *options, weft_region **region)
{
    return region_open(worker, NULL, length, access, options, true, region);
}

void *weft_region_base(const weft_region *region)
{
    return region ? region->base : NULL;
}

weft_key weft_region_key(const weft_region *region)
{
    return region ? region->key : 0;
}

weft_status weft_region_revoke(weft_region *region)
{
    if (!region)
        return api_null("the region");
    weft_worker *worker = region->worker;
    worker_enter(worker);
    weft_key key = unused_key(worker);
    weft_status status =
        map_put(&worker->regions->by_key, key, region) ? WEFT_OK : cause_no_memory(last_error());
    if (status == WEFT_OK) {
        withdraw_key(region);
        region->key = key;
        /* Peers that have mapped it keep the old pages, which are no longer ours. */
        if (region->shared)
            status = shared_memory_replace(region->base, region->length, &region->fd, last_error());
        region->shared = status != WEFT_OK;
    }
    worker_leave(worker);
    return status;
}

void weft_region_close(weft_region *region)
{
    if (!region)
        return;
    weft_worker *worker = region->worker;
    worker_enter(worker);
    withdraw_key(region);
    region_free(region);
    worker_leave(worker);
}

void regions_close_all(weft_worker *worker)
{
    for (struct list *node; (node = list_pop(&worker->regions->all));)
        weft_region_close(container_of(node, weft_region, node));
    map_free(&worker->regions->by_key);
}
