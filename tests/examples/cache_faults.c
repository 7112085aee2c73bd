/* Linked between the kv-cache example and the library. The process is killed just before its send
 * number KILL_BEFORE, or just after its send number KILL_AFTER. Every list damages one byte. */
#include <signal.h>
#include <stdlib.h>
#include <weft.h>

__typeof__(weft_send) __real_weft_send, __wrap_weft_send;
__typeof__(weft_put_list) __real_weft_put_list, __wrap_weft_put_list;

static void die_at(const char *variable, long send)
{
    const char *value = getenv(variable);
    if (value && strtol(value, NULL, 10) == send)
        raise(SIGKILL);
}

weft_status __wrap_weft_send(weft_endpoint *endpoint, uint64_t tag, const void *buffer,
                             size_t length, weft_op *op)
{
    static long sends;
    die_at("KILL_BEFORE", ++sends);
    weft_status status = __real_weft_send(endpoint, tag, buffer, length, op);
    die_at("KILL_AFTER", sends);
    return status;
}

weft_status __wrap_weft_put_list(weft_endpoint *endpoint, weft_key key, const weft_block *blocks,
                                 size_t count, const weft_send_options *options, weft_op *op)
{
    const weft_block *last = &blocks[count - 1];
    ((uint8_t *)last->buffer)[last->length - 1] ^= 1;
    return __real_weft_put_list(endpoint, key, blocks, count, options, op);
}
