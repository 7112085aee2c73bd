/* Does with a single copy the puts and gets that a neighbor leaves undone: entries of the work
 * queue, and long accesses that are not worth posting. Those are copied only from a round, one
 * batch in each, so that a burst shares its system calls and other traffic gets its turn. */
#ifndef WEFT_RMA_TAKE_OVER_H
#define WEFT_RMA_TAKE_OVER_H

#include "rma/post.h"

/* For a call of the program's that finds the queue full: waits until the owner has done an entry,
 * or does them all. Returns false if there is no more room than before. */
bool take_over_make_room(struct connection *conn, struct poster *poster);

/* For an OP_LIST. Returns as an operation's `start`. */
bool take_over_start(struct connection *conn, struct poster *poster, struct op *op);

/* This room's part of the `attend` hook. */
unsigned take_over_attend(struct connection *conn, bool stalled);

#endif
