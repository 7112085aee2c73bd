/* Listeners, closing, and peers that die. */
#include "fixture.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define PORT "4711"
#define OTHER_PORT "4712"

static struct fi_context context;

static fi_addr_t insert_listener(struct node *node)
{
    fi_addr_t address;
    assert_int_equal(fi_av_insertsvc(node->av, "localhost", PORT, &address, 0, NULL), 1);
    return address;
}

TEST(an_endpoint_bound_to_a_service_is_reached_by_it_and_can_answer)
{
    a = node_open((struct setup){0});
    b = node_open((struct setup){.service = PORT});
    fi_addr_t server = insert_listener(a);
    inject(a, server, 1, a->name, sizeof a->name);
    OK(fi_trecv(b->ep, scratch(), FI_NAME_MAX, NULL, FI_ADDR_UNSPEC, 1, 0, &context));
    expect_success(b, &context);

    inject(b, node_insert(b, scratch()), 2, "hello", 6);
    OK(fi_trecv(a->ep, scratch(), 6, NULL, server, 2, 0, &context));
    expect_success(a, &context);
    assert_string_equal(scratch(), "hello");

    struct fid_ep *twin;
    assert_int_equal(fi_endpoint(b->domain, b->info, &twin, NULL), -FI_EADDRINUSE);
}

TEST(a_service_that_is_not_there_fails_and_is_tried_anew)
{
    a = node_open((struct setup){0});
    fi_addr_t server = insert_listener(a);
    OK(fi_tsend(a->ep, NULL, 0, NULL, server, 1, &context));
    struct fi_cq_err_entry entry = expect_failure(a, &context, FI_ECONNREFUSED);
    assert_non_null(strstr(fi_cq_strerror(a->cq, entry.prov_errno, entry.err_data, NULL, 0), PORT));
    ssize_t result;
    for (int64_t deadline = now_ms() + PATIENCE_MS;
         (result = fi_tinject(a->ep, NULL, 0, server, 1)) == -FI_EAGAIN;)
        assert_true(now_ms() < deadline);
    assert_int_equal(result, -FI_ECONNREFUSED);

    b = node_open((struct setup){.service = PORT});
    OK(fi_tsend(a->ep, NULL, 0, NULL, server, 1, &context));
    expect_success(a, &context);
}

static const struct setup first_partner = {.caps = USUAL_CAPS | FI_SOURCE, .service = OTHER_PORT},
                          second_partner = {
                              .caps = USUAL_CAPS | FI_SOURCE, .service = PORT, .everywhere = true};

static void insert_first_partner(void)
{
    assert_int_equal(fi_av_insertsvc(b->av, "127.0.0.1", OTHER_PORT, NULL, 0, NULL), 1);
}

static void post_directed(struct node *node)
{
    OK(fi_trecv(node->ep, scratch() + (node == b), 1, NULL, 0, 1, 0, &context));
}

static void expect_from_partner(struct node *node)
{
    struct fi_cq_tagged_entry entry;
    fi_addr_t source = FI_ADDR_NOTAVAIL;
    for (int64_t deadline = now_ms() + PATIENCE_MS;
         fi_cq_readfrom(node->cq, &entry, 1, &source) == -FI_EAGAIN; progress())
        assert_true(now_ms() < deadline);
    assert_int_equal(source, 0);
    assert_int_equal(scratch()[node == b], node == b ? 'a' : 'b');
}

static void exchange_with_partner(void)
{
    inject(a, 0, 1, "a", 1);
    inject(b, 0, 1, "b", 1);
    expect_from_partner(a);
    expect_from_partner(b);
}

TEST(listeners_that_dial_each_other_at_once_know_each_others_messages)
{
    a = node_open(first_partner);
    b = node_open(second_partner);
    insert_listener(a);
    insert_first_partner();
    for (int round = 0; round < 2; round++) {
        post_directed(a);
        post_directed(b);
        exchange_with_partner();
    }
}

TEST(a_listener_that_is_inserted_after_its_message_came_is_known)
{
    a = node_open(first_partner);
    b = node_open(second_partner);
    insert_first_partner();
    inject(b, 0, 1, "b", 1);
    expect_nothing(a);
    insert_listener(a);
    OK(fi_trecv(a->ep, scratch(), 1, NULL, FI_ADDR_UNSPEC, 1, 0, &context));
    expect_from_partner(a);
    post_directed(a);
    post_directed(b);
    exchange_with_partner();
}

/* The first has dialed a port where nothing listens yet, and may hear of that at any moment. */
TEST(a_listener_that_was_dialed_too_early_still_gets_through)
{
    a = node_open(first_partner);
    insert_listener(a);
    post_directed(a);
    b = node_open(second_partner);
    insert_first_partner();
    inject(b, 0, 1, "b", 1);
    if (next_completion(a).err != 0) {
        expect_count(b->sent, 1);
        expect_nothing(a);
        post_directed(a);
        expect_from_partner(a);
    }
    assert_int_equal(scratch()[0], 'b');
    post_directed(a);
    post_directed(b);
    exchange_with_partner();
}

TEST(a_removed_address_can_be_inserted_again)
{
    pair((struct setup){0});
    for (int round = 0; round < 3; round++) {
        inject(a, 0, 1, &round, sizeof round);
        OK(fi_av_remove(a->av, &(fi_addr_t){0}, 1, 0));
        OK(node_insert(a, b->name));
        int found = -1;
        OK(fi_trecv(b->ep, &found, sizeof found, NULL, 0, 1, 0, &context));
        expect_success(b, &context);
        assert_int_equal(found, round);
    }
}

enum { LENGTH = 500 };

/* Injects until there is no more room, or `most` have gone, while the receiver makes no call. */
static size_t inject_unread(size_t most)
{
    size_t sent = 0;
    for (int refusals = 0; refusals < 20 && sent < most;) {
        ssize_t result = fi_tinject(a->ep, pattern() + sent, LENGTH, 0, 1);
        assert_true(result == 0 || result == -FI_EAGAIN);
        refusals = result ? refusals + 1 : 0;
        sent += !result;
    }
    assert_true(sent > 1);
    return sent;
}

static void receive_injected(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct fi_cq_tagged_entry entry;
        OK(fi_trecv(b->ep, scratch(), LENGTH, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
        assert_int_equal(fi_cq_sread(b->cq, &entry, 1, NULL, PATIENCE_MS), 1);
        assert_memory_equal(scratch(), pattern() + i, LENGTH);
    }
}

TEST(closing_does_not_wait_for_an_idle_peer_that_has_room)
{
    pair((struct setup){0});
    inject(b, 0, 6, "never read", 11);
    size_t sent = inject_unread(10);
    OK(fi_trecv(a->ep, NULL, 0, NULL, 0, 5, 0, &context));
    OK(fi_tsend(a->ep, pattern(), LARGE, NULL, 0, 2, &context));
    OK(fi_write(a->ep, pattern(), 1, NULL, 0, 0, KEY, &context));

    int64_t began = now_ms();
    node_close_endpoint(a);
    assert_true(now_ms() - began < 10000);
    expect_nothing(a);
    receive_injected(sent);
}

static void *close_object(void *object)
{
    return (void *)(intptr_t)fi_close(object);
}

TEST(closing_loses_no_message_to_a_peer_that_reads_late)
{
    pair((struct setup){0});
    size_t sent = inject_unread(LARGE - LENGTH);
    pthread_t closer = start(close_object, (intptr_t)a->ep);
    a->ep = NULL;
    usleep(300000);
    fi_tinject(b->ep, NULL, 0, 0, 6); /* to a closed socket, this would draw a reset */
    receive_injected(sent);
    OK(join(closer));
}

TEST(closing_gives_up_once_on_a_peer_that_never_reads_and_says_so)
{
    setenv("WEFT_PEER_TIMEOUT", "2s", 1);
    pair((struct setup){0});
    unsetenv("WEFT_PEER_TIMEOUT");
    inject_unread(LARGE - LENGTH);
    OK(fi_inject_write(a->ep, "x", 1, 0, 0, KEY));
    int64_t began = now_ms();
    capture_errors();
    int error = fi_close(&a->ep->fid);
    a->ep = NULL;
    assert_non_null(strstr(captured_errors(), "WEFT_PEER_TIMEOUT"));
    assert_int_equal(error, -FI_ETIMEDOUT);
    assert_in_range(now_ms() - began, 1900, 3900);
}

TEST(closing_does_not_stop_the_other_threads_of_the_domain)
{
    pair((struct setup){.threading = FI_THREAD_SAFE});
    node_expose(b, scratch() + LARGE, 1, FI_REMOTE_WRITE);
    size_t sent = inject_unread(LARGE - LENGTH);
    OK(fi_inject_write(a->ep, "x", 1, 0, 0, KEY));
    pthread_t closer = start(close_object, (intptr_t)a->ep);
    a->ep = NULL;
    int64_t began = now_ms();
    for (int i = 0; i < 100; i++, usleep(2000))
        assert_int_equal(fi_cq_read(a->cq, NULL, 0), -FI_EAGAIN);
    assert_in_range(now_ms() - began, 0, 15000);
    receive_injected(sent);
    void *result;
    while (pthread_tryjoin_np(closer, &result) != 0)
        progress();
    assert_null(result);
}

/* Starts a process that only makes progress, and puts its name into `name`. */
static pid_t start_victim(char name[FI_NAME_MAX])
{
    int ends[2];
    OK(pipe(ends));
    pid_t child = fork();
    if (child == 0) {
        struct node *node = node_open((struct setup){0});
        if (write(ends[1], node->name, FI_NAME_MAX) == FI_NAME_MAX)
            fi_cntr_wait(node->sent, 1, 2 * PATIENCE_MS);
        _exit(1);
    }
    assert_true(child > 0);
    close(ends[1]);
    assert_int_equal(read(ends[0], name, FI_NAME_MAX), FI_NAME_MAX);
    close(ends[0]);
    return child;
}

static void kill_victim(pid_t child)
{
    OK(kill(child, SIGKILL));
    assert_int_equal(waitpid(child, NULL, 0), child);
}

TEST(a_dead_peer_fails_open_and_later_operations)
{
    char name[FI_NAME_MAX];
    pid_t victim = start_victim(name);
    a = node_open((struct setup){0});
    inject(a, node_insert(a, name), 1, NULL, 0);
    OK(fi_trecv(a->ep, NULL, 0, NULL, 0, 1, 0, &context));
    OK(fi_tsend(a->ep, pattern(), LARGE, NULL, 0, 1, &context));
    expect_nothing(a);
    kill_victim(victim);
    capture_errors();
    struct fi_cq_err_entry entry = expect_failure(a, &context, FI_ECONNRESET);
    assert_non_null(strstr(captured_errors(), entry.err_data));
    expect_failure(a, &context, FI_ECONNRESET);

    assert_int_equal(fi_tinject(a->ep, NULL, 0, 0, 1), -FI_ECONNRESET);
    OK(fi_tsend(a->ep, NULL, 0, NULL, 0, 1, &context));
    expect_failure(a, &context, FI_ECONNRESET);
    OK(fi_read(a->ep, scratch(), 8, NULL, 0, 0, KEY, &context));
    expect_failure(a, &context, FI_ECONNRESET);
    assert_int_equal(fi_cntr_readerr(a->sent), 2);
}

TEST(closing_reports_a_message_that_a_dead_peer_never_got)
{
    char name[FI_NAME_MAX];
    pid_t victim = start_victim(name);
    a = node_open((struct setup){0});
    inject(a, node_insert(a, name), 1, NULL, 0);
    expect_nothing(a);
    OK(kill(victim, SIGSTOP));
    assert_int_equal(waitpid(victim, NULL, WUNTRACED), victim);
    inject_unread(LARGE - LENGTH);
    kill_victim(victim);
    int error = fi_close(&a->ep->fid);
    a->ep = NULL;
    assert_int_equal(error, -FI_ECONNRESET);
}

TEST(a_peer_that_died_before_any_contact_fails_too)
{
    char name[FI_NAME_MAX];
    kill_victim(start_victim(name));
    a = node_open((struct setup){0});
    b = node_open((struct setup){0});
    OK(fi_trecv(a->ep, NULL, 0, NULL, node_insert(a, name), 1, 0, &context));
    assert_int_not_equal(next_completion(a).err, 0);

    node_insert(b, name);
    ssize_t result;
    for (int64_t deadline = now_ms() + PATIENCE_MS;
         (result = fi_tinject(b->ep, NULL, 0, 0, 1)) == -FI_EAGAIN;)
        assert_true(now_ms() < deadline);
    assert_true(result < 0);
}
