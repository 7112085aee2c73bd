#include "connection/probe.h"

#include "link/memory.h"

#define TRUST (25 * MILLISECOND)

weft_status peer_probe(struct connection *conn)
{
    if (!conn->foreseen && peer_has_hung_up(conn))
        conn->foreseen = WEFT_ERR_CLOSED;
    else if (!conn->foreseen && conn->link->ops->memory->is_gone(conn->link))
        conn->foreseen = WEFT_ERR_PEER_LOST;
    if (conn->foreseen)
        connection_bar_short_cuts(conn);
    conn->alive_until = conn->foreseen ? 1 : clock_coarse() + TRUST;
    return conn->foreseen;
}
