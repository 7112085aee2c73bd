/* A worker's event loop: pollers for memory and devices, descriptors, timers and deferred tasks.
 *
 * Pollers run every round. Descriptors and timers cost a system call, so while pollers are busy
 * they get their turn only now and then, and at least once per tick of the coarse clock (1-10 ms).
 * All four structs live inside their owners, zeroed but for the callbacks, and may be removed from
 * any callback. */
#ifndef WEFT_BASE_LOOP_H
#define WEFT_BASE_LOOP_H

#include "base/cause.h"
#include "base/forks.h"
#include "base/list.h"
#include "base/timer.h"

#include <sys/epoll.h>

/* A descriptor, level-triggered. */
struct watch {
    void (*ready)(struct watch *watch, uint32_t events);
    int fd;
    uint32_t events; /* 0 while not watched */
    struct list node;
};

struct poller {
    /* Does a bounded amount of work and returns how much. */
    unsigned (*poll)(struct poller *poller);
    /* Optional. Arranges that new work makes a watched descriptor ready, and sends no event.
     * Returns false if there is work already. */
    bool (*arm)(struct poller *poller);
    struct list node;
};

/* Runs once, at the end of this round or, between rounds, at the start of the next. */
struct task {
    void (*run)(struct task *task);
    struct list node;
};

struct loop {
    struct list pollers, tasks;
    struct list *next_poller;
    uint64_t tick; /* changes once per tick of the coarse clock */
    int patience;  /* what is left before descriptors get a turn; see loop_charge() */
    int hurry;     /* rounds for which they get every turn */
    int epoll_fd;
    struct timers timers;
    struct watch alarm, waker;
    uint64_t alarm_deadline;
    bool woken;     /* loop_wake() was noticed; its owner clears this */
    bool gathering; /* a task that is deferred now runs before this round ends */
    bool withheld;  /* see loop_withhold() */
    struct list watches;
    struct epoll_event *batch;
    int batch_length;
    unsigned listeners;
    struct estate estate;
};

weft_status loop_open(struct loop *loop, struct cause *cause);
void loop_close(struct loop *loop);

/* A forked child gets none of the descriptors that are or were watched. But while there is a
 * listener it may take the loop over, by using it before its parent does. */
void loop_count_listeners(struct loop *loop, int change);

/* From now on, no child may take the loop over. */
void loop_withhold(struct loop *loop);

/* In a forked child: closes its copies of all watched descriptors, and changes nothing that it
 * shares with its parent. The loop cannot be used afterwards. */
void loop_disown(struct loop *loop);

/* Runs one round and returns the amount of work done. */
unsigned loop_run(struct loop *loop);

/* Returns true if epoll_fd will become readable when there is work, or false if there is some. */
bool loop_arm(struct loop *loop);

/* Makes epoll_fd readable. Safe from any thread and from a signal handler. */
void loop_wake(struct loop *loop);

/* Starts to watch watch->fd, or changes the events; 0 stops. Returns 0 or an errno value. */
int loop_watch(struct loop *loop, struct watch *watch, uint32_t events);

/* Stops watching and closes the descriptor, if it is not negative. */
void loop_close_watch(struct loop *loop, struct watch *watch);

/* Both may be repeated. */
void loop_add_poller(struct loop *loop, struct poller *poller);
void loop_remove_poller(struct loop *loop, struct poller *poller);

static inline void loop_defer(struct loop *loop, struct task *task)
{
    if (!list_linked(&task->node))
        list_append(&loop->tasks, &task->node);
}

static inline void task_cancel(struct task *task)
{
    list_remove(&task->node);
}

/* A poller that made a system call for nothing says so, and descriptors get their turn sooner. */
static inline void loop_charge(struct loop *loop)
{
    loop->patience -= 8;
}

static inline void loop_start_timer(struct loop *loop, struct timer *timer, uint64_t delay)
{
    timers_start(&loop->timers, timer, clock_now() + delay);
}

static inline void loop_stop_timer(struct loop *loop, struct timer *timer)
{
    if (timer->deadline)
        timers_stop(&loop->timers, timer);
}

static inline void loop_interrupt(struct loop *loop)
{
    (void)loop;
}

#endif
