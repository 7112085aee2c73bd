/* Tests that must fail, each in its own way: they show that the harness notices. */
#include "support/traffic.h"

#include <signal.h>

TEST(wrong_byte)
{
    uint8_t *bytes = buffer_filled(5000, 1);
    bytes[4999] ^= side->rank;
    CHECK_FILLED(bytes, 5000, 1);
    buffer_free(bytes, 5000);
}

TEST(overrun)
{
    uint8_t *bytes = buffer_new(10);
    bytes[9 + side->rank] = 0;
    buffer_free(bytes, 10);
}

TEST(crash)
{
    if (side->rank)
        raise(SIGKILL);
}

TEST(hang, .seconds = 1)
{
    hear(side, !side->rank);
}

TEST(no_traffic)
{
    meet(side);
}

TEST(other_transport, .options.transports = "tcp")
{
    exchange(side, side->peer);
}

TEST(leak)
{
    exchange(side, side->peer);
    for (int i = 0; i < 100; i++)
        allocate(1, 100);
}
