/* Weft's statuses as UCX's. UCP has no place for a cause, so like UCX we print it. */
#ifndef WEFT_UCP_STATUS_H
#define WEFT_UCP_STATUS_H

#include "objects.h"

__attribute__((cold)) ucs_status_t status_of_error(weft_status status);

static inline ucs_status_t status_of(weft_status status)
{
    return likely(status >= WEFT_OK) ? (ucs_status_t)status : status_of_error(status);
}

static inline ucs_status_ptr_t status_pointer(ucs_status_t status)
{
    return (void *)(intptr_t)status;
}

static inline bool is_request(ucs_status_ptr_t result)
{
    return result && (uintptr_t)result < (uintptr_t)UCS_ERR_LAST;
}

static inline ucs_status_t status_in(ucs_status_ptr_t result)
{
    return is_request(result) ? UCS_INPROGRESS : (ucs_status_t)(intptr_t)result;
}

/* Prints a line on standard error, unless WEFT_LOG is off, and returns `status`. */
__attribute__((cold, format(printf, 2, 3))) ucs_status_t complain(ucs_status_t status,
                                                                  const char *format, ...);

/* The same for a call of Weft's that has just returned `status`. */
static inline ucs_status_t status_explained(weft_status status)
{
    return status >= WEFT_OK ? (ucs_status_t)status
                             : complain(status_of(status), "%s", weft_last_error());
}

#endif
