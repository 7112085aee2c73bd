/* The receiving half of a tcp link. */
#ifndef WEFT_LINK_TCP_RECEIVE_H
#define WEFT_LINK_TCP_RECEIVE_H

#include "link/tcp/tcp.h"

void tcp_readable(struct tcp_link *link);
unsigned tcp_poll(struct poller *poller);
bool tcp_arm(struct poller *poller);

#endif
