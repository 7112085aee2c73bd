/* The target's side of remote access: does for a peer what its device cannot, after checking it. */
#ifndef WEFT_RMA_TARGET_H
#define WEFT_RMA_TARGET_H

#include "memory/view.h"

void target_on_put(struct connection *conn, struct reader *frame);
void target_on_get(struct connection *conn, struct reader *frame);
void target_on_put_list(struct connection *conn, struct reader *frame);
void target_on_get_list(struct connection *conn, struct reader *frame);
void target_on_notify(struct connection *conn, struct reader *frame);
void target_on_atomic(struct connection *conn, struct reader *frame);
void target_on_attach(struct connection *conn, struct reader *frame);

/* Fails the accesses through a view that are under way, and tells the peers that have attached it.
 */
void target_forget_view(struct view *view);

/* Calls the region's `on_put`. */
void target_notify(struct connection *conn, const struct view *view, uint64_t offset,
                   uint64_t length, uint64_t data, bool read);

#endif
