/* The body that is coming in: a frame starts it, and its bytes go wherever its opener has said. */
#ifndef WEFT_CONNECTION_BODY_H
#define WEFT_CONNECTION_BODY_H

#include "connection/connection.h"

/* More of the body; NULL if the link has put it where body_place() said. That call must follow each
 * place at once, since the body's guard is held between the two. */
void body_take(struct connection *conn, const void *bytes, size_t length);
size_t body_place(struct connection *conn, struct iovec *pieces, size_t length);

/* A frame that may start a body is handled between these two, which lend the connection a body. The
 * first returns false, having failed the peer, if memory ran out. */
bool body_borrow(struct connection *conn);
void body_return(struct connection *conn);

/* Starts a body of `length` bytes with the rest of `frame`. What the cursor has no room for is
 * dropped. `finish` is called once: with WEFT_OK, or the cause if the rest will not come. */
void body_open(struct connection *conn, struct cursor *cursor, size_t length, struct reader *frame,
               void (*finish)(struct connection *conn, weft_status status));
void body_abort(struct connection *conn, weft_status cause);

/* Drops the rest of the body. */
static inline void body_discard(struct body *body)
{
    body->own = (struct cursor){0};
    body->cursor = &body->own;
}

void body_on_more(struct connection *conn, struct reader *frame);
void body_on_abort(struct connection *conn, struct reader *frame);

#endif
