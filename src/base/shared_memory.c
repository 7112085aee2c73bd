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

static char *map_part(int fd, size_t offset, size_t length, void *address, struct cause *cause)
{
    char *start = mmap(address, length, PROT_READ | PROT_WRITE,
                       MAP_SHARED | (address ? MAP_FIXED : 0), fd, (off_t)offset);
    if (start != MAP_FAILED)
        return start;
    if (address)
        cause_errno(cause, errno, "cannot map %zu bytes of shared memory at %p", length, address);
    else
        cause_errno(cause, errno, "cannot map %zu bytes of shared memory", length);
    return NULL;
}

static void *map_file(int fd, size_t length, struct cause *cause)
{
    char *start = map_part(fd, 0, page_size() + length, NULL, cause);
    return start ? start + page_size() : NULL;
}

/* Returns the descriptor, or -1. */
static int create_file(size_t length, struct cause *cause)
{
    if (length > PTRDIFF_MAX - page_size()) {
        cause_errno(cause, ENOMEM, "cannot make %zu bytes of shared memory", length);
        return -1;
    }
    int fd = memfd_create("weft", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && ftruncate(fd, (off_t)(page_size() + length)) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return fd;
    cause_errno(cause, errno, "cannot make %zu bytes of shared memory", length);
    if (fd >= 0)
        close(fd);
    return -1;
}

void *shared_memory_create(size_t length, int *fd, struct cause *cause)
{
    *fd = create_file(length, cause);
    void *memory = *fd >= 0 ? map_file(*fd, length, cause) : NULL;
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

/* ---- Mappings with several holders ---- */

static atomic_size_t *holders_of(void *memory)
{
    return (atomic_size_t *)((char *)memory - 2 * page_size());
}

/* mremap() could make a second mapping of the same pages, but not under qemu-user. */
void *shared_memory_count_holders(void *memory, size_t length, struct cause *cause)
{
    size_t page = page_size(), whole = page + length;
    char *start = mmap(NULL, page + whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start, page, PROT_READ | PROT_WRITE) != 0 ||
        mremap((char *)memory - page, whole, whole, MREMAP_MAYMOVE | MREMAP_FIXED, start + page) ==
            MAP_FAILED) {
        cause_errno(cause, errno, "cannot map %zu bytes of shared memory", length);
        if (start != MAP_FAILED)
            munmap(start, page + whole);
        return NULL;
    }
    shared_memory_hold(start + 2 * page);
    return start + 2 * page;
}

void shared_memory_hold(void *memory)
{
    atomic_fetch_add(holders_of(memory), 1);
}

void shared_memory_let_go(void *memory, size_t length)
{
    if (atomic_fetch_sub(holders_of(memory), 1) == 1)
        munmap(holders_of(memory), 2 * page_size() + length);
}

/* ---- Blocks ---- */

static void block_release(struct shared_block *block)
{
    if (block->base && block->length)
        munmap(block->base, block->length);
    if (block->hidden_page)
        munmap(block->hidden_page, page_size());
    close(block->fd);
    block->fd = -1;
}

bool shared_block_open(struct shared_block *block, void *address, size_t length,
                       struct cause *cause)
{
    *block = (struct shared_block){.length = length, .fd = create_file(length, cause)};
    if (block->fd < 0)
        return false;
    /* The memory goes first, or the kernel might put the hidden page in its range. */
    if (!length || (block->base = map_part(block->fd, page_size(), length, address, cause)))
        block->hidden_page = map_part(block->fd, 0, page_size(), NULL, cause);
    if (!block->hidden_page) {
        block_release(block);
        return false;
    }
    if (!length)
        block->base = address ? address : block->hidden_page + page_size();
    return true;
}

static void block_withdraw(struct shared_block *block)
{
    block->withdrawn = true;
    atomic_store(shared_memory_flag(block->hidden_page + page_size()), 1);
}

void shared_block_close(struct shared_block *block)
{
    if (block->fd < 0)
        return;
    block_withdraw(block);
    block_release(block);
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

weft_status shared_block_replace(struct shared_block *block, struct cause *cause)
{
    /* The flag goes first, and system calls come between it and the copy. So an access that ends
     * without seeing the flag is in the copy, although its maker pays for no fence. */
    block_withdraw(block);
    size_t length = block->length;
    struct shared_block copy;
    if (!shared_block_open(&copy, NULL, length, cause))
        return cause->status;

    copy_used_pages(copy.base, block->base, length, block->fd);
    if (mremap(copy.base, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, block->base) ==
        MAP_FAILED) {
        cause_errno(cause, errno, "cannot replace %zu bytes of shared memory", length);
        block_release(&copy);
        return cause->status;
    }
    copy.base = block->base;
    block->base = NULL;
    block_release(block);
    *block = copy;
    return WEFT_OK;
}
