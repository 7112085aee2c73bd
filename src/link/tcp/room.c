/* The kernel's send buffer. What does not fit in it has to wait for the sender's next call. */
#include "base/bytes.h"
#include "link/tcp/tcp.h"

#include <linux/sock_diag.h>
#include <unistd.h>

enum {
    WISH = 2 << 20,  /* the kernel doubles it, which gives its own default limit */
    OVERHEAD = 1024, /* what it may charge for a write beyond its bytes */
    BUF_LOCK = 72,   /* SO_BUF_LOCK, from Linux 5.14 */
};

static int get_option(int fd, int name)
{
    int value = -1;
    getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

/* Asking for a size stops the buffer's own growth. Where that cannot be undone, a size below the
 * wish would slow a long path, and is not worth having. */
static int find_widest(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return 0;
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){WISH}, sizeof(int));
    int granted = get_option(fd, SO_SNDBUF);
    bool usable = granted >= 2 * WISH || get_option(fd, BUF_LOCK) >= 0;
    close(fd);
    return usable ? granted : -1;
}

bool tcp_widen(struct tcp_link *link)
{
    struct tcp_transport *tcp = tcp_of(link->link.transport);
    if (link->widened)
        return false;
    if (!tcp->widest)
        tcp->widest = find_widest();
    link->widened = true;
    if (get_option(link->socket.fd, SO_SNDBUF) >= tcp->widest)
        return false;
    tcp_set_option(link, SOL_SOCKET, SO_SNDBUF, WISH);
    tcp_set_option(link, SOL_SOCKET, BUF_LOCK, 0);
    return true;
}

/* A kernel that does not say is taken to have room. */
static uint32_t free_room(const struct tcp_link *link)
{
    uint32_t memory[SK_MEMINFO_VARS] = {[SK_MEMINFO_SNDBUF] = UINT32_MAX};
    getsockopt(link->socket.fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory});
    uint32_t size = memory[SK_MEMINFO_SNDBUF], used = memory[SK_MEMINFO_WMEM_QUEUED];
    return size > used ? size - used : 0;
}

bool tcp_takes_whole(struct tcp_link *link, size_t length)
{
    while (link->sure_room < length + OVERHEAD) {
        link->sure_room = free_room(link);
        if (link->sure_room < length + OVERHEAD && !tcp_widen(link))
            return false;
    }
    return true;
}

/* A long write may be cut into many packets, each with its overhead. */
void tcp_spend_room(struct tcp_link *link, size_t length)
{
    link->sure_room -= min_size(link->sure_room, 2 * length + OVERHEAD);
}
