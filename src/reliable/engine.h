/* Reliable, ordered connections over packets that may be lost, repeated or reordered.
 *
 * There is no I/O and no clock here: packets and the time come in, packets and one deadline per
 * connection go out. After anything was done to a connection, its owner calls connection_flush(),
 * at once or after a burst, and again by connection_deadline(). Nor is there liveness: the engine
 * waits for ever for a peer that says nothing.
 *
 * Each side names a connection by a random id of its own. So two requests that cross give two sound
 * connections, and no packet of an earlier connection or process is taken for a new one's. */
#ifndef WEFT_RELIABLE_ENGINE_H
#define WEFT_RELIABLE_ENGINE_H

#include "reliable/connection.h"

void engine_init(struct engine *engine, const struct engine_events *events, uint64_t patience);
void engine_free(struct engine *engine); /* after all its connections */

/* Takes an untrusted packet. Returns the connection that now needs a flush, or NULL. */
struct connection *engine_receive(struct engine *engine, const void *bytes, size_t length,
                                  const void *source, uint64_t now);

/* Takes the start of a packet of ours that found nobody. Returns the connection that it ended. */
struct connection *engine_returned(struct engine *engine, const void *bytes, size_t length);

#endif
