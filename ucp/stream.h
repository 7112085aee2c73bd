/* Streams. Each send is a tagged message with its endpoint's number. One message at a time is
 * received: into the oldest request, and what that has no room for into chunks. */
#ifndef WEFT_UCP_STREAM_H
#define WEFT_UCP_STREAM_H

#include "objects.h"

/* For a new endpoint. */
void stream_watch(ucp_ep_h ep);

/* For one that is closing: cancels its receives, and drops its data. */
void stream_close(ucp_ep_h ep);

/* Drops what has come since. */
void stream_discard(ucp_ep_h ep);

#endif
