#include "base/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void *map_file(int fd, size_t length, struct cause *cause)
{
    char *start = mmap(NULL, page_size() + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED) {
        cause_errno(cause, errno, "cannot map %zu bytes of shared memory", length);
        return NULL;
    }
    return start + page_size();
}

void *shared_memory_create(size_t length, int *fd, struct cause *cause)
{
    if (length > PTRDIFF_MAX - page_size()) {
        cause_errno(cause, ENOMEM, "cannot make %zu bytes of shared memory", length);
        return NULL;
    }
    void *memory = NULL;
    *fd = memfd_create("weft", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0 || ftruncate(*fd, (off_t)(page_size() + length)) != 0 ||
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        cause_errno(cause, errno, "cannot make %zu bytes of shared memory", length);
    else
        memory = map_file(*fd, length, cause);
    if (!memory && *fd >= 0) {
        close(*fd);
        *fd = -1;
    }
    return memory;
}

void *shared_memory_map(int fd, size_t length, struct cause *cause)
{
    /* A file that can shrink, or whose huge pages can run out, would raise SIGBUS. */
    struct stat file;
    struct statfs system;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0 ||
        fstatfs(fd, &system) != 0 || system.f_type != TMPFS_MAGIC ||
        (size_t)file.st_size < page_size() || (size_t)file.st_size - page_size() != length) {
        cause_set(cause, WEFT_ERR_PROTOCOL,
                  "its shared memory is not sealed or has the wrong size");
        return NULL;
    }
    return map_file(fd, length, cause);
}

void shared_memory_keep_from_children(void *memory, size_t length)
{
    madvise((char *)memory - page_size(), page_size() + length, MADV_DONTFORK);
}

void shared_memory_unmap(void *memory, size_t length)
{
    munmap((char *)memory - page_size(), page_size() + length);
}

/* Reading a hole would make a page of it. The file's offset is shared, but nobody relies on it. */
static void copy_used_pages(char *to, const char *from, size_t length, int fd)
{
    off_t first = (off_t)page_size(), end = first + (off_t)length;
    for (off_t at = first; at < end;) {
        off_t data = lseek(fd, at, SEEK_DATA);
        if (data < 0 && errno == ENXIO)
            return;
        data = data < 0 ? at : data;
        at = lseek(fd, data, SEEK_HOLE);
        at = at <= data || at > end ? end : at;
        memcpy(to + (data - first), from + (data - first), (size_t)(at - data));
    }
}

weft_status shared_memory_replace(void *memory, size_t length, int *fd, struct cause *cause)
{
    /* The flag goes first, and system calls come between it and the copy. So an access that ends
     * without seeing the flag is in the copy, although its maker pays for no fence. */
    shared_memory_withdraw(memory);
    int new_fd;
    char *copy = shared_memory_create(length, &new_fd, cause);
    if (!copy)
        return cause->status;

    copy_used_pages(copy, memory, length, *fd);
    size_t whole = page_size() + length;
    if (mremap(copy - page_size(), whole, whole, MREMAP_MAYMOVE | MREMAP_FIXED,
               (char *)memory - page_size()) == MAP_FAILED) {
        cause_errno(cause, errno, "cannot replace %zu bytes of shared memory", length);
        shared_memory_unmap(copy, length);
        close(new_fd);
        return cause->status;
    }
    close(*fd);
    *fd = new_fd;
    return WEFT_OK;
}
