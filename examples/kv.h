/* What the key-value server and its client say to each other.
 *
 * A request is an active message whose header is the name. Each gets one reply, a tagged message.
 * Both sides are taken to have the same byte order. */
#ifndef KV_H
#define KV_H

#include <weft.h>

enum kv_request { KV_SET, KV_FIND, KV_DELETE };

enum kv_result { KV_DONE, KV_NOT_FOUND, KV_NO_MEMORY };

enum { KV_TAG_REPLY = 1, KV_TIMEOUT_MS = 30000 };

struct kv_reply {
    uint64_t result;
    weft_key key; /* after KV_FIND: the region that holds the value */
    uint64_t length;
};

#endif
