#include "link/shm/passing.h"

#include "base/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- On the socket ---- */

union one_descriptor {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

int passing_send(const struct shm_link *link, int fd)
{
    uint8_t byte = SHM_LAYOUT_VERSION;
    union one_descriptor control = {.space = {0}};
    control.header.cmsg_len = CMSG_LEN(sizeof fd);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    return sendmsg(link->socket.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == 1 ? 0 : errno;
}

ssize_t passing_read(struct shm_link *link, struct shm_bytes *read)
{
    union one_descriptor control;
    struct msghdr message = {.msg_iov = &(struct iovec){read->bytes, sizeof read->bytes},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t length = recvmsg(link->socket.fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = length > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof(int))) {
        if (link->passed_fd >= 0)
            close(link->passed_fd);
        memcpy(&link->passed_fd, CMSG_DATA(header), sizeof(int));
    }
    read->truncated = length > 0 && message.msg_flags & MSG_CTRUNC;
    return length;
}

/* ---- By reference ---- */

struct shm_reference passing_refer(int fd)
{
    struct stat file = {0};
    fstat(fd, &file);
    return (struct shm_reference){.inode = file.st_ino, .fd = (uint64_t)fd};
}

void passing_write_note(uint8_t note[PASSING_NOTE], int fd)
{
    struct shm_reference reference = passing_refer(fd);
    write_u64(write_u64(write_u8(note, SHM_LAYOUT_VERSION), reference.inode), reference.fd);
}

struct shm_reference passing_read_note(const uint8_t note[PASSING_NOTE])
{
    struct reader reader = reader_of(note + 1, PASSING_NOTE - 1);
    uint64_t inode = read_u64(&reader);
    return (struct shm_reference){.inode = inode, .fd = read_u64(&reader)};
}

/* The peer may have closed it, or gone, and either number may mean something else by now. */
static bool is_meant(const struct stat *file, struct shm_reference reference)
{
    return S_ISREG(file->st_mode) && !file->st_nlink && file->st_ino == reference.inode;
}

int passing_fetch(const struct shm_link *link, struct shm_reference reference)
{
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%" PRIu64, (int)link->process, reference.fd);
    if (!link->same_user || stat(path, &file) != 0 || !is_meant(&file, reference))
        return -1;
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || (fstat(fd, &file) == 0 && is_meant(&file, reference)))
        return fd;
    close(fd);
    return -1;
}

void *passing_map(int fd, size_t length, struct cause *cause)
{
    void *memory = shared_memory_map(fd, length, cause);
    close(fd);
    if (memory)
        shared_memory_keep_from_children(memory, length);
    return memory;
}
