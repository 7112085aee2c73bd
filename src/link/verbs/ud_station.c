/* A UD queue pair on one port. Short packets go inline and others through a registered ring. Few
 * sends are signalled, and receives are posted in batches. */
#include "link/verbs/ud.h"

#include "base/bytes.h"
#include "link/verbs/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    SIGNAL_EVERY = 32,
    INLINE_WANTED = 188, /* what fits a work request of 256 bytes on mlx5 */
    CACHE_LINE = 64,
    RECEIVES_LEAN = 256,
    RECEIVES_AMPLE = 1024,
    AMPLE_MEMORY = 64 << 20, /* lockable */
};

const char *ud_port_objection(const struct verbs_port *port)
{
    if (!verbs_port_active(port))
        return "it is not active";
    if (verbs_mtu_bytes(port->state.active_mtu) < DATAGRAM_MTU_MIN)
        return "its MTU is below 1024";
    return port->roce && !port->source_count ? "it has no IP address" : NULL;
}

static uint8_t *buffer_at(const struct ud_station *station, unsigned index)
{
    return (uint8_t *)station->memory->addr + index * station->stride;
}

static void post_spent(struct ud_station *station)
{
    struct ibv_sge rooms[VERBS_BATCH];
    struct ibv_recv_wr requests[VERBS_BATCH], *refused;
    for (unsigned i = 0; i < VERBS_BATCH; i++) {
        rooms[i] = (struct ibv_sge){(uintptr_t)buffer_at(station, station->spent[i]),
                                    (uint32_t)station->stride, station->memory->lkey};
        requests[i] = (struct ibv_recv_wr){
            station->spent[i], i + 1 < VERBS_BATCH ? &requests[i + 1] : NULL, &rooms[i], 1};
    }
    station->spent_count = 0;
    station->halted |= ibv_post_recv(station->queue_pair, requests, &refused) != 0;
}

static void spend(struct ud_station *station, uint32_t index)
{
    station->spent[station->spent_count++] = index;
    if (station->spent_count == VERBS_BATCH)
        post_spent(station);
}

static void retire_sends(struct ud_station *station, uint32_t end)
{
    while (station->retired != end)
        verbs_handle_put(station->handles[station->retired++ % UD_SEND_DEPTH]);
}

static void reap(struct ud_station *station)
{
    struct ibv_wc done[UD_SEND_DEPTH / SIGNAL_EVERY];
    int count = ibv_poll_cq(station->sent, sizeof done / sizeof *done, done);
    for (int i = 0; i < count; i++) {
        uint32_t number = (uint32_t)done[i].wr_id;
        if (number - station->retired < station->posted - station->retired)
            retire_sends(station, number + 1);
        station->halted |= done[i].status != IBV_WC_SUCCESS;
    }
}

static int start(struct ud_station *station)
{
    struct ibv_qp *queue_pair = station->queue_pair;
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_INIT, .port_num = station->port->number, .qkey = UD_QKEY};
    int error = ibv_modify_qp(queue_pair, &attributes,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    station->halted = false;
    station->spent_count = 0;
    for (unsigned i = 0; !error && i < station->receives; i++)
        spend(station, UD_SEND_DEPTH + i);

    attributes.qp_state = IBV_QPS_RTR;
    if (!error)
        error = station->halted ? EIO : ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE);
    attributes.qp_state = IBV_QPS_RTS;
    return error ? error : ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static bool leaves_from(const struct datagram_path *path, const void *station)
{
    return container_of(path, struct ud_path, path)->station == station;
}

void ud_station_fail(struct ud_station *station, const char *reason)
{
    struct cause cause;
    cause_set(&cause, WEFT_ERR_SYSTEM, "%s failed: %s", station->port->name, reason);
    station->dead = true;
    datagram_fail_paths(&station->ud->datagram, leaves_from, station, &cause);
}

/* One failed send, say to an address that has lost its route, halts the queue pair for all peers.
 * A reset keeps its number, so they only see some loss. */
static void restart(struct ud_station *station)
{
    log_line(station->ud->datagram.transport.host->log, LOG_LEVEL_INFO,
             "ud: restarting the queue pair on %s after an error", station->port->name);
    int error = ibv_modify_qp(station->queue_pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET},
                              IBV_QP_STATE);
    for (struct ibv_wc stale; !error && ibv_poll_cq(station->sent, 1, &stale) > 0;)
        continue;
    while (!error && verbs_completions_fetch(&station->received))
        verbs_completions_next(&station->received);
    retire_sends(station, station->posted);
    if (error || start(station) != 0)
        ud_station_fail(station, "its queue pair cannot be restarted");
}

static unsigned receives_to_post(const struct verbs_device *device)
{
    struct rlimit locked;
    bool ample = getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur >= AMPLE_MEMORY;
    return ample && device->limits.max_qp_wr >= RECEIVES_AMPLE ? RECEIVES_AMPLE : RECEIVES_LEAN;
}

static weft_status open_queues(struct ud_station *station, struct cause *cause)
{
    struct verbs_device *device = station->port->device;
    station->memory = verbs_allocate(device, (UD_SEND_DEPTH + station->receives) * station->stride,
                                     IBV_ACCESS_LOCAL_WRITE, cause);
    if (!station->memory ||
        verbs_completions_open(&station->received, device, station->receives, cause) != WEFT_OK)
        return cause->status;
    station->received.poller = &station->ud->poller;
    station->sent = ibv_create_cq(device->context, UD_SEND_DEPTH, NULL, NULL, 0);
    if (!station->sent)
        return verbs_failure(cause, device, errno, "make a completion queue");

    struct ibv_qp_init_attr attributes = {
        .qp_context = station,
        .send_cq = station->sent,
        .recv_cq = station->received.queue,
        .cap = {UD_SEND_DEPTH, station->receives, 1, 1, INLINE_WANTED},
        .qp_type = IBV_QPT_UD,
    };
    station->queue_pair = verbs_create_queue_pair(device, &attributes, cause);
    if (!station->queue_pair)
        return cause->status;
    station->inline_limit = attributes.cap.max_inline_data;
    int error = start(station);
    return error ? verbs_failure(cause, device, error, "start a queue pair") : WEFT_OK;
}

static struct ud_station *open_station(struct ud_transport *ud, struct verbs_port *port,
                                       struct cause *cause)
{
    struct ud_station *station = calloc(1, sizeof *station);
    if (!station) {
        cause_no_memory(cause);
        return NULL;
    }
    station->ud = ud;
    station->port = port;
    station->mtu = verbs_mtu_bytes(port->state.active_mtu);
    /* A packet that did not fit would halt the queue pair. The GRH takes part of the extra line. */
    station->stride = max_size(verbs_mtu_bytes(port->state.max_mtu), station->mtu) + CACHE_LINE;
    station->receives = receives_to_post(port->device);
    port->owner = station;
    list_append(&ud->stations, &station->node);
    if (open_queues(station, cause) != WEFT_OK) {
        ud_station_close(station);
        return NULL;
    }
    loop_add_poller(ud->datagram.transport.host->loop, &ud->poller);
    return station;
}

struct ud_station *ud_station_on(struct ud_transport *ud, struct verbs_port *port,
                                 struct cause *cause)
{
    struct ud_station *station = port->owner;
    const char *objection = station && station->dead ? "it has failed" : ud_port_objection(port);
    if (!objection)
        return station ? station : open_station(ud, port, cause);
    cause_set(cause, WEFT_ERR_UNREACHABLE, "cannot use %s: %s", port->name, objection);
    return NULL;
}

void ud_station_close(struct ud_station *station)
{
    if (station->queue_pair)
        ibv_destroy_qp(station->queue_pair);
    retire_sends(station, station->posted);
    if (station->sent)
        ibv_destroy_cq(station->sent);
    verbs_completions_close(&station->received);
    verbs_release(station->memory);
    station->port->owner = NULL;
    list_remove(&station->node);
    free(station);
}

static void describe_send(struct ud_station *station, const struct iovec *packet,
                          struct ibv_send_wr *request)
{
    uint32_t number = station->posted++;
    void *bytes = packet->iov_base;
    if (packet->iov_len <= station->inline_limit)
        request->send_flags |= IBV_SEND_INLINE;
    else
        bytes = memcpy(buffer_at(station, number % UD_SEND_DEPTH), bytes, packet->iov_len);
    if (station->posted % SIGNAL_EVERY == 0)
        request->send_flags |= IBV_SEND_SIGNALED;
    request->wr_id = number;
    *request->sg_list =
        (struct ibv_sge){(uintptr_t)bytes, (uint32_t)packet->iov_len, station->memory->lkey};
}

unsigned ud_station_send(struct ud_station *station, struct verbs_handle *handle, uint32_t number,
                         const struct iovec *packets, unsigned count)
{
    if (station->posted - station->retired + count > UD_SEND_DEPTH)
        reap(station);
    if (unlikely(station->halted || station->dead))
        return count;
    count = (unsigned)min_size(count, UD_SEND_DEPTH - (station->posted - station->retired));
    if (unlikely(!count))
        return 0;

    struct ibv_sge pieces[DATAGRAM_BURST_MAX];
    struct ibv_send_wr requests[DATAGRAM_BURST_MAX], *refused;
    for (unsigned i = 0; i < count; i++) {
        requests[i] = (struct ibv_send_wr){.next = i + 1 < count ? &requests[i + 1] : NULL,
                                           .sg_list = &pieces[i],
                                           .num_sge = 1,
                                           .opcode = IBV_WR_SEND,
                                           .wr.ud = {handle->handle, number, UD_QKEY}};
        station->handles[station->posted % UD_SEND_DEPTH] = handle;
        describe_send(station, &packets[i], &requests[i]);
    }
    handle->references += count;
    station->halted |= ibv_post_send(station->queue_pair, requests, &refused) != 0;
    reap(station); /* after the doorbell, where it costs no latency */
    return count;
}

unsigned ud_station_poll(struct ud_station *station)
{
    if (unlikely(station->dead))
        return 0;
    unsigned count = verbs_completions_fetch(&station->received);
    for (const struct ibv_wc *done; (done = verbs_completions_next(&station->received));) {
        if (unlikely(done->status != IBV_WC_SUCCESS)) {
            station->halted = true;
            continue;
        }
        const uint8_t *buffer = buffer_at(station, (uint32_t)done->wr_id);
        struct ud_arrival arrival = {station, done, done->wc_flags & IBV_WC_GRH ? buffer : NULL};
        datagram_receive(&station->ud->datagram, buffer + VERBS_GRH_LENGTH,
                         max_size(done->byte_len, VERBS_GRH_LENGTH) - VERBS_GRH_LENGTH, &arrival);
        spend(station, (uint32_t)done->wr_id);
    }
    if (unlikely(station->halted))
        restart(station);
    return count;
}
