/* The text behind weft_last_error(). Like errno, it belongs to the calling thread. */
#ifndef WEFT_OP_ERROR_H
#define WEFT_OP_ERROR_H

#include "base/cause.h"

struct cause *last_error(void);

/* Sets the text and evaluates to `status`. */
#define api_error(status, ...) (cause_set(last_error(), status, __VA_ARGS__), status)

#define api_null(what) api_error(WEFT_ERR_INVALID, "%s is NULL", what)

#endif
