#include "link/shm/streaming_copy.h"

#include "base/timer.h"
#include "link/ring.h"

enum {
    TRIAL_PERIOD = 64,   /* copies, of which two are timed */
    MEMORY_READ = 50000, /* nanoseconds for a MiB: what streaming costs the reader, at 20 GB/s */
};

#ifdef __x86_64__
#include <emmintrin.h>

static void stream(uint8_t *to, const uint8_t *from, size_t length)
{
    size_t start = -(uintptr_t)to % RING_LINE;
    size_t end = length - (length - start) % RING_LINE;
    for (size_t line = start; line < end; line += RING_LINE) {
#pragma GCC unroll 4
        for (size_t part = 0; part < RING_LINE; part += sizeof(__m128i))
            _mm_stream_si128((void *)(to + line + part),
                             _mm_loadu_si128((const void *)(from + line + part)));
    }
    memcpy(to, from, start);
    memcpy(to + end, from + end, length - end);
    _mm_sfence(); /* the release in ring_publish() does not order these stores */
}
#else
static void stream(uint8_t *to, const uint8_t *from, size_t length)
{
    memcpy(to, from, length);
}
#endif

static void copy(enum copy_way way, uint8_t *to, const uint8_t *from, size_t length)
{
    if (way == COPY_STREAMED)
        stream(to, from, length);
    else
        memcpy(to, from, length);
}

void streaming_copy_learn(struct streaming_copy *state, enum copy_way way, size_t length,
                          uint64_t nanoseconds)
{
    state->cost[way][1] = state->cost[way][0];
    state->cost[way][0] = (uint32_t)min_size((nanoseconds << 20) / length, UINT32_MAX);

    /* An interrupt or a page fault spoils one timing, so the better of two counts. */
    size_t cached = min_size(state->cost[COPY_CACHED][0], state->cost[COPY_CACHED][1]);
    size_t streamed = min_size(state->cost[COPY_STREAMED][0], state->cost[COPY_STREAMED][1]);
    state->way = streamed && cached > streamed + MEMORY_READ ? COPY_STREAMED : COPY_CACHED;
}

static void copy_timed(struct streaming_copy *state, enum copy_way way, uint8_t *to,
                       const uint8_t *from, size_t length)
{
    uint64_t start = clock_now();
    copy(way, to, from, length);
    streaming_copy_learn(state, way, length, clock_now() - start);
}

void streaming_copy(struct streaming_copy *state, uint8_t *to, const uint8_t *from, size_t length)
{
    unsigned turn = state->copies++ % TRIAL_PERIOD;
    if (turn == TRIAL_PERIOD - 2)
        copy_timed(state, COPY_STREAMED, to, from, length);
    else if (turn == TRIAL_PERIOD - 1)
        copy_timed(state, COPY_CACHED, to, from, length);
    else
        copy(state->way, to, from, length);
}
