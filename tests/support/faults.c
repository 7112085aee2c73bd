/* Stand-ins for the functions that Weft imports, and the rewriting that puts them in place. */
#include "support/faults.h"

#include "support/check.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

/* Every function here takes at most six integers or pointers, which travel in registers. */
typedef long any_function(long, long, long, long, long, long);

enum effect { PLAIN, ALLOCATES, REALLOCATES, FREES };

/* The name, what it returns on failure, the errno value, and its effect on the heap. */
#define IMPORTS(X)                                                                                 \
    X(malloc, 0, ENOMEM, ALLOCATES)                                                                \
    X(calloc, 0, ENOMEM, ALLOCATES)                                                                \
    X(aligned_alloc, 0, ENOMEM, ALLOCATES)                                                         \
    X(strdup, 0, ENOMEM, ALLOCATES)                                                                \
    X(strndup, 0, ENOMEM, ALLOCATES)                                                               \
    X(realloc, 0, ENOMEM, REALLOCATES)                                                             \
    X(reallocarray, 0, ENOMEM, REALLOCATES)                                                        \
    X(free, 0, 0, FREES)                                                                           \
    X(mmap, -1, ENOMEM, PLAIN)                                                                     \
    X(ftruncate, -1, ENOMEM, PLAIN)                                                                \
    X(memfd_create, -1, EMFILE, PLAIN)                                                             \
    X(fcntl, -1, EMFILE, PLAIN)                                                                    \
    X(eventfd, -1, EMFILE, PLAIN)                                                                  \
    X(timerfd_create, -1, EMFILE, PLAIN)                                                           \
    X(epoll_create1, -1, EMFILE, PLAIN)                                                            \
    X(epoll_ctl, -1, ENOMEM, PLAIN)                                                                \
    X(socket, -1, EMFILE, PLAIN)                                                                   \
    X(accept4, -1, EMFILE, PLAIN)                                                                  \
    X(bind, -1, ENOMEM, PLAIN)                                                                     \
    X(listen, -1, ENOMEM, PLAIN)                                                                   \
    X(connect, -1, ENOMEM, PLAIN)                                                                  \
    X(getifaddrs, -1, ENOMEM, PLAIN)                                                               \
    X(ibv_open_device, 0, EMFILE, PLAIN)                                                           \
    X(ibv_alloc_pd, 0, ENOMEM, PLAIN)                                                              \
    X(ibv_create_comp_channel, 0, EMFILE, PLAIN)                                                   \
    X(ibv_create_cq, 0, ENOMEM, PLAIN)                                                             \
    X(ibv_create_srq, 0, ENOMEM, PLAIN)                                                            \
    X(ibv_create_qp, 0, ENOMEM, PLAIN)                                                             \
    X(ibv_create_ah, 0, ENOMEM, PLAIN)                                                             \
    X(ibv_reg_mr, 0, ENOMEM, PLAIN)                                                                \
    X(ibv_reg_mr_iova2, 0, ENOMEM, PLAIN)                                                          \
    X(rdma_create_event_channel, 0, EMFILE, PLAIN)                                                 \
    X(rdma_create_id, -1, ENOMEM, PLAIN)                                                           \
    X(rdma_create_qp, -1, ENOMEM, PLAIN)                                                           \
    X(rdma_bind_addr, -1, ENOMEM, PLAIN)                                                           \
    X(rdma_listen, -1, ENOMEM, PLAIN)                                                              \
    X(rdma_resolve_addr, -1, ENOMEM, PLAIN)                                                        \
    X(rdma_resolve_route, -1, ENOMEM, PLAIN)                                                       \
    X(rdma_connect, -1, ENOMEM, PLAIN)                                                             \
    X(rdma_accept, -1, ENOMEM, PLAIN)

#define NUMBER(name, ...) IMPORT_##name,
enum { IMPORTS(NUMBER) IMPORT_COUNT };

#define DECLARE(name, ...) static any_function stand_in_##name;
IMPORTS(DECLARE)

#define DESCRIBE(name, failure, error, effect) {#name, stand_in_##name, failure, error, effect},
static const struct import {
    const char *name;
    any_function *stand_in;
    long failure;
    int error;
    enum effect effect;
} imports[] = {IMPORTS(DESCRIBE)};

static any_function *originals[IMPORT_COUNT];
static atomic_uint countdown;
static atomic_long live_blocks;
static atomic_bool is_paused;
static struct fault seen;

/* Only calls that take a new resource from the system can run short. */
static bool can_fail(int number, int command)
{
    if (number == IMPORT_epoll_ctl)
        return command == EPOLL_CTL_ADD;
    if (number == IMPORT_fcntl)
        return command == F_DUPFD_CLOEXEC;
    return number != IMPORT_free;
}

static long intercept(int number, const long arguments[6])
{
    const struct import *import = &imports[number];
    if (countdown && !is_paused && can_fail(number, (int)arguments[1]) && --countdown == 0) {
        seen = (struct fault){import->name, import->error};
        errno = import->error;
        return import->failure;
    }
    long result = originals[number](arguments[0], arguments[1], arguments[2], arguments[3],
                                    arguments[4], arguments[5]);
    if (import->effect == FREES)
        live_blocks -= arguments[0] != 0;
    else if (import->effect == ALLOCATES || (import->effect == REALLOCATES && !arguments[0]))
        live_blocks += result != 0;
    return result;
}

#define DEFINE(name, ...)                                                                          \
    static long stand_in_##name(long a, long b, long c, long d, long e, long f)                    \
    {                                                                                              \
        return intercept(IMPORT_##name, (long[]){a, b, c, d, e, f});                               \
    }
IMPORTS(DEFINE)

static void redirect(any_function **slot, const char *name)
{
    for (size_t i = 0; i < IMPORT_COUNT; i++) {
        if (strcmp(name, imports[i].name) != 0 || *slot == imports[i].stand_in)
            continue;
        /* libweft's slots may not be bound yet. A module's are, and its libraries are hidden. */
        any_function *global = (any_function *)dlsym(RTLD_DEFAULT, name);
        originals[i] = global ? global : *slot;
        uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
        CHECK(mprotect((void *)((uintptr_t)slot & -page), page, PROT_READ | PROT_WRITE) == 0);
        *slot = imports[i].stand_in;
    }
}

static uintptr_t dynamic_entry(const ElfW(Dyn) * entry, long tag)
{
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static void redirect_table(uintptr_t base, const ElfW(Dyn) * dynamic, long table_tag, long size_tag)
{
    const ElfW(Rela) *table = (const void *)dynamic_entry(dynamic, table_tag);
    const ElfW(Sym) *symbols = (const void *)dynamic_entry(dynamic, DT_SYMTAB);
    const char *names = (const void *)dynamic_entry(dynamic, DT_STRTAB);
    size_t count = dynamic_entry(dynamic, size_tag) / sizeof *table;
    for (size_t i = 0; table && symbols && names && i < count; i++)
        redirect((any_function **)(base + table[i].r_offset),
                 names + symbols[ELF64_R_SYM(table[i].r_info)].st_name);
}

static bool is_weft(const char *path)
{
    return strstr(path, "/libweft.so") || strstr(path, "/weft/libweft-");
}

void fault_plan(unsigned nth)
{
    struct link_map *object = NULL;
    CHECK(dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, &object) == 0);
    for (; object; object = object->l_next) {
        if (is_weft(object->l_name)) {
            redirect_table(object->l_addr, object->l_ld, DT_RELA, DT_RELASZ);
            redirect_table(object->l_addr, object->l_ld, DT_JMPREL, DT_PLTRELSZ);
        }
    }
    CHECK(originals[IMPORT_free]);
    seen = (struct fault){0};
    is_paused = false;
    countdown = nth;
}

void fault_pause(bool paused)
{
    is_paused = paused;
}

struct fault fault_seen(void)
{
    return seen;
}

long fault_live_blocks(void)
{
    return live_blocks;
}
