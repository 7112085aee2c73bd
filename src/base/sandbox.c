#include "base/sandbox.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK = 64 << 10 };

/* A kernel that does not count them has 1. */
static long count_filters(void)
{
    static const char label[] = "Seccomp_filters:";
    long count = 1;
    char line[256];
    FILE *status = fopen("/proc/thread-self/status", "re");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, label, strlen(label)) == 0)
            count = strtol(line + strlen(label), NULL, 10);
    if (status)
        fclose(status);
    return count;
}

__attribute__((no_sanitize("address", "thread"))) static int try_copies(void *unused)
{
    (void)unused;
    /* This very limit keeps a core from a file and from a pipe. */
    syscall(SYS_prlimit64, 0, RLIMIT_CORE, &(struct rlimit64){1, 1}, NULL);
    syscall(SYS_process_vm_readv, 0, NULL, 0, NULL, 0, 0);
    syscall(SYS_process_vm_writev, 0, NULL, 0, NULL, 0, 0);
    return 0;
}

/* Before Linux 5.16, such a death takes along all that share the memory. */
static bool dies_alone(void)
{
    struct utsname system;
    return uname(&system) == 0 && strverscmp(system.release, "5.16") >= 0;
}

/* The child sends no signal as it ends, so the program's own waits never see it. */
static bool child_survives(void)
{
    char *stack = malloc(STACK);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child =
        stack ? clone(try_copies, stack + STACK, CLONE_VFORK | (dies_alone() ? CLONE_VM : 0), NULL)
              : -1;
    int status = -1;
    if (child > 0)
        waitpid(child, &status, __WALL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(stack);
    return status == 0;
}

bool sandbox_kills_copies(struct sandbox *known)
{
    if (known->kills || prctl(PR_GET_SECCOMP) <= 0)
        return known->kills;
    long filters = count_filters();
    if (filters != known->filters)
        *known = (struct sandbox){filters, !child_survives()};
    return known->kills;
}
