/* Address vectors. An address is an index, for both types, and inserting one only stores it. */
#include "provider.h"

#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void remove_entry(struct vector *vector, fi_addr_t address)
{
    for (struct endpoint *each = LIST_FIRST(&vector->domain->endpoints); each;
         each = LIST_NEXT(each, link))
        if (each->vector == vector)
            peer_removed(each, address);
    vector->entries[address].used = false;
    if (address < vector->first_unused)
        vector->first_unused = address;
}

/* Returns the lowest index that is free, as FI_AV_TABLE demands. */
static fi_addr_t free_entry(struct vector *vector)
{
    while (vector_holds(vector, vector->first_unused))
        vector->first_unused++;
    if (vector->first_unused == vector->capacity) {
        size_t capacity = vector->capacity ? 2 * vector->capacity : 16;
        struct vector_entry *entries = reallocarray(vector->entries, capacity, sizeof *entries);
        if (!entries)
            return FI_ADDR_NOTAVAIL;
        vector->entries = entries;
        vector->capacity = capacity;
    }
    if (vector->first_unused == vector->count)
        vector->count++;
    return vector->first_unused;
}

static int insert_entry(struct vector *vector, const union name *name, fi_addr_t *result)
{
    if (!name_is_reachable(name))
        return -FI_EINVAL;
    fi_addr_t address = free_entry(vector);
    if (address == FI_ADDR_NOTAVAIL)
        return -FI_ENOMEM;
    vector->entries[address] = (struct vector_entry){.name = *name, .used = true};

    for (struct endpoint *each = LIST_FIRST(&vector->domain->endpoints); each;
         each = LIST_NEXT(each, link)) {
        int error = each->vector == vector ? peer_inserted(each, address) : 0;
        if (error) {
            remove_entry(vector, address);
            return error;
        }
    }
    *result = address;
    return 0;
}

static int vector_insert(struct fid_av *handle, const void *names, size_t count,
                         fi_addr_t *addresses, uint64_t flags, void *context)
{
    struct vector *vector = (struct vector *)handle;
    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    if (count > INT_MAX || (count > 0 && !names) || ((flags & FI_SYNC_ERR) && !context))
        return -FI_EINVAL;

    int inserted = 0;
    domain_enter_control(vector->domain);
    for (size_t i = 0; i < count; i++) {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        int error = insert_entry(vector, (const union name *)names + i, &address);
        inserted += !error;
        if (addresses)
            addresses[i] = address;
        if (flags & FI_SYNC_ERR)
            ((int *)context)[i] = -error;
    }
    domain_leave_control(vector->domain);
    return inserted;
}

/* What cannot be resolved gets a name that is reported as any bad one is. */
static union name name_in_range(const char *node, size_t node_step, const char *service,
                                size_t service_step)
{
    char host[NI_MAXHOST], port[NI_MAXSERV];
    union name name;
    if ((!node_step || name_count_on(node, node_step, host, sizeof host)) &&
        (!service_step || name_count_on(service, service_step, port, sizeof port)) &&
        name_resolve(node_step ? host : node, service_step ? port : service, 0, &name))
        return name;
    return (union name){.listener.mark = NAME_LISTENER_MARK};
}

static int vector_insert_range(struct fid_av *handle, const char *node, size_t node_count,
                               const char *service, size_t service_count, fi_addr_t *addresses,
                               uint64_t flags, void *context)
{
    size_t count;
    if (__builtin_mul_overflow(node_count, service_count, &count) || count > INT_MAX)
        return -FI_EINVAL;
    union name *names = calloc(count + 1, sizeof *names);
    if (!names)
        return -FI_ENOMEM;
    for (size_t i = 0; i < count; i++)
        names[i] = name_in_range(node, i / service_count, service, i % service_count);
    int result = vector_insert(handle, names, count, addresses, flags, context);
    free(names);
    return result;
}

static int vector_insert_service(struct fid_av *handle, const char *node, const char *service,
                                 fi_addr_t *address, uint64_t flags, void *context)
{
    return vector_insert_range(handle, node, 1, service, 1, address, flags, context);
}

static int vector_remove(struct fid_av *handle, fi_addr_t *addresses, size_t count, uint64_t flags)
{
    struct vector *vector = (struct vector *)handle;
    if (flags)
        return -FI_EBADFLAGS;
    int error = 0;
    domain_enter_control(vector->domain);
    for (size_t i = 0; i < count; i++) {
        if (vector_holds(vector, addresses[i]))
            remove_entry(vector, addresses[i]);
        else
            error = -FI_EINVAL;
    }
    domain_leave_control(vector->domain);
    return error;
}

static int vector_look_up(struct fid_av *handle, fi_addr_t address, void *name, size_t *length)
{
    struct vector *vector = (struct vector *)handle;
    domain_enter_control(vector->domain);
    bool found = vector_holds(vector, address);
    if (found)
        name_export(&vector->entries[address].name, name, length);
    domain_leave_control(vector->domain);
    return found ? 0 : -FI_EINVAL;
}

static const char *vector_format(struct fid_av *handle UNUSED, const void *name, char *buffer,
                                 size_t *size)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    name_format(name, text);
    *size = (size_t)snprintf(buffer, *size, "%s", text) + 1;
    return buffer;
}

static int vector_close(struct fid *handle)
{
    struct vector *vector = (struct vector *)handle;
    if (vector->users > 0)
        return -FI_EBUSY;
    vector->domain->users--;
    free(vector->entries);
    free(vector);
    return 0;
}

int vector_open(struct fid_domain *domain, struct fi_av_attr *attributes, struct fid_av **result,
                void *context)
{
    static struct fi_ops object = OBJECT_OPERATIONS(vector_close, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_av operations = {
        .size = sizeof operations,
        .insert = vector_insert,
        .insertsvc = vector_insert_service,
        .insertsym = vector_insert_range,
        .remove = vector_remove,
        .lookup = vector_look_up,
        .straddr = vector_format,
        .av_set = UNSUPPORTED,
    };
    if (!attributes || attributes->type > FI_AV_TABLE)
        return -FI_EINVAL;
    if (attributes->name || attributes->rx_ctx_bits || (attributes->flags & FI_EVENT))
        return -FI_ENOSYS;
    if (attributes->flags & ~FI_SYMMETRIC)
        return -FI_EBADFLAGS;
    struct vector *vector = calloc(1, sizeof *vector);
    if (!vector)
        return -FI_ENOMEM;
    if (attributes->type == FI_AV_UNSPEC)
        attributes->type = FI_AV_TABLE;
    vector->handle = (struct fid_av){.fid = {FI_CLASS_AV, context, &object}, .ops = &operations};
    vector->domain = (struct domain *)domain;
    vector->domain->users++;
    *result = &vector->handle;
    return 0;
}
