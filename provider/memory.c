/* Registered memory. It belongs to the domain, while a Weft region belongs to one worker, so memory
 * that peers may access is exposed under the same key on each of the domain's endpoints. */
#include "provider.h"

#include <stdlib.h>

struct exposure {
    struct exposure *next;
    struct endpoint *endpoint;
    weft_region *region;
};

struct memory {
    struct fid_mr handle;
    struct domain *domain;
    struct iovec range;
    unsigned rights; /* of peers; 0 for memory that is only used locally */
    struct exposure *exposures;
    LIST_ENTRY(memory) link;
};

/* An accumulate needs only the rights for what it does. */
static unsigned rights_for(uint64_t access)
{
    if ((access & FI_REMOTE_READ) && (access & FI_REMOTE_WRITE))
        return WEFT_ACCESS_ALL;
    return access & FI_REMOTE_READ    ? WEFT_ACCESS_READ
           : access & FI_REMOTE_WRITE ? WEFT_ACCESS_WRITE
                                      : 0;
}

static void report_write(void *context, const weft_envelope *put, uint64_t offset UNUSED)
{
    queue_notify(context, put);
}

static int expose(struct memory *memory, struct endpoint *endpoint)
{
    if (!(endpoint->caps & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
        return 0;
    struct exposure *exposure = malloc(sizeof *exposure);
    if (!exposure)
        return -FI_ENOMEM;
    weft_region_options options = {
        .on_put = report_write, .context = endpoint, .key = memory->handle.key, .has_key = true};
    weft_status status =
        weft_region_register(endpoint->worker, memory->range.iov_base, memory->range.iov_len,
                             memory->rights, &options, &exposure->region);
    if (status != WEFT_OK) {
        free(exposure);
        return status == WEFT_ERR_IN_USE ? -FI_ENOKEY : error_logged(status);
    }
    exposure->endpoint = endpoint;
    exposure->next = memory->exposures;
    memory->exposures = exposure;
    return 0;
}

/* From one endpoint, or from all if it is NULL. */
static void withdraw(struct memory *memory, const struct endpoint *endpoint)
{
    for (struct exposure **place = &memory->exposures; *place;) {
        struct exposure *exposure = *place;
        if (endpoint && exposure->endpoint != endpoint) {
            place = &exposure->next;
            continue;
        }
        *place = exposure->next;
        weft_region_close(exposure->region);
        free(exposure);
    }
}

int memories_expose(struct endpoint *endpoint)
{
    int error = 0;
    for (struct memory *memory = LIST_FIRST(&endpoint->domain->memories); memory && !error;
         memory = LIST_NEXT(memory, link))
        error = expose(memory, endpoint);
    return error;
}

void memories_withdraw(struct endpoint *endpoint)
{
    for (struct memory *memory = LIST_FIRST(&endpoint->domain->memories); memory;
         memory = LIST_NEXT(memory, link))
        withdraw(memory, endpoint);
}

static bool key_is_taken(const struct domain *domain, uint64_t key)
{
    struct memory *memory = LIST_FIRST(&domain->memories);
    while (memory && memory->handle.key != key)
        memory = LIST_NEXT(memory, link);
    return memory != NULL;
}

static int publish(struct memory *memory)
{
    struct domain *domain = memory->domain;
    int error = 0;
    for (struct endpoint *each = LIST_FIRST(&domain->endpoints); each && !error;
         each = LIST_NEXT(each, link))
        error = expose(memory, each);
    /* A worker, where there is one, has checked the key faster than we can. */
    if (!error && !memory->exposures && key_is_taken(domain, memory->handle.key))
        error = -FI_ENOKEY;
    if (error)
        withdraw(memory, NULL);
    else
        LIST_INSERT_HEAD(&domain->memories, memory, link);
    return error;
}

static int memory_close(struct fid *handle)
{
    struct memory *memory = (struct memory *)handle;
    if (memory->rights) {
        domain_enter_control(memory->domain);
        withdraw(memory, NULL);
        LIST_REMOVE(memory, link);
        domain_leave_control(memory->domain);
    }
    memory->domain->users--;
    free(memory);
    return 0;
}

/* Memory is enabled on every endpoint from the start, so binding and enabling add nothing. */
static int memory_bind(struct fid *handle UNUSED, struct fid *other, uint64_t flags UNUSED)
{
    return other->fclass == FI_CLASS_EP ? 0 : -FI_ENOSYS;
}

static int memory_control(struct fid *handle UNUSED, int command, void *argument UNUSED)
{
    return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static int register_pieces(struct fid *domain, const struct iovec *pieces, size_t count,
                           uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
                           struct fid_mr **result, void *context)
{
    static struct fi_ops object = OBJECT_OPERATIONS(memory_close, memory_bind, memory_control);
    if (flags)
        return -FI_EBADFLAGS;
    /* MPICH tries the whole address space for a dynamic window, and needs no reason for a no. */
    if (count != 1 || offset != 0 || (rights_for(access) && !pieces->iov_base && pieces->iov_len))
        return -FI_EINVAL;
    struct memory *memory = malloc(sizeof *memory);
    if (!memory)
        return -FI_ENOMEM;
    *memory = (struct memory){
        .handle = {.fid = {FI_CLASS_MR, context, &object}, .mem_desc = memory, .key = key},
        .domain = (struct domain *)domain,
        .range = pieces[0],
        .rights = rights_for(access)};

    int error = 0;
    if (memory->rights) {
        domain_enter_control(memory->domain);
        error = publish(memory);
        domain_leave_control(memory->domain);
    }
    if (error) {
        free(memory);
        return error;
    }
    memory->domain->users++;
    *result = &memory->handle;
    return 0;
}

static int register_buffer(struct fid *domain, const void *buffer, size_t length, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **result,
                           void *context)
{
    return register_pieces(domain, &(struct iovec){(void *)buffer, length}, 1, access, offset, key,
                           flags, result, context);
}

/* Without FI_HMEM, which we refuse, the fields that describe a device mean nothing. */
static int register_described(struct fid *domain, const struct fi_mr_attr *attributes,
                              uint64_t flags, struct fid_mr **result)
{
    if (!attributes)
        return -FI_EINVAL;
    return register_pieces(domain, attributes->mr_iov, attributes->iov_count, attributes->access,
                           attributes->offset, attributes->requested_key, flags, result,
                           attributes->context);
}

struct fi_ops_mr memory_operations = {
    .size = sizeof memory_operations,
    .reg = register_buffer,
    .regv = register_pieces,
    .regattr = register_described,
};
