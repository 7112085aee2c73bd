#include "neighbors.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

struct copies copies;

static void count_copy(void)
{
    if (++copies.count == copies.trap_at)
        copies.trap(copies.side);
}

__attribute__((visibility("default"))) ssize_t
process_vm_readv(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
                 const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
    count_copy();
    return syscall(SYS_process_vm_readv, pid, lvec, liovcnt, rvec, riovcnt, flags);
}

__attribute__((visibility("default"))) ssize_t
process_vm_writev(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
                  const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
    count_copy();
    return syscall(SYS_process_vm_writev, pid, lvec, liovcnt, rvec, riovcnt, flags);
}

static void agree(struct side *side, uint64_t (*wait)(struct side *side, int rank))
{
    tell(side, !side->rank, 0);
    wait(side, !side->rank);
}

void pair_open(struct side *side, const weft_worker_options *options)
{
    side_open(side, options);
    agree(side, hear_idle);
    side->peer = side_connect(side, !side->rank);
    exchange(side, side->peer);
    agree(side, hear);
    agree(side, hear_idle);
}

void pair_close(struct side *side)
{
    agree(side, hear);
    side_close(side);
    agree(side, hear_idle);
}

const char *single_copy_of(weft_endpoint *endpoint)
{
    weft_endpoint_info info;
    weft_endpoint_query(endpoint, &info);
    return info.single_copy;
}

size_t errand_length(enum errand errand)
{
    return errand <= SHORT_GET ? 100 : ERRAND_MAX;
}

void errand_start(struct transfer *transfer, struct side *side, enum errand errand, weft_key key)
{
    if (errand == RECEIVE)
        start_recv(transfer, side, side->peer, ERRAND_SEED, errand_length(errand));
    else
        (errand == SHORT_PUT || errand == LONG_PUT ? start_put : start_get)(
            transfer, side->peer, key, 0, errand_length(errand), ERRAND_SEED);
}

weft_status errand_settle(struct side *side, struct transfer *transfer)
{
    finish(side, &transfer->op);
    CHECK(!has_run_of(transfer->buffer, transfer->length, SECRET));
    return settle(side, transfer);
}
