/* The caller's regions, for a driver's memory_register, memory_deregister, share and attach.
 * A region is registered with each device when that first needs it. */
#ifndef WEFT_LINK_VERBS_REGION_H
#define WEFT_LINK_VERBS_REGION_H

#include "link/verbs/device.h"

/* Memory at the peer. */
struct verbs_target {
    uint64_t address;
    uint32_t key;
    bool atomics; /* both adapters can do them there */
};

weft_status verbs_region_register(struct verbs_device *device, const struct link_memory *memory,
                                  void **registration, struct cause *cause);
size_t verbs_region_share(struct verbs_device *device, void *registration,
                          uint8_t descriptor[LINK_DESCRIPTOR_MAX]);

/* These two go straight into a driver. */
void verbs_region_deregister(struct transport *transport, void *registration);
bool verbs_region_attach(struct link *link, struct link_remote *remote);

/* Where an access goes. */
struct verbs_target verbs_region_target(const struct verbs_device *device,
                                        const struct link_access *access);

/* The registration through which the device can use an access's buffer, or NULL. */
const struct ibv_mr *verbs_region_local(struct verbs_device *device,
                                        const struct link_access *access);

/* The rights that memory needs to take in the data of a read. */
static inline unsigned verbs_sink_rights(const struct verbs_device *device)
{
    return IBV_ACCESS_LOCAL_WRITE | (verbs_is_iwarp(device) ? IBV_ACCESS_REMOTE_WRITE : 0);
}

#endif
