/* Opening the uGNI transport, connecting, and peers that fail or talk nonsense. */
#include "link/ugni/datagram.h"
#include "rig.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static struct end *near, *far;

static void assert_cause(const struct cause *cause, weft_status status, const char *part)
{
    if (cause->status != status || !strstr(cause->text, part))
        fail_msg("expected %d \"%s\", got %d \"%s\"", status, part, cause->status, cause->text);
}

static void await_failure(struct end *end, weft_status status, const char *part)
{
    RUN_UNTIL(end->failure.status);
    assert_cause(&end->failure, status, part);
    end_disconnect(end);
}

static int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;
    while (folder && readdir(folder))
        count++;
    assert_true(folder && closedir(folder) == 0);
    return count;
}

/* ---- Opening ---- */

CASE(credentials_are_read_as_launchers_write_them)
{
    static const struct {
        const char *switches, *name, *value, *complaint;
    } cases[] = {
        {"", "PMI_GNI_COOKIE", " 4242:17\r\n", NULL},
        {"", "PMI_GNI_PTAG", "142 : 9", NULL},
        {"", "PMI_GNI_PTAG", "", NULL},
        {"", "PMI_GNI_DEV_ID", "0:1", NULL},
        {"", "PMI_GNI_COOKIE", "", "no credentials: PMI_GNI_COOKIE is not set"},
        {"gemini", "PMI_GNI_PTAG", " ", "no credentials: PMI_GNI_PTAG is not set"},
        {"", "PMI_GNI_COOKIE", "4242x", "PMI_GNI_COOKIE: \"4242x\" does not start with"},
        {"", "PMI_GNI_COOKIE", "4294967296", "from 0 to 4294967295"},
        {"", "PMI_GNI_PTAG", "-1", "from 0 to 255"},
        {"", "PMI_GNI_PTAG", "143", "did not grant"},
        {"", "PMI_GNI_DEV_ID", "3", "there is no device 3"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        rig_prepare(cases[i].switches);
        setenv(cases[i].name, cases[i].value, 1);
        assert_int_equal(host_open(&left), cases[i].complaint ? WEFT_ERR_UNREACHABLE : WEFT_OK);
        if (cases[i].complaint)
            assert_cause(&left.cause, WEFT_ERR_UNREACHABLE, cases[i].complaint);
        assert_int_equal(rig_close(NULL), 0);
    }
}

CASE(another_job_has_no_route)
{
    rig_prepare("");
    assert_int_equal(host_open(&left), WEFT_OK);
    setenv("PMI_GNI_COOKIE", "4342", 1);
    assert_int_equal(host_open(&right), WEFT_OK);
    assert_int_equal(ugni->routes(left.transport, &right.locator), 0);
    assert_int_equal(ugni->routes(left.transport, &(struct locator){0}), 0);
}

/* ---- Each step fails in turn: a call into uGNI, or an allocation or system call ---- */

static void inject(bool in_ugni, unsigned nth)
{
    gni_model_fail_call(in_ugni ? nth : 0);
    fail_system_call(in_ugni ? 0 : nth);
}

static bool injected(void)
{
    return gni_model_failed_call() || system_call_failed();
}

static void assert_true_cause(const struct cause *cause)
{
    assert_true(injected());
    if (gni_model_failed_call())
        assert_cause(cause, cause->status, gni_model_failed_call());
    else
        assert_cause(cause, WEFT_ERR_NO_MEMORY, "memory");
}

CASE(a_failed_open_unwinds_and_names_its_cause)
{
    rig_prepare("");
    int descriptors = count_entries("/proc/self/fd");
    for (int in_ugni = 0; in_ugni < 2; in_ugni++) {
        unsigned nth = 1;
        for (inject(in_ugni, nth); host_open(&left) != WEFT_OK; inject(in_ugni, ++nth)) {
            assert_true_cause(&left.cause);
            assert_int_equal(gni_model_count(GNI_MODEL_OBJECTS), 0);
            assert_int_equal(count_entries("/proc/self/fd"), descriptors);
        }
        assert_false(injected());
        assert_in_range(nth, 8, 50);
        assert_int_equal(rig_close(NULL), 0);
    }
}

/* Returns false once `nth` is past the last step. */
static bool connect_with_failure(bool in_ugni, unsigned nth)
{
    rig_open("");
    left.log.level = right.log.level = LOG_LEVEL_OFF;
    long objects = gni_model_count(GNI_MODEL_OBJECTS);
    inject(in_ugni, nth);
    near = host_connect(&left, &right.locator);
    far = &right.ends[0];
    if (near) {
        while (!near->failure.status && !far->received) {
            if (!near->sent && near->writable)
                end_send(near, LINK_MAY_HOLD);
            rig_step();
        }
    }
    bool reached = injected();
    if (!near)
        assert_true_cause(&left.cause);
    else if (near->failure.status == WEFT_ERR_REFUSED && reached)
        assert_cause(&near->failure, WEFT_ERR_REFUSED, "the peer is out of memory or NIC");
    else if (near->failure.status)
        assert_true_cause(&near->failure);

    inject(false, 0);
    end_disconnect(&left.ends[0]);
    end_disconnect(far);
    RUN_UNTIL(gni_model_count(GNI_MODEL_OBJECTS) == objects);
    rig_connect(&near, &far);
    assert_int_equal(rig_close(NULL), 0);
    return reached;
}

CASE(a_failed_connect_or_accept_unwinds_and_the_next_works)
{
    for (int in_ugni = 0; in_ugni < 2; in_ugni++) {
        unsigned nth = 1;
        while (connect_with_failure(in_ugni, nth))
            nth++;
        assert_in_range(nth, 12, 40);
    }
}

/* ---- Datagrams ---- */

CASE(more_requests_than_wildcards_all_get_through)
{
    rig_open("crossed,race");
    for (int i = 0; i < ENDS_MAX; i++)
        assert_non_null(host_connect(&left, &right.locator));
    for (int i = 0; i < ENDS_MAX; i++)
        RUN_UNTIL(left.ends[i].open);
    assert_int_equal(right.end_count, ENDS_MAX);
}

CASE(a_request_to_nobody_fails_or_is_canceled)
{
    rig_open("");
    host_close(&right);
    await_failure(host_connect(&left, &right.locator), WEFT_ERR_REFUSED, "no worker");
    assert_int_equal(rig_close(NULL), 0);

    rig_open("unanswered");
    host_close(&right);
    long objects = gni_model_count(GNI_MODEL_OBJECTS);
    near = host_connect(&left, &right.locator);
    rig_run_for(20);
    assert_false(near->reached || near->failure.status);
    end_disconnect(near);
    RUN_UNTIL(gni_model_count(GNI_MODEL_OBJECTS) == objects);
}

CASE(an_answer_that_nobody_takes_has_a_deadline_on_both_sides)
{
    rig_open("");
    left.settings.peer_timeout = right.settings.peer_timeout = 500 * MILLISECOND;
    ugni_datagrams_cancel(ugni_of(left.transport));
    near = host_connect(&left, &right.locator);
    await_failure(&right.ends[0], WEFT_ERR_TIMEOUT, "took no datagram");
    await_failure(near, WEFT_ERR_TIMEOUT, "saw the request but sent no answer");
}

CASE(a_peer_that_computes_is_reached_and_waited_for)
{
    rig_open("");
    left.settings.peer_timeout = 500 * MILLISECOND;
    right.computing = true;
    near = host_connect(&left, &right.locator);
    RUN_UNTIL(near->reached);
    rig_run_for(1500);
    assert_false(near->open || near->failure.status);
    right.computing = false;
    RUN_UNTIL(near->open);
    for (int i = 0; i < 4; i++)
        assert_true(end_send(near, LINK_NOW));
    RUN_UNTIL(right.ends[0].received == near->sent);
}

CASE(a_peer_that_goes_before_it_answers_is_noticed)
{
    rig_open("unanswered");
    right.computing = true;
    near = host_connect(&left, &right.locator);
    RUN_UNTIL(near->reached);
    host_close(&right);
    await_failure(near, WEFT_ERR_REFUSED, "the peer has gone");
}

CASE(an_abandoned_request_leaves_nothing_at_the_peer)
{
    rig_open("");
    long objects = gni_model_count(GNI_MODEL_OBJECTS);
    right.computing = true;
    near = host_connect(&left, &right.locator);
    RUN_UNTIL(near->reached);
    end_disconnect(near);
    right.computing = false;
    await_failure(&right.ends[0], WEFT_ERR_PEER_LOST, "the peer has gone");
    RUN_UNTIL(gni_model_count(GNI_MODEL_OBJECTS) == objects);
}

CASE(a_request_for_another_worker_or_mailbox_is_refused)
{
    rig_open("");
    right.lent.worker_id++;
    await_failure(host_connect(&left, &right.locator), WEFT_ERR_REFUSED, "another worker");
    right.lent.worker_id--;
    ugni_of(left.transport)->mailbox_size += 64;
    await_failure(host_connect(&left, &right.locator), WEFT_ERR_REFUSED, "cannot use our mailbox");
    assert_int_equal(right.end_count, 0);
    assert_int_equal(right.transport->dropped, 2);
}

CASE(a_damaged_handshake_is_not_read)
{
    struct handshake handshake = {
        .version = HANDSHAKE_VERSION, .kind = HANDSHAKE_ACCEPT, .message_size = 9};
    struct handshake read;
    uint8_t bytes[HANDSHAKE_SIZE];
    handshake_write(&handshake, bytes);
    assert_true(handshake_read(bytes, &read));
    assert_int_equal(read.message_size, 9);
    for (size_t i = 0; i < HANDSHAKE_SIZE; i++) {
        bytes[i] ^= 0x10;
        assert_false(handshake_read(bytes, &read));
        bytes[i] ^= 0x10;
    }
    handshake.kind = HANDSHAKE_REFUSE + 1;
    handshake_write(&handshake, bytes);
    assert_false(handshake_read(bytes, &read));
}

CASE(another_version_is_named)
{
    rig_open("");
    struct ugni *peer = ugni_of(right.transport);
    uint8_t sent[HANDSHAKE_SIZE], received[HANDSHAKE_SIZE];
    gni_ep_handle_t endpoint;
    right.computing = true;
    ugni_datagrams_cancel(peer);
    handshake_write(&(struct handshake){.version = HANDSHAKE_VERSION + 1}, sent);
    assert_int_equal(GNI_EpCreate(peer->nic, NULL, &endpoint), 0);
    assert_int_equal(GNI_EpPostDataWId(endpoint, sent, sizeof sent, received, sizeof received, 99),
                     0);
    await_failure(host_connect(&left, &right.locator), WEFT_ERR_VERSION,
                  "version 2 over uGNI, and we speak 1");
    GNI_EpDestroy(endpoint);
}

CASE(a_malformed_message_fails_its_link)
{
    static uint64_t headers[] = {0, FRAME_LIMIT + 1, 1};
    rig_open("");
    for (int i = 0; i < 3; i++) {
        rig_connect(&near, &far);
        gni_ep_handle_t endpoint = ugni_link_of(near->link)->endpoint;
        assert_int_equal(GNI_SmsgSendWTag(endpoint, &headers[i], 8, NULL, 0, 0, i < 2 ? 1 : 9), 0);
        await_failure(far, WEFT_ERR_PROTOCOL, "a message has tag");
        await_failure(near, WEFT_ERR_PEER_LOST, "the peer has gone");
    }
}

/* ---- Liveness ---- */

CASE(a_computing_peer_is_not_dead_and_waiting_for_it_is_cheap)
{
    rig_open("");
    left.settings.peer_timeout = 500 * MILLISECOND;
    rig_connect(&near, &far);
    right.computing = true;
    while (end_send(near, LINK_MAY_HOLD))
        continue;
    clock_t before = clock();
    rig_run_for(1500);
    assert_in_range(clock() - before, 0, CLOCKS_PER_SEC / 5);
    right.computing = false;
    RUN_UNTIL(far->received == near->sent && near->writable);
}

/* Connects to a peer in a child process, and sends that a signal. */
static void lose_peer(int signal, weft_status status, const char *part)
{
    int ends[2];
    rig_prepare("");
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        assert_int_equal(host_open(&right), WEFT_OK);
        assert_true(write(ends[1], &right.locator, sizeof right.locator) > 0);
        RUN_UNTIL(false);
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], &right.locator, sizeof right.locator), sizeof right.locator);
    close(ends[0]);
    assert_int_equal(host_open(&left), WEFT_OK);
    near = host_connect(&left, &right.locator);
    RUN_UNTIL(near->open);
    left.settings.peer_timeout = signal == SIGSTOP ? 500 * MILLISECOND : 3600 * SECOND;
    kill(child, signal);
    await_failure(near, status, part);
    host_close(&left);
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, NULL, 0), child);
}

CASE(a_killed_peer_is_noticed_on_an_idle_link)
{
    lose_peer(SIGKILL, WEFT_ERR_PEER_LOST, "the peer has gone");
}

/* Stopping a process stops its NIC in the model. */
CASE(a_silent_nic_meets_the_peer_timeout)
{
    lose_peer(SIGSTOP, WEFT_ERR_TIMEOUT, "did not answer");
}

CASE(watchers_start_only_for_a_sleep)
{
    rig_open("");
    struct ugni *transport = ugni_of(left.transport);
    for (int i = 0; i < 1000; i++)
        loop_run(&left.loop);
    assert_false(transport->local.started || transport->remote.started ||
                 transport->datagram_watcher.started);
    assert_true(loop_arm(&left.loop));
    assert_true(transport->local.started && transport->remote.started &&
                transport->datagram_watcher.started);
}

int run_connecting_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(credentials_are_read_as_launchers_write_them),
        TEST(another_job_has_no_route),
        TEST(a_failed_open_unwinds_and_names_its_cause),
        TEST(a_failed_connect_or_accept_unwinds_and_the_next_works),
        TEST(more_requests_than_wildcards_all_get_through),
        TEST(a_request_to_nobody_fails_or_is_canceled),
        TEST(an_answer_that_nobody_takes_has_a_deadline_on_both_sides),
        TEST(a_peer_that_computes_is_reached_and_waited_for),
        TEST(a_peer_that_goes_before_it_answers_is_noticed),
        TEST(an_abandoned_request_leaves_nothing_at_the_peer),
        TEST(a_request_for_another_worker_or_mailbox_is_refused),
        TEST(a_damaged_handshake_is_not_read),
        TEST(another_version_is_named),
        TEST(a_malformed_message_fails_its_link),
        TEST(a_computing_peer_is_not_dead_and_waiting_for_it_is_cheap),
        TEST(a_killed_peer_is_noticed_on_an_idle_link),
        TEST(a_silent_nic_meets_the_peer_timeout),
        TEST(watchers_start_only_for_a_sleep),
    };
    return cmocka_run_group_tests_name("connecting", tests, NULL, NULL);
}
