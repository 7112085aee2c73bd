#include "base/cause.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

weft_status cause_set_list(struct cause *cause, weft_status status, const char *format,
                           va_list arguments)
{
    char text[sizeof cause->text];
    vsnprintf(text, sizeof text, format, arguments);
    for (char *at = text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    memcpy(cause->text, text, strlen(text) + 1);
    cause->status = status;
    return status;
}

weft_status cause_set(struct cause *cause, weft_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    cause_set_list(cause, status, format, arguments);
    va_end(arguments);
    return status;
}

static weft_status status_of_errno(int error)
{
    switch (error) {
    case ENOMEM:
    case ENOBUFS:
        return WEFT_ERR_NO_MEMORY;
    case EMFILE:
    case ENFILE:
    case ENOSPC:
        return WEFT_ERR_LIMIT;
    case EADDRINUSE:
        return WEFT_ERR_IN_USE;
    case ECONNREFUSED:
        return WEFT_ERR_REFUSED;
    case ENETUNREACH:
    case EHOSTUNREACH:
    case ENETDOWN:
    case EHOSTDOWN:
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
        return WEFT_ERR_UNREACHABLE;
    case ETIMEDOUT:
        return WEFT_ERR_TIMEOUT;
    case ECONNRESET:
    case ECONNABORTED:
    case EPIPE:
        return WEFT_ERR_PEER_LOST;
    default:
        return WEFT_ERR_SYSTEM;
    }
}

weft_status cause_errno(struct cause *cause, int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    cause_set_list(cause, WEFT_ERR_SYSTEM, format, arguments);
    va_end(arguments);

    char buffer[128];
    return cause_set(cause, status_of_errno(error), "%s: %s%s", cause->text,
                     strerror_r(error, buffer, sizeof buffer),
                     error == EMFILE ? " (raise the limit with ulimit -n)" : "");
}
