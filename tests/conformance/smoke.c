/* The first test to try on a new transport. */
#include "support/traffic.h"

TEST(a_message_goes_each_way)
{
    if (side->rank == 0) {
        CHECK_OK(send_message(side, side->peer, 1, 100));
        CHECK_OK(recv_message(side, side->peer, 2, 100));
    } else {
        CHECK_OK(recv_message(side, NULL, 1, 100));
        CHECK_OK(send_message(side, side->peer, 2, 100));
    }
    weft_endpoint_info info;
    weft_endpoint_query(side->peer, &info);
    CHECK(transport_is(info.transport));
}
