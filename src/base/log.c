#include "base/log.h"

#include "base/cause.h"
#include "base/timer.h"

#include <stdio.h>
#include <unistd.h>

enum { LINES_PER_SECOND = 20, DEBUG_LINES_PER_SECOND = 1000 };

static bool may_write(struct log *log)
{
    uint64_t now = clock_now();
    if (now - log->window_start >= SECOND) {
        if (log->suppressed)
            fprintf(stderr, "weft[%d]: %u more lines were left out\n", getpid(), log->suppressed);
        *log = (struct log){.level = log->level, .window_start = now};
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
    fprintf(stderr, "weft[%d]: %s\n", getpid(), line.text);
}
