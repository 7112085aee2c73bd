/* The self transport: a worker's link to itself is a ring that it both writes and reads. */
#include "link/driver.h"
#include "link/ring.h"

#include <stdio.h>
#include <stdlib.h>

enum { FRAME_LIMIT = (32 << 10) + 56, BATCH = 64 };

struct self_link {
    struct link link;
    struct ring_writer writer;
    struct ring_reader reader;
    _Atomic uint64_t reported;
    struct poller poller;
    bool announced, blocked;
};

static struct self_link *self_of(struct link *link)
{
    return container_of(link, struct self_link, link);
}

static unsigned self_poll(struct poller *poller)
{
    struct self_link *self = container_of(poller, struct self_link, poller);
    if (!self->announced) {
        self->announced = true;
        self->link.events->connected(&self->link);
    }
    uint32_t length;
    for (unsigned count = 0; count < BATCH && (length = ring_peek(&self->reader)); count++) {
        if (length < RING_JUMP)
            self->link.events->frame(&self->link, ring_frame(&self->reader, length), length);
        ring_consume(&self->reader, length);
    }
    if (self->blocked) {
        self->blocked = false;
        self->link.events->writable(&self->link);
    }
    if (!self->blocked && !ring_peek(&self->reader))
        loop_remove_poller(self->link.transport->host->loop, poller);
    return 1;
}

/* It is a poller only while it has work. */
static bool self_arm(struct poller *poller)
{
    (void)poller;
    return false;
}

static void *self_reserve(struct link *link, size_t length, enum link_mode mode)
{
    (void)mode;
    struct self_link *self = self_of(link);
    void *room = ring_reserve(&self->writer, length);
    self->blocked |= !room;
    loop_add_poller(link->transport->host->loop, &self->poller);
    return room;
}

static enum link_result self_commit(struct link *link, size_t length, enum link_mode mode)
{
    (void)mode;
    ring_commit(&self_of(link)->writer, length);
    return LINK_SENT;
}

static weft_status self_connect(struct transport *transport, const struct locator *peer,
                                unsigned route, struct link **link, struct cause *cause)
{
    (void)peer, (void)route;
    struct self_link *self = calloc(1, sizeof *self + RING_SIZE);
    if (!self)
        return cause_no_memory(cause);
    uint8_t *bytes = (uint8_t *)(self + 1);
    self->writer =
        (struct ring_writer){.bytes = bytes, .size = RING_SIZE, .reported = &self->reported};
    self->reader = (struct ring_reader){.bytes = bytes, .reported = &self->reported};
    self->poller = (struct poller){.poll = self_poll, .arm = self_arm};
    link_init(&self->link, transport, FRAME_LIMIT);
    loop_add_poller(transport->host->loop, &self->poller);
    *link = &self->link;
    return WEFT_OK;
}

static void self_disconnect(struct link *link)
{
    loop_remove_poller(link->transport->host->loop, &self_of(link)->poller);
    free(self_of(link));
}

static unsigned self_routes(struct transport *transport, const struct locator *peer)
{
    return peer->worker_id == transport->host->worker_id;
}

static void self_devices(struct transport *transport, device_visitor *visit, void *context)
{
    (void)transport;
    visit(context, &(weft_device_info){.device = "memory",
                                       .detail = "a worker's messages to itself",
                                       .usable = true,
                                       .frame_limit = FRAME_LIMIT});
}

extern const struct driver self_driver;

static weft_status self_open(const struct transport_host *host, struct transport **transport,
                             struct cause *cause)
{
    *transport = malloc(sizeof **transport);
    if (!*transport)
        return cause_no_memory(cause);
    **transport = (struct transport){.driver = &self_driver, .host = host};
    return WEFT_OK;
}

static weft_status self_serve(struct transport *transport, struct locator *locator,
                              struct cause *cause)
{
    (void)transport, (void)locator, (void)cause;
    return WEFT_OK;
}

static void self_close(struct transport *transport)
{
    free(transport);
}

static const struct link_ops link_ops = {
    .disconnect = self_disconnect,
    .reserve = self_reserve,
    .commit = self_commit,
};

const struct driver self_driver = {
    .links = &link_ops,
    .eager_limit = 64 << 10,
    .open = self_open,
    .serve = self_serve,
    .close = self_close,
    .devices = self_devices,
    .routes = self_routes,
    .connect = self_connect,
};
