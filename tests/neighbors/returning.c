/* A side that comes back, or leaves, while work waits in shared memory. */
#include "neighbors/neighbors.h"

#include "support/company.h"

TEST(a_sender_that_comes_back_leaves_room_for_its_next_offer, .sides = 1)
{
    weft_endpoint *handle;
    struct side *receiver = companion_connected(side, &handle);
    for (uint64_t tag = 0; tag < 12; tag++) {
        struct transfer send;
        note("message %d", (int)tag);
        start_send(&send, handle, tag, 1000000);
        side->computing = true;
        CHECK_OK(recv_message(receiver, NULL, tag, 1000000));
        side->computing = false;
        receiver->computing = true;
        CHECK_OK(settle(side, &send));
        receiver->computing = false;
    }
}

static struct window counting_window(struct side *owner, struct notices *notices)
{
    weft_region_options options = notice_options(notices);
    return window_open(owner, REGISTERED, 8, WEFT_ACCESS_ALL, &options);
}

static const weft_send_options notifying = {.flags = WEFT_WITH_DATA};

TEST(a_flush_waits_until_notifications_have_left, .sides = 1)
{
    enum { PUTS_MADE = 10000 };
    weft_endpoint *handle;
    struct notices notices = {0};
    struct side *owner = companion_connected(side, &handle);
    struct window window = counting_window(owner, &notices);
    owner->computing = true;
    for (unsigned i = 0; i < PUTS_MADE; i++) {
        weft_op put = {0};
        weft_put_with(handle, window.key, 0, "a", 1, &notifying, &put);
        CHECK_OK(finish(side, &put));
    }
    owner->computing = false;
    CHECK_OK(flush_endpoint(side, handle));
    side->computing = true;
    while (notices.count < PUTS_MADE)
        step(owner);
    side->computing = false;
    window_close(&window);
}

TEST(a_finished_put_outlasts_the_abort_of_its_sender, .sides = 1)
{
    struct notices notices = {0};
    struct window window = counting_window(side, &notices);
    struct side *sender = companion_open(side, NULL);
    weft_endpoint *handle = connect_to(sender, side);
    CHECK_OK(put_bytes(sender, handle, window.key, 0, 8, 1));
    /* Now the owner polls the queue, so no frame tells it of the next put. */
    CHECK_OK(weft_put(handle, window.key, 0, "b", 1, NULL));
    while (window.bytes[0] != 'b')
        weft_progress(side->worker);
    CHECK_OK(weft_send(handle, 0, NULL, 0, NULL)); /* which the owner must take first */
    CHECK_OK(weft_put_with(handle, window.key, 0, "a", 1, &notifying, NULL));
    companion_dismiss(sender);
    while (!notices.count)
        step(side);
    CHECK_EQUAL(window.bytes[0], 'a');
    window_close(&window);
}
