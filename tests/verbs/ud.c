/* What only ud does. */
#include "guest.h"

/* Soft-RoCE halts a queue pair whose send has no route. */
TEST(one_failed_send_does_not_end_the_queue_pair)
{
    struct transfer transfer;
    exchange(side, side->peer);
    change_network(side, "no-route");
    if (side->rank)
        start_send(&transfer, side->peer, 1, 2000);
    else
        start_recv(&transfer, side, side->peer, 1, 2000);
    run_for(side, 100);
    CHECK(side->rank || transfer.op.status == WEFT_PENDING);
    restore_network(side);
    CHECK_OK(settle(side, &transfer));
    exchange(side, side->peer);
}
