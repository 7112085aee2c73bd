#include "base/forks.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The signal for asynchronous input. It is never sent, as we do not ask for O_ASYNC, and a program
 * that does would not choose this one. */
enum { MARK = SIGCONT };

static atomic_int highest_marked;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held across a fork */
static struct list handovers = {&handovers, &handovers};

/* The descriptors, and the numbers that they had. */
struct fd_message {
    int numbers[HANDOVER_MAX];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(HANDOVER_MAX * sizeof(int))];
    struct iovec body;
    struct msghdr message;
};

static void fd_message_init(struct fd_message *stash, size_t count)
{
    stash->body = (struct iovec){stash->numbers, count * sizeof(int)};
    stash->message = (struct msghdr){.msg_iov = &stash->body,
                                     .msg_iovlen = 1,
                                     .msg_control = stash->control,
                                     .msg_controllen = CMSG_SPACE(count * sizeof(int))};
}

/* Returns a socket that holds the descriptors, or -1. */
static int stash_fds(struct fd_message *stash, size_t count)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    fd_message_init(stash, count);
    struct cmsghdr *header = CMSG_FIRSTHDR(&stash->message);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
                               .cmsg_level = SOL_SOCKET,
                               .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), stash->numbers, count * sizeof(int));
    bool sent = sendmsg(ends[0], &stash->message, MSG_DONTWAIT) >= 0;
    close(ends[0]);
    if (!sent)
        close(ends[1]);
    return sent ? ends[1] : -1;
}

/* Puts each descriptor back under its number, by which the epoll set still knows it. */
static void restore_fds(int socket)
{
    struct fd_message stash;
    fd_message_init(&stash, HANDOVER_MAX);
    const struct cmsghdr *header =
        recvmsg(socket, &stash.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) > 0
            ? CMSG_FIRSTHDR(&stash.message)
            : NULL;
    for (size_t i = 0; header && CMSG_LEN(i * sizeof(int)) < header->cmsg_len; i++) {
        int fd;
        memcpy(&fd, CMSG_DATA(header) + i * sizeof fd, sizeof fd);
        dup3(fd, stash.numbers[i], O_CLOEXEC);
        close(fd);
    }
}

/* If they cannot be deposited, the child gets them outright: a daemon must not lose its ports. */
static void contest(struct handover *handover)
{
    struct fd_message stash = {0};
    size_t count = handover->list(handover, stash.numbers);
    handover->socket = stash_fds(&stash, count);
    handover->contested = handover->socket >= 0;
    for (size_t i = 0; i < count; i++)
        fcntl(stash.numbers[i], F_SETSIG, handover->contested ? MARK : 0);
    handover->rouse(handover);
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    for (struct list *at = handovers.next; at != &handovers; at = at->next)
        if (!container_of(at, struct handover, node)->contested)
            contest(container_of(at, struct handover, node));
}

static void in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

/* The numbers stay taken, so that the inherited worker cannot touch a file that the child opens. */
static void in_child(void)
{
    pthread_mutex_unlock(&lock);
    int blank = socket(AF_UNIX, SOCK_STREAM, 0);
    for (int fd = 0, last = highest_marked; fd <= last; fd++)
        if (fcntl(fd, F_GETSIG) == MARK && dup3(blank, fd, O_CLOEXEC) < 0)
            close(fd);
    if (blank >= 0)
        close(blank);
}

static void register_handlers(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

void forks_withhold(int fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handlers);
    for (int highest = highest_marked;
         highest < fd && !atomic_compare_exchange_weak(&highest_marked, &highest, fd);)
        continue;
    fcntl(fd, F_SETSIG, MARK);
}

static void end_contest(struct handover *handover, bool take)
{
    if (!handover->contested)
        return;
    if (take)
        restore_fds(handover->socket);
    close(handover->socket);
    handover->contested = false;
}

void handover_lock(struct handover *handover)
{
    if (!handover->offered)
        return;
    pthread_mutex_lock(&lock);
    end_contest(handover, true);
}

void handover_unlock(struct handover *handover)
{
    if (handover->offered)
        pthread_mutex_unlock(&lock);
}

void handover_take(struct handover *handover)
{
    handover_lock(handover);
    handover_unlock(handover);
}

static void set_offer(struct handover *handover, bool offered, bool take)
{
    if (offered == handover->offered)
        return;
    pthread_mutex_lock(&lock);
    end_contest(handover, take);
    list_remove(&handover->node);
    if (offered)
        list_append(&handovers, &handover->node);
    handover->offered = offered;
    pthread_mutex_unlock(&lock);
}

void handover_offer(struct handover *handover, bool offered)
{
    set_offer(handover, offered, true);
}

void handover_renounce(struct handover *handover)
{
    set_offer(handover, false, false);
}
