/* The server that a client without --connect starts for itself. Over a pipe it sends its address
 * and, if it fails, why; so all output comes from the client, once. */
#include "perf.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Small enough for a pipe to carry whole. */
struct report {
    bool failed;
    char text[ERROR_SIZE];
};

static bool send_report(int pipe, bool failed, const char *text)
{
    struct report report = {.failed = failed};
    snprintf(report.text, sizeof report.text, "%s", text);
    return write(pipe, &report, sizeof report) == sizeof report;
}

/* Only the connect test needs a listener. A worker's address keeps other users out. */
static bool announce(struct session *session, const struct test *test, int pipe)
{
    if (test->traits & TEST_DIALS) {
        weft_listener *listener;
        return session_started(session, server_listen(session->worker, "127.0.0.1:0", &listener)) &&
               send_report(pipe, false, weft_listener_address(listener));
    }
    weft_address address;
    char text[WEFT_ADDRESS_TEXT_SIZE];
    if (!session_started(session, weft_worker_address(session->worker, &address)))
        return false;
    weft_address_format(&address, text);
    return send_report(pipe, false, text);
}

static int serve_parent(const struct perf_options *options, int pipe)
{
    struct session session = {0};
    weft_worker *worker = NULL;
    weft_op hello;
    bool served =
        pin_to_cpu(options->cpus[SERVER], session.error) &&
        session_started(
            &session,
            weft_worker_open(&(weft_worker_options){.transports = options->transport}, &worker)) &&
        session_init(&session, worker, SERVER, options->timeout) &&
        announce(&session, options->test, pipe);
    if (served) {
        server_expect(worker, &hello);
        served = session_finish(&session, &hello) && server_serve(&session, &hello);
    }
    if (!served && !session.refused)
        send_report(pipe, true, session.error);
    if (session.worker)
        session_end(&session);
    if (worker)
        weft_worker_close(worker);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}

int child_start(struct child *child, const struct perf_options *options)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return complain("cannot make a pipe: %s", strerror(errno));
    signal(SIGCHLD, SIG_DFL); /* if ignored, the child's status would be lost */
    pid_t parent = getpid(), pid = fork();
    if (pid == 0) {
        close(ends[0]);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        exit(getppid() == parent ? serve_parent(options, ends[1]) : EXIT_FAILURE);
    }
    int status = pid < 0 ? complain("cannot start the peer: %s", strerror(errno)) : EXIT_SUCCESS;
    close(ends[1]);
    *child = (struct child){.pid = pid, .pipe = ends[0]};
    return status;
}

static bool has_news(const struct child *child, uint64_t patience)
{
    struct pollfd pipe = {.fd = child->pipe, .events = POLLIN};
    return poll(&pipe, 1, (int)(patience / MILLISECOND)) > 0;
}

/* Returns false at the end of the pipe. A failure is printed. */
static bool read_report(const struct child *child, struct report *report)
{
    if (read(child->pipe, report, sizeof *report) != sizeof *report)
        return false;
    if (report->failed)
        complain("the peer process failed: %s", report->text);
    return true;
}

int child_await_address(struct child *child, uint64_t timeout)
{
    struct report report;
    if (!has_news(child, timeout))
        return complain("the peer process did not start in %s", format_time((double)timeout).text);
    if (!read_report(child, &report))
        return complain("the peer process ended before it was ready");
    memcpy(child->address, report.text, sizeof child->address);
    return report.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int kill_and_reap(const struct child *child)
{
    int status = 0;
    kill(child->pid, SIGKILL); /* this does not change the status of one that is exiting */
    waitpid(child->pid, &status, 0);
    close(child->pipe);
    return status;
}

void child_abandon(const struct child *child)
{
    if (child->pid)
        kill_and_reap(child);
}

int child_stop(const struct child *child, uint64_t patience)
{
    struct report report;
    bool has_ended = has_news(child, patience);
    if (has_ended && read_report(child, &report)) {
        kill_and_reap(child);
        return EXIT_FAILURE;
    }
    int status = kill_and_reap(child);
    if (!has_ended)
        return patience ? complain("the peer process did not exit") : EXIT_FAILURE;
    if (WIFSIGNALED(status))
        return complain("the peer process ended by a signal: %s", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) != 0 && patience)
        return complain("the peer process exited with status %d", WEXITSTATUS(status));
    return EXIT_SUCCESS;
}
