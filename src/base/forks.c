#include "base/forks.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* The signal for asynchronous input. It is never sent, as we do not ask for O_ASYNC, and a program
 * that does would not choose this one. */
enum { MARK = SIGCONT };

void forks_withhold(int fd)
{
    fcntl(fd, F_SETSIG, MARK);
}

/* The numbers stay taken, so that the inherited worker cannot touch a file that the child opens. */
static void replace_marked(int folder, int blank)
{
    _Alignas(struct dirent64) char entries[2048];
    for (ssize_t length; (length = getdents64(folder, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            int fd = (int)strtol(entry->d_name, NULL, 10);
            if (entry->d_name[0] != '.' && fcntl(fd, F_GETSIG) == MARK)
                dup3(blank, fd, O_CLOEXEC);
            at += entry->d_reclen;
        }
    }
}

static void in_child(void)
{
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    if (folder < 0)
        return;
    int blank = socket(AF_UNIX, SOCK_STREAM, 0);
    if (blank >= 0) {
        replace_marked(folder, blank);
        close(blank);
    }
    close(folder);
}

static void register_handler(void)
{
    pthread_atfork(NULL, NULL, in_child);
}

void forks_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handler);
}
