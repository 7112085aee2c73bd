#include "support/flood.h"

#include <stdlib.h>
#include <sys/mman.h>

uint64_t credit_stalls(weft_endpoint *endpoint)
{
    weft_endpoint_info info;
    weft_endpoint_query(endpoint, &info);
    return info.counters.credit_stalls;
}

struct flood flood_start(struct side *side, size_t count, size_t size)
{
    struct flood flood = {allocate(count, sizeof(weft_op)), buffer_filled(size, 0), count, size};
    /* Otherwise a flood of millions spends most of its time on page faults. */
    size_t skipped = -(uintptr_t)flood.sends % (2 * MIB);
    if (count * sizeof(weft_op) > skipped)
        madvise((char *)flood.sends + skipped, count * sizeof(weft_op) - skipped, MADV_HUGEPAGE);
    for (size_t i = 0; i < count; i++)
        CHECK_STARTED(weft_send(side->peer, i, flood.bytes, size, &flood.sends[i]));
    return flood;
}

void flood_finish(struct side *side, struct flood flood)
{
    for (size_t i = 0; i < flood.count; i++)
        CHECK_OK(finish(side, &flood.sends[i]));
    free(flood.sends);
    buffer_free(flood.bytes, flood.size);
}

void flood_receive(struct side *side, weft_endpoint *from, uint64_t tag, uint64_t mask, size_t size)
{
    uint8_t bytes[4 * KIB];
    weft_op op = {0};
    weft_recv(side->worker, from, tag, mask, bytes, sizeof bytes, &op);
    CHECK_OK(finish(side, &op));
    CHECK_EQUAL(op.received.tag, tag);
    CHECK_EQUAL(op.received.length, size);
    CHECK_FILLED(bytes, size, 0);
}

void flood_receive_all(struct side *side, weft_endpoint *from, size_t count, size_t size)
{
    for (size_t tag = 0; tag < count; tag++)
        flood_receive(side, from, tag, 0, size);
}
