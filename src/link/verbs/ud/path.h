/* The way to a peer, from resolving it to its address handle. */
#ifndef WEFT_LINK_VERBS_UD_PATH_H
#define WEFT_LINK_VERBS_UD_PATH_H

#include "link/verbs/ud/state.h"

/* Each returns NULL if memory ran out. */
struct ud_path *ud_path_new(struct ud_transport *ud);
struct ud_setup *ud_setup_new(struct ud_path *path, const struct cm_call_events *events);

void ud_path_free(struct ud_path *path);

/* Points a path from a QP at its `peer`, which is filled in. */
void ud_path_aim(struct ud_path *path, struct ud_qp *qp);

/* On RoCE, making an address handle blocks until the neighbour is known. So rdma_cm looks for it
 * first. Returns false where that is needless or impossible. */
bool ud_path_resolve(struct ud_path *path);

/* Gets the path's address handle, and frees the setup. */
weft_status ud_path_complete(struct ud_path *path, struct cause *cause);

/* For cm_call_events. */
void ud_setup_abandon(struct cm_call *call);
void ud_setup_failed(struct cm_call *call, const struct cause *cause);

#endif
