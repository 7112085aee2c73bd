#include "memory/region.h"

#include "base/shared_memory.h"

enum { HOLDING_TRIES = 64 };

weft_region *region_holding(weft_worker *worker, const void *buffer, size_t length)
{
    struct list *at = worker->regions->all.next;
    for (unsigned tries = 0; at != &worker->regions->all && tries < HOLDING_TRIES;
         tries++, at = at->next) {
        weft_region *region = container_of(at, weft_region, node);
        if (range_fits((uintptr_t)buffer - (uintptr_t)region->base, length, region->length)) {
            list_remove(at);
            list_prepend(&worker->regions->all, at);
            return region;
        }
    }
    return NULL;
}

/* A device may do the atomics only if the region chose that; see weft_region_options. */
static struct link_memory as_memory(const weft_region *region)
{
    unsigned access = region->access & (region->device_atomics ? ~0 : ~WEFT_ACCESS_ATOMIC);
    return (struct link_memory){region->base, region->length, access, region->fd};
}

/* Registers the region with the connection's transport, once. Returns NULL if that is not possible.
 */
static void *region_registration(weft_region *region, struct connection *conn)
{
    void **registration = &region->registrations[conn->transport_id].handle;
    region->registrations[conn->transport_id].transport = conn->link->transport;
    const struct memory_ops *ops = conn->link->ops->memory;
    struct link_memory memory = as_memory(region);
    struct cause cause;
    if (!*registration && ops->memory_register && region->length &&
        ops->memory_register(conn->link, &memory, registration, &cause) != WEFT_OK) {
        *registration = NULL;
        log_line(&region->worker->log, LOG_LEVEL_ERROR, "%s; copying instead", cause.text);
    }
    return *registration;
}

size_t region_share(weft_region *region, struct connection *conn, uint8_t *descriptor)
{
    const struct memory_ops *ops = conn->link->ops->memory;
    if (!ops || !region->length || !region->access ||
        (region->fd >= 0 && shared_memory_withdrawn(region->base)))
        return 0;
    void *registration = region_registration(region, conn);
    if (ops->memory_register && !registration)
        return 0;
    struct link_memory memory = as_memory(region);
    size_t length = ops->share(conn->link, &memory, registration, descriptor);
    region->shared |= length && !ops->access && region->fd >= 0;
    return length;
}

void region_deregister(weft_region *region)
{
    for (unsigned id = 0; id < TRANSPORT_COUNT; id++) {
        struct transport *transport = region->registrations[id].transport;
        void *handle = region->registrations[id].handle;
        if (handle)
            transport->driver->links->memory->memory_deregister(transport, handle);
        region->registrations[id].handle = NULL;
    }
}

weft_status device_access(struct connection *conn, struct op *op, struct link_access *access)
{
    access->length = op->length;
    access->token = op;
    if (access->verb != LINK_ATOMIC) {
        weft_region *region = region_holding(conn->worker, op->cursor.at, op->length);
        access->buffer = op->cursor.at;
        access->registration = region ? region_registration(region, conn) : NULL;
    }
    weft_status status = conn->link->ops->memory->access(conn->link, access);
    if (status == WEFT_PENDING) {
        await_answer(conn, op, OP_ON_DEVICE);
        conn->queue.unordered += op->kind != OP_RECV;
    }
    return status;
}
