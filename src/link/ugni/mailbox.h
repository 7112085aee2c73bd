/* Frames over SMSG. A frame is one message: it is built in a buffer that lasts until the send's
 * local event, and is handed to the core where it lies in the mailbox. */
#ifndef WEFT_LINK_UGNI_MAILBOX_H
#define WEFT_LINK_UGNI_MAILBOX_H

#include "link/ugni/ugni.h"

weft_status mailboxes_open(struct ugni *ugni, struct cause *cause);
void mailboxes_close(struct ugni *ugni);

/* Makes the link's mailbox and describes it in `handshake`. */
weft_status mailbox_open(struct ugni_link *link, struct handshake *handshake, struct cause *cause);
bool mailbox_matches(const struct ugni *ugni, const struct handshake *handshake);
weft_status mailbox_join(struct ugni_link *link, const struct handshake *handshake,
                         struct cause *cause);

void mailbox_receive(struct ugni_link *link);
void mailbox_push(struct link *base);
bool mailbox_in_transit(struct link *base);
void mailbox_drop_queued(struct ugni_link *link);
bool mailbox_send_close(struct ugni_link *link);
void mailbox_sent(struct ugni *ugni, gni_cq_entry_t event);
void *mailbox_reserve(struct link *base, size_t length, enum link_mode mode);
enum link_result mailbox_commit(struct link *base, size_t length, enum link_mode mode);

#endif
