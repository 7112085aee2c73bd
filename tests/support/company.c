/* A side and its companions form a ring, which is driven as an event loop would. */
#include "support/company.h"

#include "support/stage.h"
#include "support/traffic.h"

#include <poll.h>
#include <stdlib.h>

enum { COMPANY_MAX = 128 };

struct side *companion_open(struct side *side, const weft_worker_options *options)
{
    struct side *companion = allocate(1, sizeof *companion);
    *companion = (struct side){.rank = side->rank,
                               .count = side->count,
                               .worker = side->worker,
                               .random = random_below(side, UINT64_MAX),
                               .companion = side->companion ?: side};
    side->companion = companion;
    if (!transport_is("self"))
        companion->worker = worker_for_test(options);
    companion->peer = connect_to(companion, side);
    return companion;
}

struct side *companion_connected(struct side *side, weft_endpoint **handle)
{
    struct side *companion = companion_open(side, NULL);
    CHECK_OK(flush_endpoint(side, companion->peer));
    if (handle)
        *handle = connect_to(side, companion);
    run_until_quiet(side);
    return companion;
}

void companion_dismiss(struct side *companion)
{
    struct side *before = companion;
    while (before->companion != companion)
        before = before->companion;
    before->companion = companion->companion == before ? NULL : companion->companion;
    if (companion->worker && !transport_is("self")) {
        side_audit(companion);
        weft_worker_abort(companion->worker);
    }
    free(companion);
}

weft_endpoint *connect_to(struct side *from, struct side *to)
{
    weft_address address;
    weft_endpoint *endpoint;
    check_status("weft_worker_address", weft_worker_address(to->worker, &address), WEFT_OK);
    check_status("weft_connect", weft_connect(from->worker, &address, &endpoint), WEFT_OK);
    return endpoint;
}

unsigned turn(struct side *side)
{
    weft_worker_arm(side->worker);
    return weft_progress(side->worker);
}

/* Lists the workers that run, and returns how many they are. */
static size_t muster(struct side *side, struct side *running[COMPANY_MAX])
{
    size_t count = 0;
    struct side *member = side;
    do {
        if (count == COMPANY_MAX)
            check_failed("too many companions");
        if (member->worker && !member->computing)
            running[count++] = member;
        member = member->companion;
    } while (member && member != side);
    return count;
}

void run_until_quiet(struct side *side)
{
    struct side *running[COMPANY_MAX];
    size_t count = muster(side, running);
    for (unsigned work = 1; work;) {
        work = 0;
        for (size_t i = 0; i < count; i++)
            work += turn(running[i]);
    }
}

void step_company(struct side *side, int timeout_ms)
{
    struct side *running[COMPANY_MAX];
    struct pollfd watched[COMPANY_MAX];
    size_t count = muster(side, running);
    unsigned work = 0;
    for (size_t i = 0; i < count; i++)
        work += weft_progress(running[i]->worker);
    if (work)
        return;
    for (size_t i = 0; i < count; i++) {
        watched[i] = (struct pollfd){.fd = weft_worker_fd(running[i]->worker), .events = POLLIN};
        if (weft_worker_arm(running[i]->worker) != WEFT_OK)
            timeout_ms = 0;
    }
    poll(watched, count, timeout_ms);
}
