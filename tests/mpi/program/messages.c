/* Point-to-point steps. */
#include "program.h"

#include <stdlib.h>

/* Injected, eager and rendezvous, with both sides of the inject limit. */
static const int lengths[] = {0, 1, 8, 511, 512, 513, 4000, 20000, 70000, 300001, 1 << 21};
enum { LENGTHS = sizeof lengths / sizeof *lengths, LONGEST = 1 << 21 };

static int length_of(const MPI_Status *status)
{
    int length;
    MPI_Get_count(status, MPI_BYTE, &length);
    return length;
}

static void exchange(int to, int from)
{
    char *out = allocate(LONGEST), *in = allocate(LONGEST);
    for (int i = 0; i < LENGTHS; i++) {
        MPI_Status status;
        fill(out, (size_t)lengths[i], rank + i);
        MPI_Sendrecv(out, lengths[i], MPI_BYTE, to, i, in, LONGEST, MPI_BYTE, from, i, WORLD,
                     &status);
        CHECK(length_of(&status) == lengths[i] && status.MPI_SOURCE == from);
        CHECK(holds(in, (size_t)lengths[i], from + i));
    }
    free(out);
    free(in);
}

static void every_size_goes_round_the_ring(void)
{
    exchange((rank + 1) % size, (rank + size - 1) % size);
}

static void a_rank_sends_to_itself(void)
{
    exchange(rank, rank);
}

static void wildcards_keep_each_senders_order(void)
{
    enum { EACH = 50 };
    if (rank != 0) {
        for (int i = 0; i < EACH; i++)
            MPI_Send((int[]){rank, i}, 2, MPI_INT, 0, 1000 + i % 3, WORLD);
        return;
    }
    int *next = allocate((size_t)size * sizeof *next);
    for (int i = 0; i < EACH * (size - 1); i++) {
        int body[2];
        MPI_Status status;
        MPI_Recv(body, 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_SOURCE == body[0] && status.MPI_TAG == 1000 + body[1] % 3);
        CHECK(body[1] == next[body[0]]++);
    }
    free(next);
}

static void a_named_source_passes_other_senders(void)
{
    if (rank != 0)
        MPI_Send(&rank, 1, MPI_INT, 0, 5, WORLD);
    for (int from = size - 1; rank == 0 && from > 0; from--) {
        int body;
        MPI_Recv(&body, 1, MPI_INT, from, 5, WORLD, MPI_STATUS_IGNORE);
        CHECK(body == from);
    }
}

static void small_messages_do_not_overtake_large_ones(void)
{
    MPI_Request requests[LENGTHS];
    char *buffers[LENGTHS];
    for (int i = 0; i < LENGTHS; i++) {
        int length = lengths[LENGTHS - 1 - i];
        buffers[i] = allocate((size_t)length);
        if (leader) {
            fill(buffers[i], (size_t)length, i);
            MPI_Isend(buffers[i], length, MPI_BYTE, partner, 7, WORLD, &requests[i]);
        } else {
            MPI_Irecv(buffers[i], length, MPI_BYTE, partner, MPI_ANY_TAG, WORLD, &requests[i]);
        }
    }
    for (int i = 0; i < LENGTHS; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK(holds(buffers[i], (size_t)lengths[LENGTHS - 1 - i], i));
        free(buffers[i]);
    }
}

/* More than Weft sends eagerly under the receive budget that tests/mpi/run sets. */
static void the_last_message_may_be_received_first(void)
{
    enum { COUNT = 6000, LENGTH = 400 };
    char *bodies = allocate((size_t)COUNT * LENGTH);
    MPI_Request *requests = allocate(COUNT * sizeof(MPI_Request));
    for (int i = 0; leader && i < COUNT; i++) {
        char *body = bodies + (size_t)i * LENGTH;
        fill(body, LENGTH, i);
        MPI_Isend(body, LENGTH, MPI_BYTE, partner, i == COUNT - 1, WORLD, &requests[i]);
    }
    if (leader)
        MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; !leader && i < COUNT; i++) {
        MPI_Recv(bodies, LENGTH, MPI_BYTE, partner, i == 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(bodies, LENGTH, i == 0 ? COUNT - 1 : i - 1));
    }
    free(requests);
    free(bodies);
}

static void probes_describe_and_leave_a_message(void)
{
    char *buffer = allocate(LONGEST);
    for (int i = 0; i < LENGTHS; i++) {
        if (leader) {
            fill(buffer, (size_t)lengths[i], i);
            MPI_Send(buffer, lengths[i], MPI_BYTE, partner, i, WORLD);
            continue;
        }
        int found;
        MPI_Status status;
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_SOURCE == partner && status.MPI_TAG == i);
        CHECK(length_of(&status) == lengths[i]);
        MPI_Iprobe(partner, 999, WORLD, &found, &status);
        CHECK(!found);
        MPI_Iprobe(partner, i, WORLD, &found, &status);
        CHECK(found);
        MPI_Recv(buffer, lengths[i], MPI_BYTE, partner, i, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(buffer, (size_t)lengths[i], i));
    }
    free(buffer);
}

static void a_matched_probe_takes_its_message_out(void)
{
    char *buffer = allocate(LONGEST);
    for (int i = 0; i < LENGTHS; i++) {
        int follower = i;
        if (leader) {
            MPI_Request request;
            fill(buffer, (size_t)lengths[i], i);
            MPI_Isend(buffer, lengths[i], MPI_BYTE, partner, 3, WORLD, &request);
            MPI_Send(&follower, 1, MPI_INT, partner, 3, WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            continue;
        }
        MPI_Message message;
        MPI_Status status;
        MPI_Mprobe(MPI_ANY_SOURCE, 3, WORLD, &message, &status);
        CHECK(status.MPI_SOURCE == partner && length_of(&status) == lengths[i]);
        follower = -1;
        MPI_Recv(&follower, 1, MPI_INT, partner, 3, WORLD, MPI_STATUS_IGNORE);
        MPI_Mrecv(buffer, lengths[i], MPI_BYTE, &message, &status);
        CHECK(follower == i && holds(buffer, (size_t)lengths[i], i));
    }
    free(buffer);
}

static void a_synchronous_send_waits_for_its_receive(void)
{
    char *buffer = allocate(LONGEST);
    for (int i = 0; i < LENGTHS; i++) {
        if (leader) {
            int done;
            MPI_Request request;
            fill(buffer, (size_t)lengths[i], i);
            MPI_Issend(buffer, lengths[i], MPI_BYTE, partner, 1, WORLD, &request);
            MPI_Recv(NULL, 0, MPI_BYTE, partner, 2, WORLD, MPI_STATUS_IGNORE);
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
            MPI_Send(NULL, 0, MPI_BYTE, partner, 2, WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Probe(partner, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
            MPI_Send(NULL, 0, MPI_BYTE, partner, 2, WORLD);
            MPI_Recv(NULL, 0, MPI_BYTE, partner, 2, WORLD, MPI_STATUS_IGNORE);
            MPI_Recv(buffer, lengths[i], MPI_BYTE, partner, 1, WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(buffer, (size_t)lengths[i], i));
        }
    }
    free(buffer);
}

static void a_short_buffer_is_reported_and_not_overrun(void)
{
    MPI_Comm lenient;
    MPI_Comm_dup(WORLD, &lenient);
    MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
    for (int i = 2; i < LENGTHS; i++) {
        int room = lengths[i] / 2, class;
        char *buffer = allocate((size_t)lengths[i]);
        if (leader) {
            fill(buffer, (size_t)lengths[i], i);
            CHECK(MPI_Send(buffer, lengths[i], MPI_BYTE, partner, i, lenient) == MPI_SUCCESS);
        } else {
            MPI_Status status;
            fill(buffer + room, (size_t)room, -1);
            MPI_Error_class(MPI_Recv(buffer, room, MPI_BYTE, partner, i, lenient, &status), &class);
            CHECK(class == MPI_ERR_TRUNCATE && status.MPI_SOURCE == partner);
            CHECK(holds(buffer + room, (size_t)room, -1));
        }
        free(buffer);
    }
    MPI_Comm_free(&lenient);
}

static void a_canceled_receive_takes_nothing(void)
{
    int body = -1, canceled;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&body, 1, MPI_INT, partner, 4, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &canceled);
    CHECK(canceled && body == -1);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, partner, 4, &body, 1, MPI_INT, partner, 4, WORLD, &status);
    CHECK(body == partner);
}

static void a_strided_type_arrives_in_place(void)
{
    enum { COUNT = 30000 };
    MPI_Datatype every_other;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    int *out = allocate(sizeof(int) * 2 * COUNT), *in = allocate(sizeof(int) * 2 * COUNT);
    for (int i = 0; i < 2 * COUNT; i++)
        out[i] = rank + i + 1;
    MPI_Sendrecv(out, 1, every_other, partner, 0, in, 1, every_other, partner, 0, WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < 2 * COUNT; i++)
        CHECK(in[i] == (i % 2 ? 0 : partner + i + 1));
    free(out);
    free(in);
    MPI_Type_free(&every_other);
}

const struct step message_steps[] = {
    STEP(every_size_goes_round_the_ring),
    STEP(a_rank_sends_to_itself),
    STEP(wildcards_keep_each_senders_order),
    STEP(a_named_source_passes_other_senders),
    STEP(small_messages_do_not_overtake_large_ones),
    STEP(the_last_message_may_be_received_first),
    STEP(probes_describe_and_leave_a_message),
    STEP(a_matched_probe_takes_its_message_out),
    STEP(a_synchronous_send_waits_for_its_receive),
    STEP(a_short_buffer_is_reported_and_not_overrun),
    STEP(a_canceled_receive_takes_nothing),
    STEP(a_strided_type_arrives_in_place),
    {NULL, NULL},
};
