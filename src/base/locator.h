/* Where a worker can be reached: its id and a list of short entries that transports write.
 *
 * The greeting carries all of it. A worker's address has room for only LOCATOR_SHORT bytes of
 * entries, each costing one byte more than its length, so keep them small. */
#ifndef WEFT_BASE_LOCATOR_H
#define WEFT_BASE_LOCATOR_H

#include "base/net.h"

enum { LOCATOR_SHORT = 45, LOCATOR_MAX = 200, LOCATOR_ENTRY_MAX = 16 };

/* These numbers are stored in addresses. Kind 0 ends the list. */
enum locator_kind {
    LOCATOR_IP = 1, /* 4 or 16 bytes, best first; shared by all transports that run on IP */
    LOCATOR_SHM = 2,
    LOCATOR_TCP = 3,
    LOCATOR_UDP = 4,
    LOCATOR_RC = 5,
    LOCATOR_UD = 6,
    LOCATOR_GID = 7, /* shared by the RDMA transports */
    LOCATOR_UD_MLX5 = 8,
    LOCATOR_DC = 9,
    LOCATOR_UGNI = 10,
    LOCATOR_LIVENESS = 11, /* a TCP port; see link/common/liveness_port.h */
};

struct locator {
    uint64_t worker_id;
    size_t length;
    uint8_t bytes[LOCATOR_MAX];
};

/* Appends an entry of 1 to LOCATOR_ENTRY_MAX bytes, unless it is there already or does not fit. */
void locator_add(struct locator *locator, enum locator_kind kind, const void *bytes, size_t length);

/* Returns the `index`th entry of a kind and its length, or NULL. The contents are untrusted. */
const uint8_t *locator_find(const struct locator *locator, enum locator_kind kind, unsigned index,
                            size_t *length);

/* The core adds the host's IP addresses after those that transports add. */
void locator_add_ip(struct locator *locator, const struct net_address *address);

/* For a transport whose entry is a port number on the worker's IP addresses. */
void locator_add_port(struct locator *locator, enum locator_kind kind, uint16_t port);
unsigned locator_ip_routes(const struct locator *locator, enum locator_kind kind);
bool locator_ip_route(const struct locator *locator, enum locator_kind kind, unsigned route,
                      struct net_address *address);

/* Writes as many of the entries as fit, the most needed first, padded with zeros. */
void locator_shorten(const struct locator *locator, uint8_t entries[LOCATOR_SHORT]);

#endif
