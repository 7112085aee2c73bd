/* Gets a descriptor to a link's peer, in one of two ways.
 *
 * One that is sent on the socket counts as in flight until the peer reads it, and all of a user's
 * processes together may have only `ulimit -n` in flight. A few ranks that compute would use that
 * up. So the peer can instead be given a reference, and fetch the descriptor from /proc. That needs
 * the same user, and a process that it can see and is allowed to inspect. */
#ifndef WEFT_LINK_SHM_PASSING_H
#define WEFT_LINK_SHM_PASSING_H

#include "link/shm/shm.h"

/* Sends it with the layout's version. Returns 0 or an errno value. */
int passing_send(const struct shm_link *link, int fd);

struct shm_bytes {
    uint8_t bytes[64];
    bool truncated; /* a descriptor came, and we had no room for it */
};

/* Reads what has come, up to the next descriptor, which becomes `passed_fd`. Returns as recv(). */
ssize_t passing_read(struct shm_link *link, struct shm_bytes *read);

struct shm_reference passing_refer(int fd);

/* The layout's version and a reference, as they go on the socket and in a region's descriptor. */
enum { PASSING_NOTE = 1 + sizeof(struct shm_reference) };
void passing_write_note(uint8_t note[PASSING_NOTE], int fd);
struct shm_reference passing_read_note(const uint8_t note[PASSING_NOTE]);

/* Returns a new descriptor for what the peer refers to, or -1. */
int passing_fetch(const struct shm_link *link, struct shm_reference reference);

/* Maps the peer's shared memory and closes `fd`. Returns NULL on failure. */
void *passing_map(int fd, size_t length, struct cause *cause);

#endif
