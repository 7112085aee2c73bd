#include "link/shm/neighbor.h"

#include "base/sandbox.h"
#include "base/shared_memory.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

void shm_area_trim(struct shm_link *link)
{
    munmap(link->area->annexes, sizeof link->area->annexes);
}

void shm_area_unmap(struct shm_link *link)
{
    if (link->area)
        shared_memory_unmap(link->area, offsetof(struct shm_area, annexes));
    if (link->whole_area)
        munmap(link->whole_area, sizeof *link->whole_area);
}

static unsigned our_side(const struct shm_link *link)
{
    return link->ours == &link->area->sides[1];
}

const char *shm_neighbor(struct link *base, struct link_neighbor *neighbor)
{
    struct shm_link *link = shm_link_of(base);
    *neighbor = (struct link_neighbor){link->process, link->area->boards[our_side(link)],
                                       link->area->boards[!our_side(link)]};
    return !link->same_user ? "no: the peer runs as another user"
           : !link->process ? "no: the peer is in another PID namespace"
                            : NULL;
}

uint64_t shm_pulse(struct link *base)
{
    const struct shm_link *link = shm_link_of(base);
    return atomic_load_explicit(&link->theirs->taken, memory_order_relaxed) +
           link->ring.reader.position;
}

/* With an old size of 0, mremap() maps the same file again, and needs no descriptor. */
void *shm_annex(struct link *base, bool ours)
{
    struct shm_link *link = shm_link_of(base);
    if (!link->whole_area) {
        void *whole = mremap(link->area, 0, sizeof *link->area, MREMAP_MAYMOVE);
        if (whole == MAP_FAILED)
            return NULL;
        link->whole_area = whole;
    }
    return link->whole_area->annexes[ours ? our_side(link) : !our_side(link)];
}

/* Below level 3, Yama lets in a process that may trace any other. */
static bool yama_refuses(void)
{
    FILE *file = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
    int level = file ? fgetc(file) : '0';
    if (file)
        fclose(file);
    return level == '3' || (level != '0' && geteuid() != 0);
}

const char *shm_single_copy(const struct transport *transport)
{
    char from = 0, to;
    if (!transport->host->settings->single_copy)
        return "no: WEFT_SINGLE_COPY is off";
    if (sandbox_kills_copies(&(struct sandbox){0}) ||
        process_vm_readv(getpid(), &(struct iovec){&to, 1}, 1, &(struct iovec){&from, 1}, 1, 0) < 0)
        return "no: the kernel refuses process_vm_readv (seccomp)";
    if (yama_refuses())
        return "no: Yama refuses (sysctl kernel.yama.ptrace_scope=0 allows it)";
    if (prctl(PR_GET_DUMPABLE) != 1 && geteuid() != 0)
        return "no: this process is not dumpable";
    return "yes, between processes of one user and PID namespace";
}
