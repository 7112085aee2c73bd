#include "connection/probe.h"

#include "link/memory.h"

#define TRUST (25 * MILLISECOND)

weft_status peer_probe(struct connection *conn)
{
    if (!conn->doom && peer_has_hung_up(conn))
        conn->doom = WEFT_ERR_CLOSED;
    else if (!conn->doom && conn->link->ops->memory->is_gone(conn->link))
        conn->doom = WEFT_ERR_PEER_LOST;
    if (conn->doom)
        connection_bar_short_cuts(conn);
    conn->alive_until = conn->doom ? 1 : clock_coarse() + TRUST;
    return conn->doom;
}
