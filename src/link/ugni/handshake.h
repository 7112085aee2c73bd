/* What one uGNI datagram says. A datagram is an exchange, and a post may be answered by a wildcard
 * or by any post of the peer's, so each handshake stands alone. */
#ifndef WEFT_LINK_UGNI_HANDSHAKE_H
#define WEFT_LINK_UGNI_HANDSHAKE_H

#include "base/bytes.h"

#include <gni_pub.h>

enum { HANDSHAKE_VERSION = 1, HANDSHAKE_SIZE = 95, TARGET_SIZE = 24 };

/* Registered memory, as another NIC names it. */
struct target {
    uint64_t address;
    gni_mem_handle_t handle;
};

enum handshake_kind {
    HANDSHAKE_WILDCARD, /* says only who is there */
    HANDSHAKE_REQUEST,
    HANDSHAKE_ACCEPT,
    HANDSHAKE_REFUSE,
};

enum refusal { REFUSAL_WRONG_WORKER, REFUSAL_MAILBOX, REFUSAL_RESOURCES, REFUSAL_COUNT };

struct handshake {
    uint8_t version;
    enum handshake_kind kind;
    enum refusal refusal;
    /* A word that can be read for as long as the sender lives. It holds `serial` until the sender
     * has looked at what this post received. */
    struct target probe_word;
    uint64_t serial;
    uint64_t worker_id; /* of the worker that a request is for */
    uint64_t from_link, to_link;
    struct target mailbox;
    uint32_t mailbox_size;
    uint16_t credits, message_size;
};

uint8_t *write_target(uint8_t *at, const struct target *target);
struct target read_target(struct reader *reader);

void handshake_write(const struct handshake *handshake, uint8_t bytes[HANDSHAKE_SIZE]);

/* Returns false for anything but a whole handshake of this version. `version` is set even so, or is
 * 0 if the bytes are not Weft's. */
bool handshake_read(const uint8_t bytes[HANDSHAKE_SIZE], struct handshake *handshake);

#endif
