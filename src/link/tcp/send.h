/* The sending half of a tcp link, and its last bytes. */
#ifndef WEFT_LINK_TCP_SEND_H
#define WEFT_LINK_TCP_SEND_H

#include "link/tcp/tcp.h"

extern const struct link_ops tcp_link_ops;

bool tcp_in_transit(struct link *base);
void tcp_flush(struct task *task);

#endif
