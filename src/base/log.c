#include "base/log.h"

#include "base/cause.h"
#include "base/timer.h"

#include <stdio.h>
#include <unistd.h>

enum { LINES_PER_SECOND = 20, DEBUG_LINES_PER_SECOND = 1000 };

static void write_line(const struct log *log, enum log_level level, const char *text)
{
    if (log->callback)
        log->callback(log->context, (weft_log_level)level, text);
    else
        fprintf(stderr, "weft[%d]: %s\n", getpid(), text);
}

void log_flush(struct log *log)
{
    char text[48];
    snprintf(text, sizeof text, "%u more lines were left out", log->suppressed);
    if (log->suppressed)
        write_line(log, LOG_LEVEL_ERROR, text);
    log->suppressed = 0;
}

static bool may_write(struct log *log)
{
    uint64_t now = clock_now();
    if (now - log->window_start >= SECOND) {
        log_flush(log);
        log->window_start = now;
        log->written = 0;
    }
    if (log->written >=
        (log->level == LOG_LEVEL_DEBUG ? DEBUG_LINES_PER_SECOND : LINES_PER_SECOND)) {
        log->suppressed++;
        return false;
    }
    log->written++;
    return true;
}

void log_line(struct log *log, enum log_level level, const char *format, ...)
{
    if (level > log->level || !may_write(log))
        return;
    struct cause line;
    va_list arguments;
    va_start(arguments, format);
    cause_set_list(&line, WEFT_OK, format, arguments);
    va_end(arguments);
    write_line(log, level, line.text);
}
