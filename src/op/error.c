#include "op/error.h"

struct cause *last_error(void)
{
    static _Thread_local struct cause cause;
    return &cause;
}

const char *weft_last_error(void)
{
    return last_error()->text;
}

const char *weft_version(void)
{
    return WEFT_VERSION;
}

const char *weft_status_text(weft_status status)
{
    static const char *const errors[] = {
        [WEFT_OK] = "success",
        [-WEFT_ERR_AGAIN] = "try again",
        [-WEFT_ERR_INVALID] = "invalid argument",
        [-WEFT_ERR_NO_MEMORY] = "out of memory",
        [-WEFT_ERR_SYSTEM] = "system or device error",
        [-WEFT_ERR_LIMIT] = "limit reached",
        [-WEFT_ERR_UNSUPPORTED] = "not supported",
        [-WEFT_ERR_IN_USE] = "already in use",
        [-WEFT_ERR_NO_MESSAGE] = "no matching message",
        [-WEFT_ERR_TRUNCATED] = "message truncated",
        [-WEFT_ERR_CANCELED] = "canceled",
        [-WEFT_ERR_TIMEOUT] = "timed out",
        [-WEFT_ERR_ACCESS] = "remote access refused",
        [-WEFT_ERR_UNREACHABLE] = "unreachable",
        [-WEFT_ERR_REFUSED] = "connection refused",
        [-WEFT_ERR_REJECTED] = "connection rejected",
        [-WEFT_ERR_DENIED] = "wrong secret or key",
        [-WEFT_ERR_VERSION] = "version mismatch",
        [-WEFT_ERR_PROTOCOL] = "protocol error",
        [-WEFT_ERR_CLOSED] = "closed by the peer",
        [-WEFT_ERR_PEER_LOST] = "peer lost",
    };
    if (status == WEFT_PENDING)
        return "pending";
    return status <= WEFT_OK && status >= WEFT_ERR_PEER_LOST ? errors[-status] : "unknown status";
}
