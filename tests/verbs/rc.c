/* What only rc does: native accesses, and one shared receive queue for many peers. */
#include "counted_lists.h"
#include "guest.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

static weft_region *register_buffer(struct side *side, struct transfer *transfer, unsigned access)
{
    weft_region *region;
    CHECK_OK(weft_region_register(side->worker, transfer->buffer, transfer->length, access, NULL,
                                  &region));
    return region;
}

static void access_registered(struct side *side, weft_key key, size_t size)
{
    for (int kind = TRANSFER_OUT; kind <= TRANSFER_GET; kind += TRANSFER_GET) {
        struct transfer transfer;
        weft_op *op = track_buffer(&transfer, kind, size, size);
        weft_region *region = register_buffer(side, &transfer, 0);
        transfer.started = kind == TRANSFER_OUT
                               ? weft_put(side->peer, key, 0, transfer.buffer, size, op)
                               : weft_get(side->peer, key, 0, transfer.buffer, size, op);
        finish(side, op);
        weft_region_close(region);
        CHECK_OK(settle(side, &transfer));
    }
}

/* Inline, bounced, and straight from a region in one piece and in several. */
TEST(puts_and_gets_need_no_call_from_the_owner)
{
    struct window window = window_share(side, REGISTERED, MIB);
    weft_op op = {0};
    if (side->rank) {
        CHECK_STARTED(weft_key_import(side->peer, window.key, &op));
        CHECK_OK(finish(side, &op));
    }
    meet(side);
    meet_idle(side);
    for (size_t size = 1; side->rank && size <= 8 * KIB; size *= 2) {
        CHECK_OK(put_bytes(side, side->peer, window.key, 3, size, size));
        CHECK_OK(get_bytes(side, side->peer, window.key, 3, size, size));
    }
    for (size_t size = 16; side->rank && size <= MIB; size *= 16)
        access_registered(side, window.key, size);
    meet_idle(side);
    if (side->rank == 0)
        CHECK_FILLED(window.bytes, MIB, MIB);
    window_close(&window);
}

static struct device_work posted;
static int (*driver_post)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int counting_post(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
    posted.doorbells++;
    for (const struct ibv_send_wr *request = first; request; request = request->next) {
        posted.requests++;
        posted.completions += (request->send_flags & IBV_SEND_SIGNALED) != 0;
    }
    return driver_post(qp, first, refused);
}

/* ibv_post_send() is inline, and calls through the context of the queue pair. */
__attribute__((visibility("default"))) struct ibv_qp *
ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    void *library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(ibv_create_qp) *create = dlsym(library, "ibv_create_qp");
    dlclose(library);
    if (pd->context->ops.post_send != counting_post)
        driver_post = pd->context->ops.post_send;
    pd->context->ops.post_send = counting_post;
    return create(pd, qp_init_attr);
}

static struct device_work count_posts(void)
{
    return posted;
}

TEST(a_list_takes_few_posts)
{
    check_counted_lists(side, count_posts, !on_iwarp());
}

static uint64_t apply(struct side *side, weft_key key, weft_atomic kind, uint64_t operand,
                      uint64_t compare)
{
    weft_op op = {0};
    uint64_t old = 0;
    CHECK_STARTED(weft_atomic64(side->peer, key, 0, kind, operand, compare, &old, &op));
    CHECK_OK(finish(side, &op));
    return old;
}

TEST(device_atomics_need_no_call_from_the_owner)
{
    static uint64_t word = 0x0102030405060708;
    weft_region *region;
    if (side->rank == 0) {
        CHECK_OK(weft_region_register(side->worker, &word, sizeof word, WEFT_ACCESS_ALL,
                                      &(weft_region_options){.device_atomics = true}, &region));
        tell(side, 1, weft_region_key(region));
        meet(side);
        meet_idle(side);
        CHECK_EQUAL(word, 6);
        weft_region_close(region);
        return;
    }
    weft_key key = hear(side, 0);
    CHECK_EQUAL(apply(side, key, WEFT_ATOMIC_ADD, 0xf8, 0), 0x0102030405060708);
    meet(side);
    CHECK_EQUAL(apply(side, key, WEFT_ATOMIC_COMPARE_SWAP, 9, 1), 0x0102030405060800);
    CHECK_EQUAL(apply(side, key, WEFT_ATOMIC_COMPARE_SWAP, 5, 0x0102030405060800),
                0x0102030405060800);
    CHECK_EQUAL(apply(side, key, WEFT_ATOMIC_XOR, 3, 0), 5);
    meet_idle(side);
}

TEST(a_registered_message_is_fetched_while_its_sender_makes_no_call)
{
    struct transfer transfer;
    exchange(side, side->peer);
    weft_op *op = track_buffer(&transfer, side->rank ? TRANSFER_OUT : TRANSFER_RECEIVE, MIB, 1);
    weft_region *region = register_buffer(side, &transfer, WEFT_ACCESS_READ);
    if (side->rank) {
        transfer.started = weft_send(side->peer, 1, transfer.buffer, MIB, op);
        hear(side, 0);
        tell(side, 0, 0);
    } else {
        await_message(side, 1);
        tell(side, 1, 0);
        hear(side, 1);
        transfer.started =
            weft_recv(side->worker, side->peer, 1, WEFT_TAG_EXACT, transfer.buffer, MIB, op);
        finish(side, op);
    }
    meet_idle(side);
    finish(side, op);
    weft_region_close(region);
    CHECK_OK(settle(side, &transfer));
}

static void accept_one(void *context, weft_request *request)
{
    weft_endpoint *endpoint;
    CHECK_OK(weft_accept(request, NULL, 0, &endpoint));
    ++*(size_t *)context;
}

/* More links than one shared receive queue holds. On iWARP a single overrun would break one of
 * them. */
TEST(many_links_flood_a_receiver_that_makes_no_call)
{
    enum { LINKS = 70, EACH = 20, SIZE = 300 };
    size_t accepted = 0;
    if (side->rank == 0)
        side_listen(side, NULL, &(weft_listen_options){accept_one, .context = &accepted});
    meet(side);
    weft_endpoint *endpoints[LINKS] = {0};
    for (size_t i = 0; side->rank && i < LINKS; i++)
        CHECK_OK(weft_dial_wait(side->worker, published_listener(), NULL, &endpoints[i]));
    meet(side);

    if (side->rank == 0) {
        CHECK_EQUAL(accepted, LINKS);
        hear_idle(side, 1);
        for (size_t i = 0; i < (size_t)LINKS * EACH; i++)
            CHECK_OK(recv_message(side, NULL, i, SIZE));
        return;
    }
    struct transfer *sends = allocate((size_t)LINKS * EACH, sizeof *sends);
    for (size_t i = 0; i < (size_t)LINKS * EACH; i++)
        start_send(&sends[i], endpoints[i % LINKS], i, SIZE);
    run_for(side, 200);
    tell(side, 0, 0);
    for (size_t i = 0; i < (size_t)LINKS * EACH; i++)
        CHECK_OK(settle(side, &sends[i]));
    free(sends);
    for (size_t i = 0; i < LINKS; i++)
        CHECK_OK(flush_endpoint(side, endpoints[i]));
}

/* A quarter of the peer timeout later, an idle link has given back what it borrowed. */
TEST(a_link_that_was_idle_streams_again, .short_timeout = true)
{
    for (int round = 0; round < 2; round++) {
        CHECK_OK(side->rank ? send_message(side, side->peer, 1, MIB)
                            : recv_message(side, side->peer, 1, MIB));
        run_for(side, round ? 0 : short_timeout_ms() / 2);
    }
}

static int take_tcp_port(int port)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {AF_INET, .sin_port = htons((uint16_t)port)};
    CHECK(bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 1) == 0);
    return fd;
}

/* rdma_cm picks an iWARP port without asking TCP, which here holds every third. */
TEST(listens_and_dials_pass_over_the_ports_that_tcp_holds)
{
    enum { HELD = 200 };
    int held[HELD];
    change_network(side, "few-ports 20000 20599");
    for (int i = side->rank; i < HELD; i += 2)
        held[i] = take_tcp_port(20000 + 3 * i);
    meet(side);
    for (int round = 0; round < 20; round++) {
        weft_endpoint *endpoint;
        weft_listener *listener = side->rank ? NULL : side_listen(side, NULL, NULL);
        meet(side);
        CHECK_OK(listener ? weft_accept_wait(listener, WEFT_FOREVER, &endpoint)
                          : weft_dial_wait(side->worker, published_listener(), NULL, &endpoint));
        exchange(side, endpoint);
        meet(side);
    }
    for (int i = side->rank; i < HELD; i += 2)
        close(held[i]);
    side_close(side);
    restore_network(side);
}
