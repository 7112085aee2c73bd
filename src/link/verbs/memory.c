#include "link/verbs/memory.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

struct verbs_slab {
    struct verbs_slab *next;
    struct ibv_mr *memory;
    struct verbs_buffer buffers[];
};

struct size_text {
    char text[32];
};

static struct size_text size_text(uint64_t bytes)
{
    struct size_text size;
    bool large = bytes >= 10 << 20 || (bytes && bytes % (1 << 20) == 0);
    uint64_t unit = large ? 1 << 20 : 1 << 10;
    snprintf(size.text, sizeof size.text, "%llu %s",
             (unsigned long long)((bytes + unit - 1) / unit), large ? "MiB" : "KiB");
    return size;
}

weft_status verbs_failure(struct cause *cause, const struct verbs_device *device, int error,
                          const char *what, ...)
{
    va_list arguments;
    va_start(arguments, what);
    cause_set_list(cause, WEFT_ERR_SYSTEM, what, arguments);
    va_end(arguments);

    /* With a limit of 0 the kernel answers EPERM. */
    struct rlimit locked;
    if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY &&
        (error == ENOMEM || (error == EPERM && !locked.rlim_cur)))
        return cause_set(cause, WEFT_ERR_LIMIT,
                         "cannot %s on %s: the locked-memory limit is %s (raise it with ulimit -l)",
                         cause->text, device->name, size_text(locked.rlim_cur).text);
    return cause_errno(cause, error, "cannot %s on %s", cause->text, device->name);
}

struct ibv_mr *verbs_register(struct verbs_device *device, void *base, size_t length,
                              unsigned access, struct cause *cause)
{
    if (length > device->limits.max_mr_size) {
        cause_set(cause, WEFT_ERR_LIMIT, "cannot register %s on %s: its largest region is %s",
                  size_text(length).text, device->name, size_text(device->limits.max_mr_size).text);
        return NULL;
    }
    /* Before Linux 5.12, a fork would leave the device with the child's copy of a page. */
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
        ibv_fork_init();
    struct ibv_mr *memory = ibv_reg_mr(device->domain, base, length, access);
    if (!memory)
        verbs_failure(cause, device, errno, "register %s", size_text(length).text);
    return memory;
}

struct ibv_mr *verbs_allocate(struct verbs_device *device, size_t length, unsigned access,
                              struct cause *cause)
{
    void *base = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) {
        cause_errno(cause, errno, "cannot map %s for %s", size_text(length).text, device->name);
        return NULL;
    }
    madvise(base, length, MADV_DONTFORK);
    struct ibv_mr *memory = verbs_register(device, base, length, access, cause);
    if (!memory)
        munmap(base, length);
    return memory;
}

void verbs_release(struct ibv_mr *memory)
{
    if (!memory)
        return;
    void *base = memory->addr;
    size_t length = memory->length;
    ibv_dereg_mr(memory);
    munmap(base, length);
}

weft_status verbs_pool_grow(struct verbs_pool *pool, unsigned count, struct cause *cause)
{
    struct verbs_slab *slab = malloc(sizeof *slab + count * sizeof *slab->buffers);
    if (!slab)
        return cause_no_memory(cause);
    slab->memory = verbs_allocate(pool->device, count * pool->buffer_size, pool->access, cause);
    if (!slab->memory) {
        free(slab);
        return cause->status;
    }
    slab->next = pool->slabs;
    pool->slabs = slab;
    pool->count += count;
    for (unsigned i = count; i--;) {
        slab->buffers[i].bytes = (uint8_t *)slab->memory->addr + i * pool->buffer_size;
        slab->buffers[i].pool = pool;
        slab->buffers[i].key = slab->memory->lkey;
        verbs_pool_give(pool, &slab->buffers[i]);
    }
    return WEFT_OK;
}

void verbs_pool_close(struct verbs_pool *pool)
{
    for (struct verbs_slab *slab; (slab = pool->slabs);) {
        pool->slabs = slab->next;
        verbs_release(slab->memory);
        free(slab);
    }
    pool->free = NULL;
    pool->count = 0;
}
