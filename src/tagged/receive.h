/* Tagged messages that come in, and how they meet their receives. */
#ifndef WEFT_TAGGED_RECEIVE_H
#define WEFT_TAGGED_RECEIVE_H

#include "flow/message.h"
#include "match/matcher.h"

void tagged_on_message(struct connection *conn, struct reader *frame);

void tagged_on_offer(struct connection *conn, struct reader *frame);

/* Gives a message its place in the order, where nothing finds it yet. Returns false, having failed
 * its sender, if memory ran out. */
bool tagged_enqueue(struct message *message);

/* Gives such a message to the oldest receive that matches, or lets later ones find it. */
void tagged_deliver(struct message *message);

/* Gives a message to a receive or standing claim that is posted; or to a receive that is not. */
void tagged_hand_over(struct message *message, struct op *op);
void tagged_consume(struct message *message, struct op *op);

/* Lets the message that is filling a receive go on into memory of our own. */
bool tagged_save(struct connection *conn, struct op *op);

/* Before more of a body is taken: if it is a message that is being stored, and a receive for it has
 * been posted since, the rest goes straight there. */
void tagged_catch_up(struct connection *conn);

/* True if the body that is coming in is a message for which the program has not asked. */
bool tagged_is_unwanted(struct connection *conn);

#endif
