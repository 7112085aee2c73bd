/* A failure with its explanation: the thing, the cause and the way out. */
#ifndef WEFT_BASE_CAUSE_H
#define WEFT_BASE_CAUSE_H

#include <stdarg.h>
#include <weft.h>

struct cause {
    weft_status status;
    char text[400];
};

/* Each returns the status. Control characters become '?', so text from outside stays text.
 * The arguments may include cause->text itself. */
__attribute__((format(printf, 3, 4))) weft_status cause_set(struct cause *cause, weft_status status,
                                                            const char *format, ...);
__attribute__((format(printf, 3, 0))) weft_status
cause_set_list(struct cause *cause, weft_status status, const char *format, va_list arguments);

/* Takes the status from an errno value, and appends ": " and its text. */
__attribute__((format(printf, 3, 4))) weft_status cause_errno(struct cause *cause, int error,
                                                              const char *format, ...);

static inline weft_status cause_no_memory(struct cause *cause)
{
    cause_set(cause, WEFT_ERR_NO_MEMORY, "out of memory");
    return WEFT_ERR_NO_MEMORY;
}

#endif
