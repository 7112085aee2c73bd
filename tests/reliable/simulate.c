/* weft-simulate FIRST [COUNT]: runs the reliability engine through the worlds of these seeds. */
#include "world.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static bool read_count(const char *text, uint64_t *number)
{
    char *end;
    *number = strtoull(text, &end, 10);
    return end != text && !*end && !strchr(text, '-');
}

int main(int argc, char **argv)
{
    uint64_t first = 0, count = 1, sent = 0, lost = 0, failures = 0;
    if (argc < 2 || argc > 3 || !read_count(argv[1], &first) ||
        (argc == 3 && !read_count(argv[2], &count))) {
        fprintf(stderr, "usage: %s FIRST-SEED [COUNT]\n", argv[0]);
        return 2;
    }
    for (uint64_t seed = first; seed - first < count; seed++) {
        struct world world;
        world_invent(&world, seed);
        if (!world_run(&world)) {
            printf("%s; replay with: %s %" PRIu64 "\n", world.failure, argv[0], seed);
            failures++;
        }
        sent += world.network.sent;
        lost += world.network.lost;
    }
    printf("%" PRIu64 " seeds, %" PRIu64 " failed; %" PRIu64 " packets, %" PRIu64 " lost\n", count,
           failures, sent, lost);
    return failures != 0;
}
