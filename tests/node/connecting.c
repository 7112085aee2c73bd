/* Connections are made while other ranks compute, with no privilege and the usual 1,024
 * descriptors.
 */
#include "node.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Without a capability, root is held to the limit on descriptors in flight like any user. */
static void be_ordinary(bool may_be_inspected)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {{0}};
    CHECK(syscall(SYS_capset, &header, none) == 0);
    CHECK(prctl(PR_SET_DUMPABLE, may_be_inspected) == 0);
    limit_descriptors(1024);
}

/* LeakSanitizer must be able to inspect the process when it exits. */
static void be_inspectable_again(void)
{
    CHECK(prctl(PR_SET_DUMPABLE, 1) == 0);
}

enum { COMPUTERS = 2, CALLERS = 4, CALLS = 300 };

static void accept_any(void *context, weft_request *request)
{
    weft_endpoint *endpoint;
    ++*(unsigned *)context;
    CHECK_OK(weft_accept(request, NULL, 0, &endpoint));
}

static void compute_then_accept(struct side *side)
{
    unsigned accepted = 0;
    char where[128];
    snprintf(where, sizeof where, "unix://%s/rank-%d", scratch_folder(), side->rank);
    side_listen(side, where,
                &(weft_listen_options){.on_request = accept_any, .context = &accepted});
    for (int caller = COMPUTERS + side->rank; caller < side->count; caller += COMPUTERS) {
        tell(side, caller, 0);
        hear_idle(side, caller);
    }
    if (side->rank + 1 < COMPUTERS)
        tell(side, side->rank + 1, 0);
    meet_idle(side);
    meet_idle(side);
    meet(side);
    CHECK_EQUAL(accepted, CALLS * CALLERS / COMPUTERS);
}

static void call_then_meet_a_neighbour(struct side *side)
{
    static weft_endpoint *calls[CALLS];
    weft_dial_options patient = {.timeout_ms = WEFT_FOREVER};
    hear_idle(side, side->rank % COMPUTERS);
    for (size_t i = 0; i < CALLS; i++)
        CHECK_OK(weft_dial(side->worker, published_listener(), &patient, &calls[i]));
    tell(side, side->rank % COMPUTERS, 0);
    meet(side);

    note("between ranks that make progress");
    int neighbour = side->rank ^ 1;
    CHECK_OK(flush_endpoint(side, side_connect(side, neighbour)));
    meet(side);

    note("once the computing is over");
    for (size_t i = 0; i < CALLS; i++)
        CHECK_OK(flush_endpoint(side, calls[i]));
    meet(side);
}

/* More calls wait than the user may have descriptors in flight. */
static void call_ranks_that_compute(struct side *side, bool may_be_inspected)
{
    be_ordinary(may_be_inspected);
    side_open(side, &(weft_worker_options){.connect_limit = 2 * CALLS,
                                           .peer_timeout_ms = stretched(3000)});
    meet(side);
    if (side->rank >= COMPUTERS) {
        call_then_meet_a_neighbour(side);
    } else {
        if (side->rank) /* one listener is published at a time */
            hear_idle(side, side->rank - 1);
        compute_then_accept(side);
    }
    be_inspectable_again();
}

TEST(calls_that_wait_for_computing_ranks_hold_up_no_others, .manual = true,
     .sides = COMPUTERS + CALLERS)
{
    call_ranks_that_compute(side, true);
}

TEST(nor_do_they_where_proc_shows_no_descriptors, .manual = true, .sides = COMPUTERS + CALLERS)
{
    call_ranks_that_compute(side, false);
}

/* Sends descriptors that nobody reads, until the user may have no more in flight. */
static void fill_the_air(int socket_fd)
{
    enum { AT_ONCE = 20 };
    alignas(struct cmsghdr) char control[CMSG_SPACE(AT_ONCE * sizeof(int))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){control, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){.cmsg_len = CMSG_LEN(AT_ONCE * sizeof(int)),
                                                .cmsg_level = SOL_SOCKET,
                                                .cmsg_type = SCM_RIGHTS};
    int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    for (size_t i = 0; i < AT_ONCE; i++)
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)) + i * sizeof fd, &fd, sizeof fd);
    while (sendmsg(socket_fd, &message, 0) == 1)
        continue;
    CHECK_EQUAL(errno, ETOOMANYREFS);
    close(fd);
}

/* The limit is each sender's own, so a low one here leaves other programs of the user theirs. */
TEST(a_region_is_mapped_though_no_descriptor_can_be_in_flight, .manual = true)
{
    be_ordinary(true);
    limit_descriptors(64);
    side_open(side, NULL);
    meet(side);
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    if (side->rank == 0)
        fill_the_air(ends[0]);
    meet(side);
    side->peer = side_connect(side, !side->rank);
    struct window window = window_share(side, ALLOCATED, 4 * KIB);
    if (side->rank == 1) {
        struct transfer import;
        import.started = weft_key_import(side->peer, window.key, track(&import));
        CHECK_OK(settle(side, &import));
    }
    meet(side);
    if (side->rank == 1)
        CHECK_OK(put_bytes(side, side->peer, window.key, 0, 8, 5));
    meet_idle(side);
    if (side->rank == 0) {
        CHECK_FILLED(window.bytes, 8, 5);
        window_close(&window);
    }
    close(ends[0]);
    close(ends[1]);
}

enum { BRIEF_MS = 100 };
static const weft_worker_options impatient = {.peer_timeout_ms = BRIEF_MS};

static void turn_until_idle(struct side *side)
{
    while (turn(side) + turn(side))
        continue;
}

TEST(ranks_connect_that_never_run_within_a_timeout_of_each_other, .manual = true, .sides = 1)
{
    side_open(side, &impatient);
    struct side *client = companion_open(side, &impatient);
    weft_op flush = {0};
    CHECK_STARTED(weft_flush(client->peer, &flush));
    for (unsigned turns = 0; turns < 10 && flush.status == WEFT_PENDING; turns++) {
        struct side *running = turns % 2 ? side : client;
        turn_until_idle(running);
        sleep_for(BRIEF_MS + 10);
        turn_until_idle(running);
    }
    CHECK_OK(flush.status);
}

static void shorten_backlogs(void)
{
    for (int fd = 0, listens; fd < 100; fd++)
        if (!getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) &&
            listens)
            CHECK(listen(fd, 1) == 0);
}

/* Before Linux 5.4 a backlog holds 128. */
TEST(a_full_backlog_is_waited_out, .manual = true, .sides = 1)
{
    weft_op flushes[6] = {0};
    side_open(side, NULL);
    shorten_backlogs();
    side->computing = true;
    for (size_t i = 0; i < COUNT_OF(flushes); i++)
        CHECK_STARTED(weft_flush(companion_open(side, &impatient)->peer, &flushes[i]));
    run_for(side, 3 * BRIEF_MS);
    side->computing = false;
    for (size_t i = 0; i < COUNT_OF(flushes); i++)
        CHECK_OK(finish(side, &flushes[i]));
}

TEST(a_worker_that_goes_with_a_full_backlog_is_not_waited_for, .manual = true, .sides = 1,
     .unconnected = true)
{
    weft_op flushes[4] = {0};
    side_open(side, NULL);
    shorten_backlogs();
    side->computing = true;
    for (size_t i = 0; i < COUNT_OF(flushes); i++)
        CHECK_STARTED(weft_flush(companion_open(side, NULL)->peer, &flushes[i]));
    run_for(side, 5);
    weft_worker_abort(side->worker);
    side->worker = NULL;
    for (size_t i = 0; i < COUNT_OF(flushes); i++)
        CHECK(finish(side, &flushes[i]) < 0);
}
