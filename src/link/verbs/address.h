/* Addresses of datagram queue pairs: in a locator, in a received packet, and as address handles. */
#ifndef WEFT_LINK_VERBS_ADDRESS_H
#define WEFT_LINK_VERBS_ADDRESS_H

#include "link/verbs/device.h"

enum { VERBS_GRH_LENGTH = 40 }; /* bytes that precede the payload of every UD receive */

/* The way to a peer's port. It has no padding, so it may be compared and hashed as bytes. */
struct verbs_path {
    uint8_t gid[16];     /* zero on InfiniBand when the LID is enough */
    uint8_t own_gid[16]; /* RoCE: ours. If zero, the route decides. */
    uint16_t lid;
    uint8_t network; /* enum verbs_network */
    uint8_t service_level;
};

struct verbs_peer {
    struct verbs_path path;
    uint32_t number; /* of its queue pair or DC target */
    enum ibv_mtu mtu;
};

/* Adds an entry of `kind` for a queue pair on `port`, and the port's GIDs. */
void verbs_locator_add(struct locator *locator, enum locator_kind kind,
                       const struct verbs_port *port, uint32_t number);

/* How many ways lead from `port` to the peer's entry of `kind`; and one of them. */
unsigned verbs_locator_routes(const struct locator *locator, enum locator_kind kind,
                              const struct verbs_port *port);
bool verbs_locator_route(const struct locator *locator, enum locator_kind kind,
                         const struct verbs_port *port, unsigned route, struct verbs_peer *peer);

/* The way back to the sender of a UD packet. `header` is its VERBS_GRH_LENGTH bytes, or NULL if it
 * came without them. */
void verbs_path_back(const struct verbs_port *port, const uint8_t *header, uint16_t lid,
                     uint8_t service_level, struct verbs_path *path);

/* Chooses our GID, and fills in what ibv_create_ah() and ibv_modify_qp() need. */
weft_status verbs_path_attributes(struct verbs_port *port, const struct verbs_path *path,
                                  struct ibv_ah_attr *attributes, struct cause *cause);

/* Writes "10.0.0.7" or "LID 12". */
void verbs_path_format(const struct verbs_path *path, char *text, size_t size);

/* A counted address handle, shared by all who use one path. Hold a reference until every send that
 * names it has completed. */
struct verbs_handle {
    struct ibv_ah *handle;
    struct verbs_port *port;
    struct verbs_path path;
    unsigned references;
};

/* Returns the cached handle, without counting a reference, or NULL. */
struct verbs_handle *verbs_handle_find(const struct verbs_port *port,
                                       const struct verbs_path *path);

/* Returns NULL on failure. On RoCE a new handle waits up to a second for an unknown neighbour. */
struct verbs_handle *verbs_handle_get(struct verbs_port *port, const struct verbs_path *path,
                                      struct cause *cause);

/* Accepts NULL. The last reference destroys the handle. */
void verbs_handle_put(struct verbs_handle *handle);

#endif
