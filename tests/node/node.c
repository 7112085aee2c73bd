#include "node.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 8 };

void limit_descriptors(rlim_t count)
{
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = count < limit.rlim_max ? count : limit.rlim_max;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

size_t shared_bytes(void)
{
    static const char name[] = "Pss_Shmem:";
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    size_t bytes = 0;
    CHECK(file);
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, name, strlen(name)) == 0)
            bytes = strtoul(line + strlen(name), NULL, 10) * KIB;
    fclose(file);
    CHECK(bytes);
    return bytes;
}

bool is_readable(struct side *side)
{
    return poll(&(struct pollfd){.fd = weft_worker_fd(side->worker), .events = POLLIN}, 1, 0) == 1;
}

void pair_finish(const struct pair *pair, const weft_op *op)
{
    while (op->status == WEFT_PENDING) {
        weft_progress(pair->from->worker);
        weft_progress(pair->to->worker);
    }
}

void pair_stream(const struct pair *pair, size_t count, size_t length, uint64_t tag)
{
    struct transfer sends[WINDOW], receives[WINDOW];
    for (size_t burst; count; count -= burst) {
        burst = count < WINDOW ? count : WINDOW;
        for (size_t i = 0; i < burst; i++) {
            start_recv(&receives[i], pair->to, NULL, tag, length);
            start_send(&sends[i], pair->endpoint, tag, length);
        }
        for (size_t i = 0; i < burst; i++) {
            pair_finish(pair, &receives[i].op);
            pair_finish(pair, &sends[i].op);
            CHECK_OK(settle(pair->to, &receives[i]));
            CHECK_OK(settle(pair->from, &sends[i]));
        }
    }
}
