/* What both transports must do beyond the suite that every transport runs. */
#include "model/control.h"
#include "support/traffic.h"

#include <stdlib.h>
#include <string.h>

enum { IN_FLIGHT = 64 };

static void stream(struct side *side, uint64_t count, size_t (*length_of)(uint64_t tag))
{
    struct transfer transfers[IN_FLIGHT];
    for (uint64_t tag = 0; tag < count + IN_FLIGHT; tag++) {
        struct transfer *transfer = &transfers[tag % IN_FLIGHT];
        if (tag >= IN_FLIGHT)
            CHECK_OK(settle(side, transfer));
        if (tag < count && side->rank == 0)
            start_send(transfer, side->peer, tag, length_of(tag));
        else if (tag < count)
            start_recv(transfer, side, side->peer, tag, length_of(tag));
    }
}

/* Inline in two to four blocks, and from a buffer. */
static size_t mixed_length(uint64_t tag)
{
    return tag * 37 % 400;
}

TEST(messages_of_every_shape_arrive)
{
    stream(side, 2000, mixed_length);
}

TEST(the_16_bit_counters_wrap_from_zero)
{
    stream(side, 0x10000 + 1000, mixed_length);
}

TEST(a_connect_waits_for_a_peer_that_is_computing, .short_timeout = true)
{
    if (side->rank == 0)
        sleep_for(short_timeout_ms() * 3 / 2);
    stream(side, 100, mixed_length);
}

TEST(a_fatal_event_fails_the_endpoints_and_names_the_device)
{
    exchange(side, side->peer);
    meet(side);
    if (side->rank == 0) {
        mlx5_model_raise(IBV_EVENT_GID_CHANGE);
        mlx5_model_raise(IBV_EVENT_PORT_ACTIVE);
    }
    exchange(side, side->peer);
    meet(side);
    if (side->rank == 0) {
        mlx5_model_raise(IBV_EVENT_DEVICE_FATAL);
        CHECK_STATUS(await_failure(side, side->peer), WEFT_ERR_SYSTEM);
        CHECK_CONTAINS(weft_endpoint_error(side->peer), "mlx5_0 has failed");
    }
}

static void keep_own(void *context, const weft_device_info *device)
{
    if (transport_is(device->transport))
        *(weft_device_info *)context = *device;
}

TEST(it_is_used_only_when_named, .sides = 1, .manual = true, .unconnected = true)
{
    weft_device_info device = {0};
    for (int named = 1; named >= 0; named--) {
        if (!named)
            unsetenv("WEFT_TRANSPORTS");
        side_open(side, NULL);
        weft_worker_devices(side->worker, keep_own, &device);
        CHECK_EQUAL(device.usable, named);
        CHECK_CONTAINS(device.device, "mlx5_0:1");
        CHECK_CONTAINS(device.tested, "against a model only");
        side_close(side);
    }
    CHECK_CONTAINS(device.detail, "WEFT_TRANSPORTS");
}

TEST(an_adapter_without_dc_offers_only_datagrams, .sides = 1, .manual = true, .unconnected = true)
{
    setenv("MLX5_MODEL", "no-dc", 1);
    weft_status status = weft_worker_open(NULL, &side->worker);
    CHECK_STATUS(status, transport_is("dc") ? WEFT_ERR_UNREACHABLE : WEFT_OK);
    if (status != WEFT_OK)
        CHECK_CONTAINS(weft_last_error(), "mlx5_0 does not support DC");
}

/* Rank 0 has one initiator, and every hundredth request on it fails. Datagrams are sent again. A
 * `dc` endpoint fails, after its messages up to some point; the next one works. */
TEST(an_error_at_the_nth_request_is_survived, .manual = true)
{
    if (side->rank == 0)
        setenv("MLX5_MODEL", "initiators=1,error-every=100", 1);
    side_open(side, NULL);
    struct inbox inbox;
    inbox_open(&inbox, side);
    meet_idle(side);
    if (side->rank == 1) {
        uint64_t flushed = hear(side, 0);
        CHECK(inbox.count >= flushed && inbox.count <= 500);
        return;
    }
    unsigned failures = 0, flushed = 0;
    weft_endpoint *endpoint = side_connect(side, 1);
    for (uint64_t seed = 0; seed < 500; seed++) {
        struct transfer message;
        start_active(&message, endpoint, 300, seed);
        weft_status status = settle(side, &message);
        if (status == WEFT_OK)
            status = flush_endpoint(side, endpoint);
        flushed += status == WEFT_OK;
        if (status == WEFT_OK)
            continue;
        CHECK_STATUS(status, WEFT_ERR_SYSTEM);
        CHECK_CONTAINS(weft_endpoint_error(endpoint), "refused a work request");
        failures++;
        weft_endpoint_close(endpoint, NULL);
        endpoint = side_connect(side, 1);
    }
    CHECK(transport_is("dc") ? failures >= 5 && failures <= 30 : failures == 0);
    tell(side, 1, flushed);
}
