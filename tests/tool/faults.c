/* Linked between weft perf and the library. With REQUEST set, that text takes the place of each
 * request for a round. Otherwise every operation damages one byte of its data. */
#include "perf/perf.h"

#include <stdlib.h>
#include <string.h>

#define WRAP(call) __typeof__(call) __real_##call, __wrap_##call

WRAP(weft_send);
WRAP(weft_am_send);
WRAP(weft_put_with);
WRAP(weft_get);
WRAP(weft_put_list);
WRAP(weft_get_list);
WRAP(weft_atomic64);
WRAP(weft_dial);

static void damage(const void *buffer, size_t length)
{
    ((uint8_t *)buffer)[length / 2] ^= 0x10;
}

weft_status __wrap_weft_send(weft_endpoint *endpoint, uint64_t tag, const void *buffer,
                             size_t length, weft_op *op)
{
    const char *request = getenv("REQUEST");
    if (tag == TAG_CONTROL && request)
        return __real_weft_send(endpoint, tag, request, strlen(request), op);
    if (tag == TAG_DATA)
        damage(buffer, length);
    return __real_weft_send(endpoint, tag, buffer, length, op);
}

weft_status __wrap_weft_am_send(weft_endpoint *endpoint, unsigned id, const void *header,
                                size_t header_length, const void *payload, size_t length,
                                weft_op *op)
{
    damage(payload, length);
    return __real_weft_am_send(endpoint, id, header, header_length, payload, length, op);
}

weft_status __wrap_weft_put_with(weft_endpoint *endpoint, weft_key key, uint64_t offset,
                                 const void *buffer, size_t length,
                                 const weft_send_options *options, weft_op *op)
{
    damage(buffer, length);
    return __real_weft_put_with(endpoint, key, offset, buffer, length, options, op);
}

weft_status __wrap_weft_get(weft_endpoint *endpoint, weft_key key, uint64_t offset, void *buffer,
                            size_t length, weft_op *op)
{
    return __real_weft_get(endpoint, key, offset, buffer, length - 1, op);
}

weft_status __wrap_weft_put_list(weft_endpoint *endpoint, weft_key key, const weft_block *blocks,
                                 size_t count, const weft_send_options *options, weft_op *op)
{
    damage(blocks[count / 2].buffer, blocks[count / 2].length);
    return __real_weft_put_list(endpoint, key, blocks, count, options, op);
}

weft_status __wrap_weft_get_list(weft_endpoint *endpoint, weft_key key, const weft_block *blocks,
                                 size_t count, const weft_send_options *options, weft_op *op)
{
    return __real_weft_get_list(endpoint, key, blocks, count - 1, options, op);
}

weft_status __wrap_weft_atomic64(weft_endpoint *endpoint, weft_key key, uint64_t offset,
                                 weft_atomic kind, uint64_t operand, uint64_t compare,
                                 uint64_t *old, weft_op *op)
{
    return __real_weft_atomic64(endpoint, key, offset, kind, operand + 1, compare, old, op);
}

weft_status __wrap_weft_dial(weft_worker *worker, const char *where,
                             const weft_dial_options *options, weft_endpoint **endpoint)
{
    if (options->length != sizeof PERF_PROTOCOL)
        damage(options->data, options->length);
    return __real_weft_dial(worker, where, options, endpoint);
}
