/* Stands between an example client and the library, so that a test can catch it halfway.
 *
 * With FAULT=stop, the client stops itself once, with a transfer begun and far from its end.
 * With FAULT=flip, one bit of a copy changes after the sender has hashed it. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

enum { LONG = 1 << 20, FAULTY_SEND = 3 };

__typeof__(weft_worker_open) __real_weft_worker_open, __wrap_weft_worker_open;
__typeof__(weft_am_send) __real_weft_am_send, __wrap_weft_am_send;
__typeof__(weft_get) __real_weft_get, __wrap_weft_get;
__typeof__(weft_send) __real_weft_send, __wrap_weft_send;

static weft_worker *opened;

static bool strikes(const char *name)
{
    static bool struck;
    const char *fault = getenv("FAULT");
    if (struck || !fault || strcmp(fault, name) != 0)
        return false;
    struck = true;
    return true;
}

weft_status __wrap_weft_worker_open(const weft_worker_options *options, weft_worker **worker)
{
    weft_status status = __real_weft_worker_open(options, worker);
    opened = *worker;
    return status;
}

/* A dial may end before the server's first credit is here, and until then a message only queues.
 * Any answer comes behind that credit, even a refusal. */
static void await_credit(weft_endpoint *endpoint)
{
    char byte;
    weft_op op = {0};
    __real_weft_get(endpoint, 1, 0, &byte, 1, &op);
    if (weft_wait(opened, &op, WEFT_FOREVER) != WEFT_ERR_ACCESS)
        abort();
}

/* Sends the first part, and no more, because the server is stopped too. */
weft_status __wrap_weft_am_send(weft_endpoint *endpoint, unsigned id, const void *header,
                                size_t header_length, const void *payload, size_t length,
                                weft_op *op)
{
    bool stops = length > LONG && strikes("stop");
    if (stops) {
        await_credit(endpoint);
        raise(SIGSTOP);
    }
    weft_status status =
        __real_weft_am_send(endpoint, id, header, header_length, payload, length, op);
    if (stops)
        raise(SIGSTOP);
    return status;
}

/* Stops when the first byte has come, which must not be 0. */
weft_status __wrap_weft_get(weft_endpoint *endpoint, weft_key key, uint64_t offset, void *buffer,
                            size_t length, weft_op *op)
{
    if (length <= LONG || !strikes("stop"))
        return __real_weft_get(endpoint, key, offset, buffer, length, op);
    char *first = buffer;
    *first = 0;
    __real_weft_get(endpoint, key, offset, buffer, length, op);
    while (!*first && op->status == WEFT_PENDING)
        weft_worker_wait(opened, WEFT_FOREVER);
    if (op->status != WEFT_PENDING)
        abort();
    raise(SIGSTOP);
    return WEFT_PENDING;
}

weft_status __wrap_weft_send(weft_endpoint *endpoint, uint64_t tag, const void *buffer,
                             size_t length, weft_op *op)
{
    static unsigned sends;
    if (++sends == FAULTY_SEND) {
        if (strikes("stop"))
            raise(SIGSTOP);
        else if (strikes("flip"))
            *(char *)buffer ^= 1;
    }
    return __real_weft_send(endpoint, tag, buffer, length, op);
}
