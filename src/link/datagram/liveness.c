/* The side of liveness that asks.
 *
 * With T the peer timeout, a quiet peer is pinged after T/4 and 3T/8, and from T/2 on its kernel is
 * asked every T/8. The first question is a connection and each later one a byte on it; TCP's
 * acknowledgement is the answer. Every verdict rests on a question that had its time, so a worker
 * that was computing itself does not blame its peers. */
#include "link/datagram/liveness.h"

#include "base/bytes.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    PINGS = 2,
    STRIKES = 4, /* answers from a process whose link stays silent */
    PRESUMED_STRIKES = 2,
    QUESTIONS_MAX = 16384, /* on one connection, where they wait unread */
};

#define FIRST_LOOK (40 * MILLISECOND)
#define LOOK (200 * MILLISECOND)  /* and then a lost SYN is replaced; TCP would wait a second */
#define GRACE (500 * MILLISECOND) /* so that a short timeout survives a few lost packets */

struct inquiry {
    struct liveness *liveness;
    struct watch watch;
    uint64_t asked_at;   /* when the open question was first put, or 0 */
    uint64_t tried_at;   /* when it was last put */
    uint64_t vouched_at; /* when the last one that was answered was put, or 0 */
    unsigned questions, strikes;
    bool taken; /* the peer's process took the connection */
    int error;  /* of the last try */
};

static uint64_t timeout_of(const struct liveness *liveness)
{
    return liveness->host->settings->peer_timeout;
}

static void wake_at(struct liveness *liveness, uint64_t time)
{
    timers_start(&liveness->host->loop->timers, &liveness->timer, time);
}

static void hang_up(struct inquiry *inquiry)
{
    loop_close_watch(inquiry->liveness->host->loop, &inquiry->watch);
}

static void end_inquiry(struct liveness *liveness)
{
    struct inquiry *inquiry = liveness->inquiry;
    liveness->inquiry = NULL;
    if (inquiry)
        hang_up(inquiry);
    free(inquiry);
}

void liveness_stop(struct liveness *liveness)
{
    end_inquiry(liveness);
    if (liveness->host)
        loop_stop_timer(liveness->host->loop, &liveness->timer);
}

void liveness_acquit(struct liveness *liveness)
{
    end_inquiry(liveness);
    wake_at(liveness, liveness->heard_at + timeout_of(liveness) / 4);
}

static void declare_lost(struct liveness *liveness, const struct cause *cause)
{
    liveness_stop(liveness);
    liveness->events->lost(liveness, cause);
}

/* ---- The side connection ---- */

static void vouch(struct inquiry *inquiry)
{
    if (inquiry->asked_at)
        inquiry->vouched_at = inquiry->tried_at;
    inquiry->asked_at = 0;
    inquiry->error = 0;
}

static void side_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct inquiry *inquiry = container_of(watch, struct inquiry, watch);
    struct liveness *liveness = inquiry->liveness;
    uint8_t bytes[sizeof(uint64_t)];
    ssize_t length = recv(watch->fd, bytes, sizeof bytes, 0);
    int error = length < 0 ? errno : 0;
    if (error == EAGAIN || error == EINTR)
        return;
    hang_up(inquiry);

    struct reader reader = reader_of(bytes, length > 0 ? (size_t)length : 0);
    if (length > 0 && liveness->peer_id && read_u64(&reader) != liveness->peer_id)
        error = ECONNREFUSED; /* another process has the port now */
    if (!error) {
        vouch(inquiry);
        inquiry->taken = true;
        inquiry->strikes += length > 0;
        return;
    }
    /* A reset may be the process's death, and the next connection will tell. */
    inquiry->error = error;
    if (!inquiry->asked_at || (error == ECONNREFUSED && !liveness->guessed))
        wake_at(liveness, 1);
}

static int open_side(struct inquiry *inquiry)
{
    const struct liveness *liveness = inquiry->liveness;
    const struct sockaddr *address = (const struct sockaddr *)&liveness->witness;
    if (address->sa_family == AF_UNSPEC)
        return 0;
    inquiry->questions = 0;
    inquiry->watch.fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (inquiry->watch.fd < 0)
        return errno;
    int on = 1;
    setsockopt(inquiry->watch.fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    int error =
        connect(inquiry->watch.fd, address, sizeof liveness->witness) != 0 && errno != EINPROGRESS
            ? errno
            : loop_watch(liveness->host->loop, &inquiry->watch, EPOLLIN);
    if (error)
        hang_up(inquiry);
    return error;
}

static bool side_connected(const struct inquiry *inquiry)
{
    struct sockaddr_in6 peer;
    socklen_t length = sizeof peer;
    return inquiry->watch.fd >= 0 &&
           getpeername(inquiry->watch.fd, (struct sockaddr *)&peer, &length) == 0;
}

static bool side_acknowledged(const struct inquiry *inquiry)
{
    int unacknowledged = 1;
    return side_connected(inquiry) && ioctl(inquiry->watch.fd, SIOCOUTQ, &unacknowledged) == 0 &&
           unacknowledged == 0;
}

/* Many peers may be computing at once, and must not take the program's last descriptors. */
static bool descriptors_scarce(int fd)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd > limit.rlim_cur / 4 * 3;
}

static void ask(struct inquiry *inquiry, uint64_t now)
{
    bool connected = side_connected(inquiry);
    if (inquiry->asked_at) {
        bool slow_path = connected || now - inquiry->asked_at >= SECOND;
        if (now - inquiry->tried_at < (slow_path ? SECOND : LOOK))
            return;
        connected = false;
    } else {
        inquiry->asked_at = now;
    }
    inquiry->tried_at = now;
    inquiry->taken = false;
    inquiry->liveness->events->ping(inquiry->liveness);
    if (connected && inquiry->questions++ < QUESTIONS_MAX &&
        send(inquiry->watch.fd, "?", 1, MSG_NOSIGNAL) == 1)
        return;
    hang_up(inquiry);
    int error = open_side(inquiry);
    if (error)
        inquiry->error = error;
}

/* ---- Judging ---- */

static bool convicted(const struct inquiry *inquiry, uint64_t now, struct cause *cause)
{
    const struct liveness *liveness = inquiry->liveness;
    uint64_t timeout = timeout_of(liveness);
    uint64_t last_sign = max_size(liveness->heard_at, inquiry->vouched_at);
    bool overdue = inquiry->asked_at &&
                   now >= max_size(last_sign + timeout, inquiry->asked_at + timeout / 2) + GRACE;
    unsigned long long milliseconds = timeout / MILLISECOND;

    if (inquiry->error == ECONNREFUSED && (overdue || !liveness->guessed))
        return cause_set(cause, WEFT_ERR_PEER_LOST, "the peer's process is gone");
    if (liveness->presumed && inquiry->strikes >= PRESUMED_STRIKES)
        return cause_set(cause, WEFT_ERR_AGAIN, "the peer is alive, but no packet gets through");
    if (inquiry->strikes >= STRIKES && now >= liveness->heard_at + timeout + GRACE)
        return cause_set(cause, WEFT_ERR_TIMEOUT,
                         "the peer is alive, but no packet has got through for %llu ms",
                         milliseconds);
    if (overdue && (inquiry->error == EMFILE || inquiry->error == ENFILE))
        return cause_errno(cause, inquiry->error, "cannot ask whether a silent peer is alive");
    return overdue && cause_set(cause, WEFT_ERR_TIMEOUT,
                                "the peer's host has been silent for %llu ms", milliseconds);
}

static void inquire(struct inquiry *inquiry, uint64_t now)
{
    struct liveness *liveness = inquiry->liveness;
    uint64_t rest = timeout_of(liveness) / 8;
    bool answered = inquiry->asked_at && side_acknowledged(inquiry);
    if (answered)
        vouch(inquiry);

    struct cause cause;
    if (convicted(inquiry, now, &cause)) {
        declare_lost(liveness, &cause);
    } else if (answered) {
        if (descriptors_scarce(inquiry->watch.fd))
            hang_up(inquiry);
        wake_at(liveness, now + rest);
        if (liveness->events->computing)
            liveness->events->computing(liveness);
    } else if (inquiry->taken && now < inquiry->tried_at + min_size(rest, SECOND)) {
        wake_at(liveness, inquiry->tried_at + min_size(rest, SECOND));
    } else {
        bool first = !inquiry->asked_at;
        wake_at(liveness, now + (first ? FIRST_LOOK : LOOK / 2));
        ask(inquiry, now);
    }
}

void liveness_suspect(struct liveness *liveness)
{
    if (liveness->inquiry || !liveness->timer.deadline)
        return;
    liveness->inquiry = malloc(sizeof *liveness->inquiry);
    if (!liveness->inquiry)
        return;
    *liveness->inquiry =
        (struct inquiry){.liveness = liveness, .watch = {.ready = side_ready, .fd = -1}};
    wake_at(liveness, 1);
}

static void tick(struct timer *timer)
{
    struct liveness *liveness = container_of(timer, struct liveness, timer);
    uint64_t now = clock_now(), timeout = timeout_of(liveness);
    if (liveness->inquiry) {
        inquire(liveness->inquiry, now);
    } else if (now < liveness->heard_at + timeout / 4) {
        wake_at(liveness, liveness->heard_at + timeout / 4);
    } else {
        wake_at(liveness, now + timeout / 8);
        if (liveness->pings++ < PINGS)
            liveness->events->ping(liveness);
        else
            liveness_suspect(liveness);
    }
}

void liveness_start(struct liveness *liveness, const struct liveness_events *events,
                    const struct transport_host *host, const struct net_address *witness,
                    uint64_t peer_id)
{
    liveness_stop(liveness);
    *liveness = (struct liveness){.events = events,
                                  .host = host,
                                  .timer.fire = tick,
                                  .heard_at = clock_now(),
                                  .peer_id = peer_id};
    if (witness)
        memcpy(&liveness->witness, &witness->v6, sizeof liveness->witness);
    wake_at(liveness, liveness->heard_at + timeout_of(liveness) / 4);
}
