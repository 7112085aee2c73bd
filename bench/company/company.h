/* What the programs share with the calls of each library. */
#ifndef WEFT_BENCH_COMPANY_COMPANY_H
#define WEFT_BENCH_COMPANY_COMPANY_H

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

enum transports { SHM = 1, TCP = 2 };

static inline _Noreturn void fail(const char *cause)
{
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, cause);
    _exit(1);
}

#endif
