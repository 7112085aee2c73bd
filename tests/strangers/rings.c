/* A shm peer that scribbles on the rings, or passes memory that cannot be trusted. */
#include "talk.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

TEST(a_length_that_leaves_the_ring_fails_that_peer, .manual = true, .sides = 1)
{
    const struct log_lines *lines = capture_log();
    const uint32_t lengths[] = {RING_SIZE, INT32_MAX, RING_JUMP - 1};
    struct talk talk;
    talk_open(&talk, side);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        talk_begin(&talk);
        ring_commit(&talk.raw.writer, lengths[i]);
        talk_end(&talk);
        CHECK_STATUS(weft_endpoint_close(talk.endpoint, NULL), WEFT_ERR_PROTOCOL);
        CHECK_CONTAINS(lines->last, "the shared ring is damaged");
        CHECK_EQUAL(lines->count, i + 1);
    }
    talk_close(&talk);
}

/* Noise in both rings and in the words beside them, often with the stamp that makes it a frame. */
static void scribble(struct side *side, struct raw *raw)
{
    uint64_t seed = random_below(side, UINT32_MAX);
    if (seed % 4 == 0)
        fill(raw->area->sides, sizeof raw->area->sides, seed);
    if (seed % 4 == 1)
        raw->area->sides[0].reported = random_below(side, 4 * RING_SIZE) - 2 * RING_SIZE;
    fill(raw->area->tiny[1], SHM_TINY, seed);
    fill(raw->area->large[1], 4 * KIB, seed);
    if (seed % 3)
        return;
    uint8_t *frame = raw->writer.bytes + raw->writer.position % RING_SIZE;
    fill(frame, RING_LINE, seed);
    frame[RING_HEAD] = (uint8_t)random_below(side, FRAME_TYPE_COUNT);
    if (seed % 5)
        ring_commit(&raw->writer, 1 + random_below(side, 60));
    else if (seed % 2)
        ring_wrap(&raw->writer);
    else
        ring_move(&raw->writer, RING_SIZE);
}

TEST(scribbling_harms_only_that_connection, .manual = true, .sides = 1)
{
    capture_log();
    static uint8_t payload[100 * KIB];
    struct talk talk;
    talk_open(&talk, side);
    for (unsigned round = 0; round < 300; round++) {
        weft_op sends[12] = {0};
        talk_begin(&talk);
        talk_until(&talk, 2);
        for (size_t i = 0; i < COUNT_OF(sends); i++) {
            scribble(side, &talk.raw);
            weft_am_send(talk.endpoint, 0, NULL, 0, payload, random_below(side, sizeof payload),
                         &sends[i]);
            weft_progress(side->worker);
        }
        raw_close(&talk.raw);
        CHECK(await_failure(side, talk.endpoint) < 0);
        weft_progress(side->worker);
        for (size_t i = 0; i < COUNT_OF(sends); i++)
            CHECK(sends[i].status != WEFT_PENDING);
        weft_endpoint_close(talk.endpoint, NULL);
    }
    talk_close(&talk);
}

static void check_turned_away(struct side *side, uint8_t version, size_t size, int seals,
                              const struct log_lines *lines, const char *complaint)
{
    struct net_address door = door_of(side_address(0), LOCATOR_SHM);
    int fd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    CHECK(fd >= 0 && ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, seals) == 0);
    int socket_fd = knock(&door, SOCK_STREAM);
    pass_descriptor(socket_fd, version, fd);
    close(fd);
    await_hang_up(side, socket_fd);
    CHECK_CONTAINS(lines->last, complaint);
}

/* Memory that can shrink would let the peer raise SIGBUS here. */
TEST(memory_that_is_unsealed_short_or_foreign_is_refused, .manual = true, .sides = 1)
{
    const struct log_lines *lines = capture_log();
    size_t size = (size_t)sysconf(_SC_PAGESIZE) + sizeof(struct shm_area);
    struct talk talk;
    talk_open(&talk, side);
    check_turned_away(side, SHM_LAYOUT_VERSION, size, 0, lines, "not sealed");
    check_turned_away(side, 200, size, F_SEAL_SHRINK, lines, "layout version 200");
    check_turned_away(side, SHM_LAYOUT_VERSION, size / 2, F_SEAL_SHRINK, lines, "wrong size");
    check_turned_away(side, SHM_LAYOUT_VERSION, size, F_SEAL_SHRINK | F_SEAL_WRITE, lines,
                      "cannot map");
    talk_close(&talk);
}

/* Stands in for libc's, so that a client can be held up between connecting and passing its rings.
 */
static int stall_ms;

__attribute__((visibility("default"))) ssize_t sendmsg(int fd, const struct msghdr *message,
                                                       int flags)
{
    if (stall_ms)
        sleep_for(stall_ms);
    stall_ms = 0;
    return syscall(SYS_sendmsg, fd, message, flags);
}

TEST(a_client_that_was_too_slow_with_its_rings_tries_again, .manual = true)
{
    side_open(side, &(weft_worker_options){.peer_timeout_ms = side->rank ? 0 : 100});
    meet(side);
    if (side->rank == 1) {
        stall_ms = 700;
        CHECK_OK(send_message(side, side_connect(side, 0), 1, 100));
        CHECK_EQUAL(stall_ms, 0);
    } else {
        CHECK_OK(recv_message(side, NULL, 1, 100));
    }
}
