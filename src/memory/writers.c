#include "memory/writers.h"

#include "connection/neighbor.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define USUAL_WRITE MILLISECOND
#define PAUSE (50 * MICROSECOND)

enum { TEXT_SIZE = 128 };

/* Reads the start of a thread's file in /proc. Returns false if it cannot. */
static bool read_about(pid_t thread, const char *file, char text[TEXT_SIZE])
{
    memset(text, 0, TEXT_SIZE);
    if (readlink("/proc/self", text, TEXT_SIZE - 1) <= 0 || strtol(text, NULL, 10) != getpid())
        return false; /* it belongs to another namespace */
    snprintf(text, TEXT_SIZE, "/proc/%d/%s", (int)thread, file);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, TEXT_SIZE - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* One that sleeps may be frozen, or inside the call and waiting for a page. */
static bool may_be_copying(pid_t thread)
{
    char text[TEXT_SIZE];
    const char *name_end = read_about(thread, "stat", text) ? strrchr(text, ')') : NULL;
    if (!name_end || !name_end[1])
        return kill(thread, 0) == 0 || errno != ESRCH;
    if (name_end[2] != 'S')
        return name_end[2] == 'R' || name_end[2] == 'D';
    return !read_about(thread, "syscall", text) || strncmp(text, "running", 7) == 0 ||
           strtol(text, NULL, 10) == SYS_process_vm_writev;
}

static void move_gates(weft_domain *first, weft_domain *second)
{
    directory_move_gate(&first->directory);
    if (second)
        directory_move_gate(&second->directory);
}

/* Waits for the write to one of two domains that a neighbor has shown as `writing`. */
static void await_write(struct neighbor *neighbor, uint64_t writing, weft_domain *first,
                        weft_domain *second)
{
    const weft_worker *worker = neighbor->conn->worker;
    uint64_t writer = neighbor->theirs->writer, number = neighbor->theirs->writes,
             begun = clock_now();
    pid_t thread = (pid_t)(writer & INT32_MAX);
    if (!thread || number == neighbor->shut_out ||
        writer - (uint64_t)thread !=
            directory_writer_check(writing, worker->connections->neighbors.front.seal))
        return;
    for (bool moved = false; neighbor->theirs->writing == writing;) {
        uint64_t waited = clock_now() - begun;
        if (waited < USUAL_WRITE) {
            sched_yield();
        } else if (waited < worker->settings.peer_timeout && may_be_copying(thread)) {
            struct timespec pause = timespec_of(PAUSE);
            nanosleep(&pause, NULL);
        } else if (moved) {
            neighbor->shut_out = number;
            return;
        } else {
            move_gates(first, second); /* and look again, since it may just have gone on */
            moved = true;
        }
    }
}

/* A forked child has no boards, and nobody writes to it. */
static void await_writes_to(const struct regions *regions, weft_region *region)
{
    uint64_t entry = (uintptr_t)&region->entry;
    if (list_empty(&regions->neighbors) || regions->process != getpid())
        return;
    for (struct list *at = regions->neighbors.next; at != &regions->neighbors; at = at->next) {
        struct neighbor *neighbor = container_of(at, struct neighbor, in_regions);
        if (neighbor->theirs->writing == entry)
            await_write(neighbor, entry, region->domain, NULL);
    }
}

void writers_shut_out(weft_region *region)
{
    weft_domain *domain = region->domain;
    if (!region->entry.seal)
        return;
    directory_remove(&domain->directory, &region->entry);
    if (domain->owner)
        await_writes_to(domain->owner->regions, region);
    else
        for (struct list *at = domain->members.next; at != &domain->members; at = at->next)
            await_writes_to(container_of(at, struct regions, in_shared), region);
}

/* The list is read under either domain's lock, so it changes under both. */
static weft_domain *lock_both(struct regions *regions)
{
    weft_domain *domain = regions->shared ? regions->shared : &regions->own;
    domain_lock(domain);
    return domain;
}

void writers_admit(struct connection *conn)
{
    struct regions *regions = conn->worker->regions;
    weft_domain *locked = lock_both(regions);
    neighbor_open(conn);
    if (conn->neighbor && !conn->neighbor->refusal) {
        regions->process = getpid();
        list_append(&regions->neighbors, &conn->neighbor->in_regions);
    }
    domain_unlock(locked);
}

void writers_dismiss(struct connection *conn)
{
    struct regions *regions = conn->worker->regions;
    struct neighbor *neighbor = conn->neighbor;
    if (!neighbor)
        return;
    weft_domain *locked = lock_both(regions);
    uint64_t writing = list_linked(&neighbor->in_regions) ? neighbor->theirs->writing : 0;
    if (writing)
        await_write(neighbor, writing, &regions->own, regions->shared);
    list_remove(&neighbor->in_regions);
    domain_unlock(locked);
    neighbor_close(conn);
}
