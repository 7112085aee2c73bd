/* The first test to try on a new transport. */
#include "support/data.h"

TEST(a_message_goes_each_way)
{
    uint8_t *out = buffer_filled(100, side->rank), *in = buffer_new(100);
    weft_op send = {0}, receive = {0};
    if (side->rank == 0)
        CHECK_STARTED(weft_send(side->peer, 0, out, 100, &send));
    CHECK_STARTED(weft_recv(side->worker, NULL, !side->rank, WEFT_TAG_EXACT, in, 100, &receive));
    CHECK_OK(finish(side, &receive));
    if (side->rank == 1)
        CHECK_STARTED(weft_send(side->peer, 1, out, 100, &send));
    CHECK_OK(finish(side, &send));
    CHECK_FILLED(in, 100, !side->rank);
    buffer_free(out, 100);
    buffer_free(in, 100);
}
