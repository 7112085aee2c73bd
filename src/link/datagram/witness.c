/* The side of liveness that is asked. The kernel does the real work, by completing connections.
 * When the process gets to one, it says who it is and hangs up, so callers cost it nothing. */
#include "link/datagram/liveness.h"

#include "base/bytes.h"
#include "link/acceptor.h"

#include <stdlib.h>
#include <unistd.h>

struct witness {
    struct transport self; /* by which the acceptor's callback finds us */
    struct transport *transport;
    bool (*attentive)(struct transport *transport);
    struct acceptor *acceptor;
};

static void answer(struct transport *self, int fd, struct link_port *port)
{
    (void)port;
    struct witness *witness = container_of(self, struct witness, self);
    uint8_t bytes[256];
    recv(fd, bytes, sizeof bytes, 0); /* unread questions would turn the close into a reset */
    if (!witness->attentive || witness->attentive(witness->transport)) {
        write_u64(bytes, self->host->worker_id);
        send(fd, bytes, sizeof(uint64_t), MSG_NOSIGNAL);
    }
    close(fd);
}

struct witness *witness_open(struct transport *transport,
                             bool (*attentive)(struct transport *transport), struct cause *cause)
{
    struct witness *witness = malloc(sizeof *witness);
    if (!witness) {
        cause_no_memory(cause);
        return NULL;
    }
    *witness = (struct witness){.self = *transport, .transport = transport, .attentive = attentive};
    struct net_address any = net_wildcard();
    witness->acceptor = acceptor_open(&witness->self, &any, answer, cause);
    if (witness->acceptor)
        return witness;
    free(witness);
    return NULL;
}

void witness_close(struct witness *witness)
{
    if (witness)
        acceptor_close(witness->acceptor);
    free(witness);
}

uint16_t witness_port(const struct witness *witness)
{
    return net_port(&witness->acceptor->port.address);
}

void witness_publish(const struct witness *witness, struct locator *locator)
{
    size_t length;
    if (!locator_find(locator, LOCATOR_WITNESS, 0, &length))
        locator_add_port(locator, LOCATOR_WITNESS, witness_port(witness));
}

bool witness_find(const struct locator *peer, const struct net_address *ip,
                  struct net_address *address)
{
    if (!ip || !ip->length)
        return locator_ip_route(peer, LOCATOR_WITNESS, 0, address);
    size_t length = 0;
    const uint8_t *entry = locator_find(peer, LOCATOR_WITNESS, 0, &length);
    struct reader reader = reader_of(entry, length);
    *address = *ip;
    net_set_port(address, read_u16(&reader));
    return net_port(address) != 0;
}
