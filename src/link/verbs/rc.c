/* The rc transport's driver: opening, listening, polling and the devices' events. */
#include "link/verbs/rc.h"

#include "base/bytes.h"
#include "base/grace.h"
#include "link/verbs/source.h"

#include <stdlib.h>

__attribute__((visibility("default"))) extern const struct driver weft_rc_driver;

static struct rc_bank *next_bank(struct rc_transport *rc, const struct rc_bank *bank)
{
    struct list *node = bank ? bank->node.next : rc->banks.next;
    return node == &rc->banks ? NULL : container_of(node, struct rc_bank, node);
}

/* `visit` may release a pair, but not destroy it. Returns how often it answered true. */
static unsigned visit_pairs(struct rc_transport *rc,
                            bool (*visit)(struct rc_pair *pair, const void *context),
                            const void *context)
{
    unsigned count = 0;
    for (struct rc_bank *bank = NULL; (bank = next_bank(rc, bank));) {
        size_t position = 0;
        for (struct rc_pair *pair; (pair = map_next(&bank->pairs, &position));)
            count += visit(pair, context);
    }
    return count;
}

static unsigned poll_banks(struct poller *poller)
{
    struct rc_transport *rc = container_of(poller, struct rc_transport, poller);
    unsigned work = 0;
    for (struct rc_bank *bank = NULL; (bank = next_bank(rc, bank));) {
        if (bank->pairs.count)
            work += rc_bank_receive(bank);
        if (bank->awaited)
            work += rc_bank_reap(bank);
    }
    if (list_empty(&rc->due))
        return work;

    struct list due;
    list_init(&due);
    list_splice(&due, &rc->due);
    for (struct list *node; (node = list_pop(&due)); work++)
        rc_pair_settle(container_of(node, struct rc_pair, due));
    return work;
}

static bool arm_banks(struct poller *poller)
{
    struct rc_transport *rc = container_of(poller, struct rc_transport, poller);
    for (struct rc_bank *bank = NULL; (bank = next_bank(rc, bank));)
        if ((bank->pairs.count && !verbs_completions_arm(&bank->received)) ||
            (bank->awaited && !verbs_completions_arm(&bank->sent)))
            return false;
    return list_empty(&rc->due);
}

static void queue_pair_event(struct rc_pair *pair, enum ibv_event_type type)
{
    if (type == IBV_EVENT_QP_ACCESS_ERR) {
        rc_pair_break(pair, WEFT_ERR_ACCESS, "the peer used a key that was withdrawn");
    } else if (type != IBV_EVENT_QP_LAST_WQE_REACHED) {
        rc_pair_break(pair, WEFT_ERR_PEER_LOST, "the connection broke: %s",
                      ibv_event_type_str(type));
    } else {
        pair->quiet = true;
        if (pair->state == RC_DRAINING)
            loop_start_timer(pair->bank->rc->transport.host->loop, &pair->timer, 0);
    }
}

static bool strikes(const struct ibv_async_event *event, const struct rc_bank *bank)
{
    if (event->event_type == IBV_EVENT_CQ_ERR)
        return event->element.cq == bank->sent.queue || event->element.cq == bank->received.queue;
    if (event->event_type == IBV_EVENT_SRQ_ERR)
        return event->element.srq == bank->receives;
    return event->event_type == IBV_EVENT_DEVICE_FATAL;
}

/* A port that goes down may come back within the peer timeout, so that fails nothing by itself. */
static void device_event(struct verbs_device *device, const struct ibv_async_event *event)
{
    struct rc_transport *rc = container_of(device->set, struct rc_transport, devices);
    enum ibv_event_type type = event->event_type;
    if (type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
        type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED)
        queue_pair_event(event->element.qp->qp_context, type);
    for (struct rc_bank *bank = NULL; (bank = next_bank(rc, bank));)
        if (bank->device == device && strikes(event, bank))
            rc_bank_break(bank, ibv_event_type_str(type));
}

static const char *objection(const struct verbs_device *device)
{
    return device->limits.max_srq ? NULL : "has no shared receive queue";
}

static bool is_closing(struct rc_pair *pair, const void *context)
{
    (void)context;
    return pair->state == RC_CLOSING;
}

static bool release_if_accepting(struct rc_pair *pair, const void *listener)
{
    bool accepting = pair->state == RC_ACCEPTING && pair->listener == listener;
    if (accepting)
        rc_pair_release(pair, false);
    return accepting;
}

static void stop_listening(struct rc_transport *rc, struct cm_listener *listener)
{
    cm_unlisten(listener);
    visit_pairs(rc, release_if_accepting, listener);
}

static void rc_close(struct transport *transport)
{
    struct rc_transport *rc = rc_of(transport);
    stop_listening(rc, &rc->door);
    witness_close(rc->witness);

    struct grace grace = {0};
    for (bool busy = true; visit_pairs(rc, is_closing, NULL) && grace_lasts(&grace, busy);) {
        cm_channel_poll(&rc->channel);
        busy = poll_banks(&rc->poller);
    }
    for (struct list *node; (node = list_pop(&rc->banks));)
        rc_bank_close(container_of(node, struct rc_bank, node));
    cm_channel_close(&rc->channel);
    verbs_devices_close(&rc->devices);
    free(rc);
}

static weft_status rc_open(const struct transport_host *host, struct transport **transport,
                           struct cause *cause)
{
    struct rc_transport *rc = malloc(sizeof *rc);
    if (!rc)
        return cause_no_memory(cause);
    *rc = (struct rc_transport){
        .transport = {.driver = &weft_rc_driver, .host = host},
        .devices = {.host = host, .objection = objection, .event = device_event},
        .channel.devices = &rc->devices,
        .poller = {.poll = poll_banks, .arm = arm_banks},
    };
    list_init(&rc->banks);
    list_init(&rc->due);
    list_init(&rc->seats);
    if (verbs_devices_open(&rc->devices, cause) != WEFT_OK ||
        cm_channel_open(&rc->channel, cause) != WEFT_OK) {
        rc_close(&rc->transport);
        return cause->status;
    }
    *transport = &rc->transport;
    return WEFT_OK;
}

static weft_status start_listening(struct rc_transport *rc, struct cm_listener *listener,
                                   const struct net_address *address, struct cause *cause)
{
    *listener = (struct cm_listener){
        .transport = &rc->transport, .channel = &rc->channel, .request = rc_request};
    return cm_listen(listener, RDMA_PS_TCP, address, cause);
}

static weft_status rc_serve(struct transport *transport, struct locator *locator,
                            struct cause *cause)
{
    struct rc_transport *rc = rc_of(transport);
    struct verbs_port *best = verbs_port_next(&rc->devices, NULL);
    while (best && !(verbs_port_active(best) && best->source_count))
        best = verbs_port_next(&rc->devices, best);
    if (!best)
        return cause_set(cause, WEFT_ERR_UNREACHABLE,
                         "no RDMA port has an IP address, which rdma_cm needs (set up IPoIB)");

    struct net_address everywhere = net_wildcard();
    if (start_listening(rc, &rc->door, &everywhere, cause) != WEFT_OK)
        return cause->status;
    rc->witness = witness_open(transport, NULL, cause);
    if (!rc->witness) {
        cm_unlisten(&rc->door);
        return cause->status;
    }
    locator_add_port(locator, LOCATOR_RC, net_port(&rc->door.port.address));
    witness_publish(rc->witness, locator);
    verbs_sources_publish(best, locator);
    return WEFT_OK;
}

static void rc_devices(struct transport *transport, device_visitor *visit, void *context)
{
    const struct verbs_devices *devices = &rc_of(transport)->devices;
    for (struct verbs_port *port = NULL; (port = verbs_port_next(devices, port));) {
        bool atomics = port->device->limits.atomic_cap != IBV_ATOMIC_NONE;
        weft_device_info info = {
            .native = WEFT_NATIVE_PUT | WEFT_NATIVE_GET | (atomics ? WEFT_NATIVE_ATOMIC : 0),
            .frame_limit = RC_BUFFER - RC_HEADER,
        };
        verbs_port_describe(port, &info);
        if (!port->source_count)
            verbs_port_rule_out(&info, "no IP address, which rdma_cm needs");
        visit(context, &info);
    }
}

static unsigned rc_routes(struct transport *transport, const struct locator *peer)
{
    (void)transport;
    return locator_ip_routes(peer, LOCATOR_RC);
}

static weft_status rc_listen(struct transport *transport, const struct net_address *address,
                             struct link_port **port, struct cause *cause)
{
    struct cm_listener *listener = malloc(sizeof *listener);
    if (!listener)
        return cause_no_memory(cause);
    if (start_listening(rc_of(transport), listener, address, cause) != WEFT_OK) {
        free(listener);
        return cause->status;
    }
    *port = &listener->port;
    return WEFT_OK;
}

static void rc_unlisten(struct transport *transport, struct link_port *port)
{
    struct cm_listener *listener = container_of(port, struct cm_listener, port);
    stop_listening(rc_of(transport), listener);
    free(listener);
}

static const struct memory_ops memory_ops = {
    .memory_register = rc_memory_register,
    .memory_deregister = verbs_region_deregister,
    .share = rc_share,
    .attach = verbs_region_attach,
    .access = rc_access,
};

static const struct link_ops link_ops = {
    .disconnect = rc_disconnect,
    .reserve = rc_reserve,
    .commit = rc_commit,
    .in_transit = rc_in_transit,
    .memory = &memory_ops,
};

const struct driver weft_rc_driver = {
    .links = &link_ops,
    .eager_limit = 32 << 10,
    .open = rc_open,
    .serve = rc_serve,
    .close = rc_close,
    .devices = rc_devices,
    .routes = rc_routes,
    .connect = rc_connect,
    .listen = rc_listen,
    .unlisten = rc_unlisten,
    .dial = rc_dial,
    .name = rc_name,
};
