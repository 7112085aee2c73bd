/* Injects in a rank of MPICH, which tries each one until it is taken. */
#include "fixture.h"

#include <unistd.h>

enum { COUNT = 20000 }; /* several times the budget */

static const char *mpi_name = "none";

__attribute__((visibility("default"))) int PMPI_Get_library_version(char *text, int *length);

int PMPI_Get_library_version(char *text, int *length)
{
    *length = (int)strlen(mpi_name);
    memcpy(text, mpi_name, (size_t)*length + 1);
    return 0;
}

static void pair_of_ranks(const char *peer_timeout)
{
    mpi_name = "MPICH Version: 5";
    setenv("WEFT_RECEIVE_BUDGET", "1M", 1);
    setenv("WEFT_PEER_TIMEOUT", peer_timeout, 1);
    pair((struct setup){0});
    unsetenv("WEFT_RECEIVE_BUDGET");
    unsetenv("WEFT_PEER_TIMEOUT");
    mpi_name = "none";
}

static void inject_past_the_budget(void)
{
    for (int i = 0; i < COUNT; i++)
        inject(a, 0, 1, &i, sizeof i);
    inject(a, 0, 2, NULL, 0);
    OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 2, 0, NULL));
    expect_success(b, NULL);
}

static void *close_sender(void *ep)
{
    return (void *)(intptr_t)fi_close(ep);
}

TEST(injects_pass_a_receiver_that_waits_for_a_later_one_and_outlast_the_close)
{
    pair_of_ranks("1min");
    inject_past_the_budget();
    pthread_t closer = start(close_sender, (intptr_t)a->ep);
    a->ep = NULL;
    usleep(100000);
    for (int i = 0, number; i < COUNT; i++) {
        OK(fi_trecv(b->ep, &number, sizeof number, NULL, 0, 1, 0, NULL));
        assert_int_equal(fi_cq_sread(b->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS),
                         1);
        assert_int_equal(number, i);
    }
    OK(join(closer));
}

TEST(closing_reports_injects_that_are_never_received)
{
    pair_of_ranks("2s");
    inject_past_the_budget();
    int64_t began = now_ms();
    int error = fi_close(&a->ep->fid);
    a->ep = NULL;
    assert_int_equal(error, -FI_ETIMEDOUT);
    assert_true(now_ms() - began >= 2000);
}

TEST(injects_do_not_pile_up_for_a_receiver_that_computes)
{
    pair_of_ranks("1min");
    int sent = 0;
    for (int64_t quiet = now_ms(); now_ms() - quiet < 600; assert_true(sent < COUNT)) {
        if (fi_tinject(a->ep, NULL, 0, 0, 1) == 0) {
            sent++;
            quiet = now_ms();
        }
    }
    for (int i = 0; i < sent; i++)
        OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 1, 0, NULL));
    expect_count(b->received, (uint64_t)sent);
}
