/* Memory, the clock and child processes, for programs that fail on any error. */
#ifndef WEFT_BENCH_COMPANY_PROCESS_H
#define WEFT_BENCH_COMPANY_PROCESS_H

#include "company.h"

#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

static inline void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        fail("out of memory");
    return memory;
}

static inline uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline void child_has_ended(int signal)
{
    (void)signal;
    _exit(1);
}

/* Returns 0 in the child. Either dies with the other. */
static inline pid_t spawn(void)
{
    signal(SIGCHLD, child_has_ended);
    pid_t child = fork();
    if (child < 0)
        fail("cannot fork");
    if (!child)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static inline void reap(pid_t child)
{
    signal(SIGCHLD, SIG_DFL);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static inline void pin(const char *cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(strtoul(cpu, NULL, 10), &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        fail("cannot bind to that CPU");
}

#endif
