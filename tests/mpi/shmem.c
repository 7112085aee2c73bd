/* An OpenSHMEM program that checks what it gets, on the symmetric heap and on static data. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 40000, ROUNDS = 10 };

#define CHECK(condition) check((condition), #condition, __LINE__)

static int me, pes, next, previous;

static void check(int condition, const char *text, int line)
{
    if (condition)
        return;
    fprintf(stderr, "PE %d: line %d: FAILED: %s\n", me, line, text);
    shmem_global_exit(1);
    abort();
}

static void puts_and_gets_go_round_the_ring(long *shared)
{
    static long own[COUNT];
    for (size_t count = 1; count <= COUNT; count *= 200) {
        for (size_t i = 0; i < count; i++)
            own[i] = (long)(i + count) * pes + me;
        shmem_long_put(shared, own, count, next);
        shmem_barrier_all();
        for (size_t i = 0; i < count; i++)
            CHECK(shared[i] == (long)(i + count) * pes + previous);
        shmem_long_get_nbi(own, shared, count, previous);
        shmem_quiet();
        for (size_t i = 0; i < count; i++)
            CHECK(own[i] == (long)(i + count) * pes + (previous + pes - 1) % pes);
        shmem_barrier_all();
    }
}

static void a_fence_puts_data_before_its_flag(long *shared)
{
    static long flag, own[COUNT];
    for (long round = 1; round <= ROUNDS; round++) {
        own[COUNT - 1] = round;
        shmem_long_put_nbi(shared, own, COUNT, next);
        shmem_fence();
        shmem_long_p(&flag, round, next);
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, round);
        CHECK(shared[COUNT - 1] == round);
        shmem_barrier_all();
    }
}

static void atomics_lose_nothing(long *shared)
{
    long *tickets = shared, *sum = shared + 1, *winner = shared + 2, *winners = shared + 3;
    int *narrow = (int *)(shared + 4);
    *tickets = *sum = *winner = *winners = *narrow = 0;
    shmem_barrier_all();
    for (int round = 0; round < ROUNDS; round++) {
        shmem_long_atomic_add(sum, shmem_long_atomic_fetch_inc(tickets, 0), 0);
        shmem_int_atomic_add(narrow, -1, 0);
    }
    if (shmem_long_atomic_compare_swap(winner, 0, me + 1, 0) == 0)
        shmem_long_atomic_inc(winners, 0);
    shmem_barrier_all();
    long all = (long)pes * ROUNDS;
    CHECK(shmem_long_atomic_fetch(sum, 0) == all * (all - 1) / 2);
    CHECK(shmem_int_g(narrow, 0) == -all && shmem_long_g(winners, 0) == 1);
    shmem_barrier_all();
}

static void a_lock_guards_an_update(void)
{
    static long lock, total;
    shmem_set_lock(&lock);
    shmem_long_p(&total, shmem_long_g(&total, 0) + 1, 0);
    shmem_quiet();
    shmem_clear_lock(&lock);
    shmem_barrier_all();
    CHECK(shmem_long_g(&total, 0) == pes);
}

/* A context has a worker of its own, which is younger than the memory. */
static void another_context_reaches_the_same_memory(long *shared)
{
    shmem_ctx_t context;
    CHECK(shmem_ctx_create(0, &context) == 0);
    shmem_ctx_long_p(context, shared, me + 100, next);
    shmem_ctx_quiet(context);
    shmem_barrier_all();
    CHECK(*shared == previous + 100);
    shmem_ctx_destroy(context);
    shmem_barrier_all();
}

int main(void)
{
    static long static_data[COUNT];
    shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    next = (me + 1) % pes;
    previous = (me + pes - 1) % pes;

    long *places[] = {shmem_malloc(COUNT * sizeof(long)), static_data};
    CHECK(places[0] != NULL);
    for (int place = 0; place < 2; place++) {
        puts_and_gets_go_round_the_ring(places[place]);
        a_fence_puts_data_before_its_flag(places[place]);
        atomics_lose_nothing(places[place]);
        another_context_reaches_the_same_memory(places[place]);
    }
    a_lock_guards_an_update();
    shmem_free(places[0]);
    shmem_finalize();
    if (me == 0)
        printf("passed with %d PEs\n", pes);
    return 0;
}
