/* A descriptor is the region's address (8 bytes), its key (4), and whether atomics work on it. */
#include "link/verbs/region.h"

#include "base/bytes.h"
#include "link/verbs/memory.h"

#include <stdlib.h>

enum { DESCRIPTOR_SIZE = 13 };

/* A region as one device knows it. */
struct pinning {
    struct pinning *next;
    struct verbs_device *device;
    bool sink;             /* only for taking in our own reads; its key is never shared */
    unsigned rights;       /* enum ibv_access_flags */
    struct ibv_mr *memory; /* NULL if registering failed */
};

struct registration {
    struct link_memory memory;
    struct pinning *pinnings;
};

static unsigned remote_rights(unsigned access, const struct verbs_device *device)
{
    bool atomic = (access & WEFT_ACCESS_ATOMIC) && device->limits.atomic_cap != IBV_ATOMIC_NONE;
    return (access & WEFT_ACCESS_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (access & WEFT_ACCESS_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (atomic ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static void pin(struct pinning *pinning, const struct link_memory *memory, struct cause *cause)
{
    struct verbs_device *device = pinning->device;
    unsigned rights =
        pinning->sink ? verbs_sink_rights(device) : remote_rights(memory->access, device);
    pinning->rights = rights | IBV_ACCESS_LOCAL_WRITE;
    pinning->memory = verbs_register(device, memory->base, memory->length, pinning->rights, cause);
    if (pinning->memory || cause->status != WEFT_ERR_SYSTEM || (rights & ~IBV_ACCESS_REMOTE_READ))
        return;
    pinning->rights = rights; /* the pages may be read-only */
    pinning->memory = verbs_register(device, memory->base, memory->length, rights, cause);
}

/* Returns NULL if the device cannot have the region. Only the first such call sets the cause. */
static const struct pinning *pinned(struct registration *registration, struct verbs_device *device,
                                    bool sink, struct cause *cause)
{
    struct pinning *pinning = registration->pinnings;
    while (pinning && (pinning->device != device || pinning->sink != sink))
        pinning = pinning->next;
    if (unlikely(!pinning)) {
        pinning = malloc(sizeof *pinning);
        if (!pinning) {
            cause_no_memory(cause);
            return NULL;
        }
        *pinning = (struct pinning){.next = registration->pinnings, .device = device, .sink = sink};
        registration->pinnings = pinning;
        pin(pinning, &registration->memory, cause);
    }
    return pinning->memory ? pinning : NULL;
}

weft_status verbs_region_register(struct verbs_device *device, const struct link_memory *memory,
                                  void **registration, struct cause *cause)
{
    struct registration *made = calloc(1, sizeof *made);
    if (!made)
        return cause_no_memory(cause);
    made->memory = *memory;
    if (!pinned(made, device, false, cause)) {
        verbs_region_deregister(NULL, made);
        return cause->status;
    }
    *registration = made;
    return WEFT_OK;
}

void verbs_region_deregister(struct transport *transport, void *registration)
{
    (void)transport;
    struct registration *own = registration;
    for (struct pinning *pinning; (pinning = own->pinnings);) {
        own->pinnings = pinning->next;
        if (pinning->memory)
            ibv_dereg_mr(pinning->memory);
        free(pinning);
    }
    free(own);
}

size_t verbs_region_share(struct verbs_device *device, void *registration,
                          uint8_t descriptor[LINK_DESCRIPTOR_MAX])
{
    struct cause cause;
    const struct pinning *pinning =
        registration ? pinned(registration, device, false, &cause) : NULL;
    if (!pinning)
        return 0;
    uint8_t *at = write_u64(descriptor, (uintptr_t)pinning->memory->addr);
    at = write_u32(at, pinning->memory->rkey);
    write_u8(at, (pinning->rights & IBV_ACCESS_REMOTE_ATOMIC) != 0);
    return DESCRIPTOR_SIZE;
}

bool verbs_region_attach(struct link *link, struct link_remote *remote)
{
    (void)link;
    return remote->descriptor_length == DESCRIPTOR_SIZE;
}

struct verbs_target verbs_region_target(const struct verbs_device *device,
                                        const struct link_access *access)
{
    struct reader descriptor = reader_of(access->remote->descriptor, DESCRIPTOR_SIZE);
    struct verbs_target target = {.address = read_u64(&descriptor) + access->offset};
    target.key = read_u32(&descriptor);
    target.atomics = read_u8(&descriptor) && device->limits.atomic_cap != IBV_ATOMIC_NONE;
    return target;
}

const struct ibv_mr *verbs_region_local(struct verbs_device *device,
                                        const struct link_access *access)
{
    if (!access->registration)
        return NULL;
    struct cause cause;
    const struct pinning *pinning = pinned(access->registration, device, false, &cause);
    unsigned needed = access->verb == LINK_GET ? verbs_sink_rights(device) : 0;
    if (pinning && (pinning->rights & needed) != needed)
        pinning = pinned(access->registration, device, true, &cause);
    return pinning ? pinning->memory : NULL;
}
