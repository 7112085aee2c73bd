/* An active message may come a moment before the program sets its handler. Then it is kept, with
 * all that follows it on the link, and given again once a handler is set or time is up. */
#ifndef WEFT_CORE_UNHANDLED_H
#define WEFT_CORE_UNHANDLED_H

#include "core/peer.h"

/* Keeps the frame of such a message, and makes the link LINK_OF_WAITING_PEER. Returns false if it
 * has waited enough. */
bool unhandled_wait(struct peer *peer, const void *frame, size_t length);

/* The events of such a link. */
void unhandled_keep(struct peer *peer, bool is_body, const void *bytes, size_t length);
void unhandled_failed(struct peer *peer, const struct cause *cause);

/* A handler was set, so a later round tries again. */
void unhandled_review(weft_worker *worker);

/* Gives what was kept now, with no more waiting; or frees it. Both do nothing if there is none. */
void unhandled_end(struct peer *peer);
void unhandled_free(struct peer *peer);

#endif
