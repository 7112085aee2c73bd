/* Stands between the caller and the command, so as to have the last word: signals go down, the exit
 * status comes up, and a success without Weft becomes a failure. */
#include "run.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNALED = 128 };

/* Each sighting has its own socket, so one datagram is proof and no queue needs to be read. */
int watch_open(struct watch *watch)
{
    uint64_t number;
    char job[20];
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        return complain("cannot make a name for the job: %s", strerror(errno));
    snprintf(job, sizeof job, "%" PRIx64, number);
    for (enum sighting sighting = 0; sighting < SIGHTINGS; sighting++) {
        struct sockaddr_un address;
        socklen_t length = sighting_address(job, sighting, &address);
        int listener = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        watch->sockets[sighting] = listener;
        if (listener < 0 || bind(listener, (struct sockaddr *)&address, length) != 0)
            return complain("cannot make a socket to watch the job: %s", strerror(errno));
    }
    return set_variable(JOB_NAME, job);
}

static bool saw(const struct watch *watch, enum sighting sighting)
{
    char byte;
    return recv(watch->sockets[sighting], &byte, sizeof byte, 0) >= 0;
}

static int judge(const struct watch *watch, const char *command, int status)
{
    if (saw(watch, SAW_WEFT))
        return status;
    if (saw(watch, SAW_DEPARTURE)) {
        complain("note: no process here used Weft. On other hosts, MPI ranks check for themselves "
                 "if they got this environment");
        return status;
    }
    if (status != EXIT_SUCCESS) {
        complain("%s failed before any process used Weft", command);
        return status;
    }
    return complain("%s ran without Weft: no process opened a worker (it must communicate by a "
                    "shared libucp or libfabric, and pass on LD_PRELOAD and the other variables)",
                    command);
}

static void become(char **command, pid_t parent, int errors)
{
    /* SIGKILL cannot be passed on. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent)
        execvp(command[0], command);
    int error = errno;
    _exit(write(errors, &error, sizeof error) < 0 ? EXIT_FAILURE : EXIT_CANNOT_RUN);
}

/* A terminal sends its keys to the command too, and a launcher takes a second one as an order to
 * quit without cleaning up. */
static bool is_only_ours(const siginfo_t *signal)
{
    bool from_terminal =
        signal->si_code == SI_KERNEL && (signal->si_signo == SIGINT || signal->si_signo == SIGQUIT);
    return !from_terminal && signal->si_signo != SIGCHLD;
}

static int relay_signals(pid_t child, const sigset_t *signals)
{
    int ending;
    while (waitpid(child, &ending, WNOHANG) != child) {
        siginfo_t signal;
        if (sigwaitinfo(signals, &signal) > 0 && is_only_ours(&signal))
            kill(child, signal.si_signo);
    }
    return ending;
}

/* The caller sees the command's own death, but gets no core file of ours. */
static int die_of(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    prctl(PR_SET_DUMPABLE, 0);
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    return EXIT_SIGNALED + number;
}

int supervise(const struct watch *watch, char **command)
{
    /* Job control stops the whole process group, and has to stop us with it. */
    sigset_t signals, inherited_mask;
    sigfillset(&signals);
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    sigprocmask(SIG_BLOCK, &signals, &inherited_mask);
    sighandler_t inherited_action = signal(SIGCHLD, SIG_DFL);

    int errors[2], error;
    pid_t parent = getpid(), child = pipe2(errors, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return complain("cannot start %s: %s", command[0], strerror(errno));
    if (child == 0) {
        signal(SIGCHLD, inherited_action);
        sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
        become(command, parent, errors[1]);
    }
    close(errors[1]);

    int ending = relay_signals(child, &signals);
    if (read(errors[0], &error, sizeof error) == sizeof error) {
        complain("cannot run %s: %s", command[0], strerror(error));
        return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }
    return WIFSIGNALED(ending) ? die_of(WTERMSIG(ending))
                               : judge(watch, command[0], WEXITSTATUS(ending));
}
