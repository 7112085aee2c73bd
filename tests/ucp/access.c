/* Put, get, atomics, fence and flush. */
#include "shapes.h"

static void flush(void)
{
    DONE(ucp_ep_flush_nbx(a->ep, &plain));
}

TEST(puts_and_gets_move_just_their_bytes_and_a_put_ends_locally)
{
    static const size_t lengths[] = {1, 8, 33, 513, 9000, 70001, LARGE};
    pair((struct setup){0});
    char *buffer = fresh(LARGE + 2);
    for (int allocated = 0; allocated < 2; allocated++) {
        struct region region = region_open(LARGE + 4, allocated);
        for (size_t i = 0; i < COUNT(lengths); i++) {
            size_t length = lengths[i];
            note("allocated %d, %zu bytes", allocated, length);
            memcpy(buffer, pattern(), length);
            DONE(ucp_put_nbx(a->ep, buffer, length, region.address + 3, region.key, &plain));
            memset(buffer, 0, length + 2);
            flush();
            HAS_PATTERN(region.bytes + 3, length);
            assert_true(region.bytes[2] == 0 && region.bytes[3 + length] == 0);
            DONE(ucp_get_nbx(a->ep, buffer + 1, length, region.address + 3, region.key, &plain));
            HAS_PATTERN(buffer + 1, length);
        }
        region_close(&region);
    }
}

TEST(a_small_put_ends_without_the_targets_progress)
{
    pair((struct setup){0});
    struct region region = region_open(8, false);
    DONE(ucp_put_nbx(a->ep, pattern() + 1, 8, region.address, region.key, &plain));
    flush();
    b->idle = true;
    DONE(ucp_put_nbx(a->ep, pattern(), 8, region.address, region.key, &plain));
    b->idle = false;
    flush();
    HAS_PATTERN(region.bytes, 8);
    region_close(&region);
}

static ucs_status_ptr_t flush_by(int way)
{
    switch (way) {
    case 0:
        return ucp_ep_flush_nbx(a->ep, &plain);
    case 1:
        return ucp_ep_flush_nb(a->ep, 0, old_sent);
    case 2:
        return ucp_worker_flush_nbx(a->worker, &plain);
    default:
        return ucp_worker_flush_nb(a->worker, 0, old_sent);
    }
}

TEST(every_flush_ends_the_accesses_that_have_no_request)
{
    enum { BLOCKS = 64, BLOCK = 20 * KIB, TOTAL = BLOCKS * BLOCK };
    pair((struct setup){0});
    for (int row = 0; row < 8; row++) {
        note("allocated %d, flush %d", row % 2, row / 2);
        struct region region = region_open(TOTAL, row % 2);
        for (size_t at = 0; at < TOTAL; at += BLOCK)
            assert_true(
                ucp_put_nbi(a->ep, pattern() + at, BLOCK, region.address + at, region.key) >= 0);
        DONE(flush_by(row / 2));
        HAS_PATTERN(region.bytes, TOTAL);

        char *buffer = fresh(TOTAL);
        for (size_t at = 0; at < TOTAL; at += BLOCK)
            assert_true(ucp_get_nbi(a->ep, buffer + at, BLOCK, region.address + at, region.key) >=
                        0);
        DONE(flush_by(row / 2));
        HAS_PATTERN(buffer, TOTAL);
        region_close(&region);
    }
}

TEST(a_flush_of_the_worker_covers_every_endpoint)
{
    a = node_open((struct setup){0});
    DONE(ucp_worker_flush_nbx(a->worker, &plain));
    struct node *owners[3];
    struct region regions[3];
    for (size_t i = 0; i < 3; i++) {
        b = owners[i] = node_open((struct setup){.beside = a});
        a->ep = ep_to(a, b->address, NULL);
        regions[i] = region_open(MIB, false);
        assert_true(ucp_put_nbi(a->ep, pattern(), MIB, regions[i].address, regions[i].key) >= 0);
    }
    owners[1]->idle = true;
    struct outcome *first = outcome_new(SENT, 0);
    void *flushes[] = {ucp_worker_flush_nbx(a->worker, &first->param),
                       ucp_worker_flush_nbx(a->worker, &plain)};
    settle();
    if (!is_open(flushes[0]) || !is_open(flushes[1]))
        HAS_PATTERN(regions[1].bytes, MIB);
    owners[1]->idle = false;
    DONE(flushes[1]);
    for (size_t i = 0; i < 3; i++)
        HAS_PATTERN(regions[i].bytes, MIB);
    DONE(flushes[0]);
    assert_int_equal(first->calls, flushes[0] != NULL);
    for (size_t i = 0; i < 3; i++)
        region_close(&regions[i]);
}

TEST(a_flush_of_an_endpoint_ends_its_earlier_eager_sends)
{
    pair((struct setup){0});
    void *sends[200];
    for (size_t i = 0; i < COUNT(sends); i++)
        sends[i] = send_tag(200, 1);
    flush();
    for (size_t i = 0; i < COUNT(sends); i++) {
        assert_false(is_open(sends[i]));
        DONE(sends[i]);
        DONE(receive_tag(fresh(200), 200, 1));
    }
}

/* The data goes to the program's memory, and the flag to memory that a peer can map. */
TEST(what_follows_a_fence_lands_after_what_came_before_it)
{
    pair((struct setup){0});
    struct region data = region_open(MIB, false), flag = region_open(8, true);
    for (uint64_t turn = 1; turn <= 8; turn++) {
        note("turn %d", (int)turn);
        size_t length = turn % 4 < 2 ? MIB : 8;
        assert_true(ucp_put_nbi(a->ep, pattern() + turn, length, data.address, data.key) >= 0);
        OK(ucp_worker_fence(a->worker));
        if (turn % 2)
            assert_true(ucp_put_nbi(a->ep, &turn, 8, flag.address, flag.key) >= 0);
        else
            OK(ucp_atomic_post(a->ep, UCP_ATOMIC_POST_OP_ADD, 1, 8, flag.address, flag.key));
        UNTIL(*(volatile uint64_t *)flag.bytes == turn);
        assert_int_equal(memcmp(data.bytes, pattern() + turn, length), 0);
        flush();
    }
    region_close(&data);
    region_close(&flag);
}

#define BEFORE 0x0123456789abcdefU
#define OPERAND 0xf0f0f0f0ff00ff00U
#define SWAPPED 0x7777777755555555U
enum { NO_POST = -1 };

static const struct atomic {
    ucp_atomic_op_t operation;
    ucp_atomic_fetch_op_t fetch;
    int post;
    uint64_t operand, after;
} atomics[] = {
    {UCP_ATOMIC_OP_ADD, UCP_ATOMIC_FETCH_OP_FADD, UCP_ATOMIC_POST_OP_ADD, OPERAND,
     BEFORE + OPERAND},
    {UCP_ATOMIC_OP_AND, UCP_ATOMIC_FETCH_OP_FAND, UCP_ATOMIC_POST_OP_AND, OPERAND, BEFORE &OPERAND},
    {UCP_ATOMIC_OP_OR, UCP_ATOMIC_FETCH_OP_FOR, UCP_ATOMIC_POST_OP_OR, OPERAND, BEFORE | OPERAND},
    {UCP_ATOMIC_OP_XOR, UCP_ATOMIC_FETCH_OP_FXOR, UCP_ATOMIC_POST_OP_XOR, OPERAND,
     BEFORE ^ OPERAND},
    {UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_FETCH_OP_SWAP, NO_POST, OPERAND, OPERAND},
    {UCP_ATOMIC_OP_CSWAP, UCP_ATOMIC_FETCH_OP_CSWAP, NO_POST, BEFORE, SWAPPED},
    {UCP_ATOMIC_OP_CSWAP, UCP_ATOMIC_FETCH_OP_CSWAP, NO_POST, OPERAND, BEFORE},
};

enum call { FETCH, OLD_FETCH, POST, OLD_POST };

/* A word whose first `size` bytes come from `low`; all of Weft's machines are little-endian. */
static uint64_t overlay(uint64_t word, uint64_t low, size_t size)
{
    memcpy(&word, &low, size);
    return word;
}

static void check_atomic(const struct region *region, const struct atomic *atomic, size_t size,
                         enum call call)
{
    uint64_t *target = (uint64_t *)region->bytes + 1, address = region->address + 8;
    uint64_t operand = atomic->operand, reply = SWAPPED;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                 .datatype = CONTIGUOUS(size),
                                 .reply_buffer = &reply};
    param.op_attr_mask |= call == FETCH ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0;
    *target = BEFORE;
    void *request = NULL;
    if (call == OLD_POST)
        OK(ucp_atomic_post(a->ep, atomic->post, operand, size, address, region->key));
    else if (call == OLD_FETCH)
        request = ucp_atomic_fetch_nb(a->ep, atomic->fetch, operand, &reply, size, address,
                                      region->key, old_sent);
    else
        request =
            ucp_atomic_op_nbx(a->ep, atomic->operation, &operand, 1, address, region->key, &param);
    if (call == POST)
        *(volatile uint64_t *)&operand = 0;
    DONE(request);
    assert_int_equal(reply, call < POST ? overlay(SWAPPED, BEFORE, size) : SWAPPED);
    flush();
    assert_int_equal(*target, overlay(BEFORE, atomic->after, size));
}

TEST(every_atomic_works_at_both_sizes_by_every_call)
{
    pair((struct setup){0});
    for (int allocated = 0; allocated < 2; allocated++) {
        struct region region = region_open(16, allocated);
        for (size_t i = 0; i < COUNT(atomics); i++)
            for (size_t size = 4; size <= 8; size += 4)
                for (enum call call = 0; call <= (atomics[i].post < 0 ? OLD_FETCH : OLD_POST);
                     call++) {
                    note("allocated %d, atomic %zu, size %zu, call %d", allocated, i, size, call);
                    check_atomic(&region, &atomics[i], size, call);
                }
        region_close(&region);
    }
}

TEST(posted_atomics_keep_their_operands_while_they_wait)
{
    enum { POSTS = 20000 };
    a = node_open((struct setup){0});
    b = node_open((struct setup){0});
    a->ep = ep_to(a, b->address, NULL);
    struct region region = region_open(8, false);
    for (uint64_t i = 1; i <= POSTS; i++)
        OK(ucp_atomic_post(a->ep, UCP_ATOMIC_POST_OP_ADD, i, 8, region.address, region.key));
    flush();
    assert_int_equal(*(uint64_t *)region.bytes, (uint64_t)POSTS * (POSTS + 1) / 2);
    region_close(&region);
}

TEST(the_blocking_and_the_old_accesses_work)
{
    a = b = node_open((struct setup){0});
    a->ep = ep_to(a, a->address, NULL);
    struct region region = region_open(MIB, true);
    char *buffer = fresh(MIB);
    OK(ucp_put(a->ep, pattern(), MIB, region.address, region.key));
    OK(ucp_ep_flush(a->ep));
    OK(ucp_get(a->ep, buffer, MIB, region.address, region.key));
    HAS_PATTERN(buffer, MIB);
    DONE(ucp_put_nb(a->ep, pattern(), MIB - 8, region.address + 8, region.key, old_sent));
    OK(ucp_worker_flush(a->worker));
    DONE(ucp_get_nb(a->ep, buffer, 100, region.address + 8, region.key, old_sent));
    HAS_PATTERN(buffer, 100);
    region_close(&region);
}

TEST(the_oldest_atomics_work)
{
    a = b = node_open((struct setup){0});
    ucp_ep_h ep = a->ep = ep_to(a, a->address, NULL);
    struct region region = region_open(16, true);
    uint64_t wide[3], at = region.address;
    uint32_t narrow[3];
    OK(ucp_atomic_add64(ep, BEFORE, at, region.key));
    OK(ucp_atomic_add32(ep, 1, at + 8, region.key));
    OK(ucp_worker_flush(a->worker));
    OK(ucp_atomic_fadd64(ep, 1, at, region.key, &wide[0]));
    OK(ucp_atomic_swap64(ep, OPERAND, at, region.key, &wide[1]));
    OK(ucp_atomic_cswap64(ep, OPERAND, SWAPPED, at, region.key, &wide[2]));
    OK(ucp_atomic_fadd32(ep, 1, at + 8, region.key, &narrow[0]));
    OK(ucp_atomic_swap32(ep, 3, at + 8, region.key, &narrow[1]));
    OK(ucp_atomic_cswap32(ep, 3, 4, at + 8, region.key, &narrow[2]));
    assert_memory_equal(wide, ((uint64_t[]){BEFORE, BEFORE + 1, OPERAND}), sizeof wide);
    assert_memory_equal(narrow, ((uint32_t[]){1, 2, 3}), sizeof narrow);
    assert_memory_equal(region.bytes, ((uint64_t[]){SWAPPED, 4}), 16);
    region_close(&region);
}
