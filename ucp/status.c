#include "status.h"

#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

_Static_assert((int)WEFT_OK == UCS_OK && (int)WEFT_PENDING == UCS_INPROGRESS, "see status_of()");

ucs_status_t status_of_error(weft_status status)
{
    static const ucs_status_t errors[] = {
        [-WEFT_ERR_AGAIN] = UCS_ERR_NO_RESOURCE,
        [-WEFT_ERR_INVALID] = UCS_ERR_INVALID_PARAM,
        [-WEFT_ERR_NO_MEMORY] = UCS_ERR_NO_MEMORY,
        [-WEFT_ERR_SYSTEM] = UCS_ERR_IO_ERROR,
        [-WEFT_ERR_LIMIT] = UCS_ERR_EXCEEDS_LIMIT,
        [-WEFT_ERR_UNSUPPORTED] = UCS_ERR_UNSUPPORTED,
        [-WEFT_ERR_IN_USE] = UCS_ERR_BUSY,
        [-WEFT_ERR_NO_MESSAGE] = UCS_ERR_NO_MESSAGE,
        [-WEFT_ERR_TRUNCATED] = UCS_ERR_MESSAGE_TRUNCATED,
        [-WEFT_ERR_CANCELED] = UCS_ERR_CANCELED,
        [-WEFT_ERR_TIMEOUT] = UCS_ERR_ENDPOINT_TIMEOUT,
        [-WEFT_ERR_ACCESS] = UCS_ERR_INVALID_ADDR,
        [-WEFT_ERR_UNREACHABLE] = UCS_ERR_UNREACHABLE,
        [-WEFT_ERR_REFUSED] = UCS_ERR_NOT_CONNECTED,
        [-WEFT_ERR_REJECTED] = UCS_ERR_REJECTED,
        [-WEFT_ERR_DENIED] = UCS_ERR_REJECTED,
        [-WEFT_ERR_VERSION] = UCS_ERR_UNREACHABLE,
        [-WEFT_ERR_PROTOCOL] = UCS_ERR_IO_ERROR,
        [-WEFT_ERR_CLOSED] = UCS_ERR_CONNECTION_RESET,
        [-WEFT_ERR_PEER_LOST] = UCS_ERR_CONNECTION_RESET,
    };
    return status >= WEFT_ERR_PEER_LOST ? errors[-status] : UCS_ERR_IO_ERROR;
}

ucs_status_t complain(ucs_status_t status, const char *format, ...)
{
    const char *level = getenv("WEFT_LOG");
    if (level && strcasecmp(level, "off") == 0)
        return status;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "weft: pid %d: %s\n", getpid(), text);
    return status;
}
