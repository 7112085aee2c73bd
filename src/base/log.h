/* A worker's log: silent unless the program or WEFT_LOG asks, and rate-limited. */
#ifndef WEFT_BASE_LOG_H
#define WEFT_BASE_LOG_H

#include <weft.h>

enum log_level { LOG_LEVEL_OFF, LOG_LEVEL_ERROR, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };

struct log {
    enum log_level level;
    void (*callback)(void *context, weft_log_level level, const char *line); /* or NULL */
    void *context;
    uint64_t window_start;
    unsigned written, suppressed; /* in this window */
};

__attribute__((format(printf, 3, 4))) void log_line(struct log *log, enum log_level level,
                                                    const char *format, ...);

/* Says how many lines were left out, if any were. */
void log_flush(struct log *log);

#endif
