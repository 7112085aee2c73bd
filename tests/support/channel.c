/* Waiting, the side channel, and signals between sides. No sleep here has a time limit of its own,
 * so a wake-up that Weft loses shows as a hang. */
#include "support/stage.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <time.h>

double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

void sleep_for(int milliseconds)
{
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void step(struct side *side)
{
    if (transport_is("self")) {
        if (!weft_progress(side->worker))
            take_turns(side);
    } else if (side->companion) {
        step_company(side, WEFT_FOREVER);
    } else {
        check_status("weft_worker_wait", weft_worker_wait(side->worker, WEFT_FOREVER), WEFT_OK);
    }
}

weft_status finish(struct side *side, weft_op *op)
{
    while (op->status == WEFT_PENDING)
        step(side);
    return op->status;
}

void run_for(struct side *side, int milliseconds)
{
    double end = now_ms() + milliseconds;
    do {
        int left = (int)(end - now_ms());
        int slice = transport_is("self") || left < 0 ? 1 : left / 2 + 1;
        if (side->companion)
            step_company(side, slice);
        else
            weft_worker_wait(side->worker, slice);
        if (transport_is("self"))
            take_turns(side);
    } while (now_ms() < end);
}

void ring_all(void)
{
    for (int rank = 0; rank < stage->count; rank++)
        eventfd_write(stage->seats[rank].bell, 1);
}

/* Returns when the stage may have changed. */
static void await_bell(struct side *side, bool progress)
{
    weft_worker *worker = progress ? side->worker : NULL;
    bool worked = worker && weft_progress(worker);
    if (transport_is("self")) {
        take_turns(side);
        return;
    }
    if (worked || (worker && weft_worker_arm(worker) != WEFT_OK))
        return;
    struct pollfd watched[] = {{.fd = stage->seats[side->rank].bell, .events = POLLIN},
                               {.fd = worker ? weft_worker_fd(worker) : -1, .events = POLLIN}};
    eventfd_t rings;
    if (poll(watched, 2, -1) > 0 && watched[0].revents)
        eventfd_read(watched[0].fd, &rings);
}

void step_on_descriptor(struct side *side)
{
    await_bell(side, true);
}

static void barrier(struct side *side, bool progress)
{
    stage->seats[side->rank].meetings = ++side->meetings;
    ring_all();
    for (const struct seat *seat = stage->seats; seat < stage->seats + side->count; seat++)
        while (!seat->absent && seat->meetings < side->meetings)
            await_bell(side, progress);
}

void meet(struct side *side)
{
    barrier(side, true);
}

void meet_idle(struct side *side)
{
    barrier(side, false);
}

void tell(struct side *side, int rank, uint64_t number)
{
    struct mailbox *box = &stage->seats[rank].from[side->rank];
    if (box->written - box->read == MAILBOX_SIZE)
        check_failed("side %d has too much to hear", rank);
    box->numbers[box->written % MAILBOX_SIZE] = number;
    box->written++;
    eventfd_write(stage->seats[rank].bell, 1);
}

bool told(struct side *side, int rank)
{
    const struct mailbox *box = &stage->seats[side->rank].from[rank];
    return box->written != box->read;
}

static uint64_t take_number(struct side *side, int rank, bool progress)
{
    struct mailbox *box = &stage->seats[side->rank].from[rank];
    while (!told(side, rank))
        await_bell(side, progress);
    uint64_t number = box->numbers[box->read % MAILBOX_SIZE];
    box->read++;
    return number;
}

uint64_t hear(struct side *side, int rank)
{
    return take_number(side, rank, true);
}

uint64_t hear_idle(struct side *side, int rank)
{
    return take_number(side, rank, false);
}

static void signal_side(int rank, int number)
{
    pid_t pid = stage->seats[rank].pid;
    if (pid <= 0 || kill(pid, number) != 0)
        check_failed("side %d is not there to be signaled", rank);
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

void side_kill(int rank)
{
    struct seat *seat = &stage->seats[rank];
    seat->doomed = true;
    seat->absent = true;
    signal_side(rank, SIGKILL);
    while (seat->pid)
        pause_briefly();
}

void side_stop(int rank)
{
    signal_side(rank, SIGSTOP);
    while (!stage->seats[rank].stopped)
        pause_briefly();
}

void side_continue(int rank)
{
    stage->seats[rank].stopped = false;
    signal_side(rank, SIGCONT);
}

void side_restart(int rank)
{
    stage->seats[rank].restart = true;
    kill(stage->supervisor, SIGUSR1);
    while (stage->seats[rank].restart)
        pause_briefly();
}

void side_await_exit(struct side *side, int rank)
{
    while (stage->seats[rank].pid)
        await_bell(side, true);
}
