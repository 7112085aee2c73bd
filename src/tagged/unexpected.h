/* The end of messages that no receive has taken. */
#ifndef WEFT_TAGGED_UNEXPECTED_H
#define WEFT_TAGGED_UNEXPECTED_H

#include "flow/message.h"

/* As message_free(), wherever it is. */
void unexpected_free(struct message *message);

/* For an endpoint that has lost its connection or its last handle: on a worker that has only ever
 * asked by source, nothing may be able to receive its messages any more. */
void unexpected_review(const struct endpoint *endpoint);

/* Also frees what the program has claimed or kept. */
void unexpected_free_all(weft_worker *worker);

#endif
