/* Each mistake for which uGNI has no return code aborts the process that makes it, by name. */
#include "pair.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void dirty_mailbox(void)
{
    a.mailbox[a.attributes.mbox_offset + a.attributes.buff_size - 1] = 1;
    pair_join();
}

static void reused_mailbox(void)
{
    pair_join();
    assert_ok(send_text("x", 1));
    assert_ok(GNI_EpDestroy(b.endpoint));
    GNI_SmsgInit(new_endpoint(&b, &a), &b.attributes, &a.attributes);
}

static void small_mailbox(void)
{
    a.attributes.buff_size--;
    pair_join();
}

static void unregistered_mailbox(void)
{
    a.attributes.mem_hndl = a.handle;
    pair_join();
}

static void mailbox_without_queue(void)
{
    a.attributes.mem_hndl = register_memory(&a, a.mailbox, MEMORY_SIZE, NULL, 0);
    pair_join();
}

static void wrong_remote_attributes(void)
{
    assert_ok(GNI_SmsgInit(b.endpoint, &b.attributes, &a.attributes));
    b.attributes.mbox_maxcredit--;
    assert_ok(GNI_SmsgInit(a.endpoint, &a.attributes, &b.attributes));
    send_text("x", 1);
}

static void mailbox_deregistered(void)
{
    pair_join();
    GNI_MemDeregister(a.nic, &a.attributes.mem_hndl);
}

static void queue_used_both_ways(void)
{
    register_memory(&a, a.memory, 8, a.local, 0);
}

static void too_many_posts(void)
{
    gni_post_descriptor_t put = descriptor_for(GNI_POST_FMA_PUT, 8);
    for (int i = 0; i <= ENTRIES; i++)
        assert_ok(post(&put));
}

static void duplicate_instance(void)
{
    assert_ok(GNI_CdmCreate(a.instance, PTAG, COOKIE, 0, &b.domain));
    GNI_CdmAttach(b.domain, 0, &b.address, &b.nic);
}

static void change_in_flight(bool descriptor)
{
    gni_post_descriptor_t put = descriptor_for(GNI_POST_RDMA_PUT, 8), *completed;
    gni_cq_entry_t event;
    assert_ok(post(&put));
    put.post_id += descriptor;
    a.memory[7] += !descriptor;
    await_post(&completed, &event);
}

static void descriptor_changed(void)
{
    change_in_flight(true);
}

static void put_buffer_changed(void)
{
    change_in_flight(false);
}

static void message_buffer_changed(void)
{
    gni_cq_entry_t event;
    pair_join();
    assert_ok(GNI_SmsgSendWTag(a.endpoint, a.memory, 8, NULL, 0, 0, 1));
    a.memory[0]++;
    GNI_CqWaitEvent(a.local, PATIENCE_MS, &event);
}

static void deregistered_in_flight(void)
{
    gni_post_descriptor_t get = descriptor_for(GNI_POST_FMA_GET, 8);
    assert_ok(post(&get));
    GNI_MemDeregister(a.nic, &a.handle);
}

static void *probe_for_ever(void *argument)
{
    for (uint64_t id; GNI_PostDataProbeById(a.nic, &id) == GNI_RC_NO_MATCH;)
        continue;
    return argument;
}

static void two_threads(void)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, probe_for_ever, NULL), 0);
    probe_for_ever(NULL);
}

static void error_without_no_kill(void)
{
    assert_ok(GNI_CdmCreate(a.instance + 1, PTAG, COOKIE, 0, &a.domain));
    assert_ok(GNI_CdmAttach(a.domain, 0, &a.address, &a.nic));
    assert_ok(GNI_CqCreate(a.nic, ENTRIES, 0, GNI_CQ_BLOCKING, NULL, NULL, &a.local));
    a.endpoint = new_endpoint(&a, &b);
    gni_post_descriptor_t put = descriptor_for(GNI_POST_FMA_PUT, 8);
    put.remote_addr--;
    run_post(&put);
}

struct mistake {
    void (*make)(void);
    const char *complaint;
};

static void make_in_child(void **state)
{
    const struct mistake *mistake = *state;
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        dup2(ends[1], STDERR_FILENO);
        prctl(PR_SET_DUMPABLE, 0);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        alarm(PATIENCE_MS / 1000);
        pair_open("");
        mistake->make();
        _exit(0);
    }
    close(ends[1]);
    char output[512] = "";
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(read(ends[0], output, sizeof output - 1) >= 0);
    close(ends[0]);
    if (!strstr(output, mistake->complaint))
        fail_msg("expected \"%s\", got \"%s\"", mistake->complaint, output);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

#define MISTAKE(name, complaint)                                                                   \
    {                                                                                              \
#name, make_in_child, .initial_state = &(struct mistake){name, complaint },                \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        MISTAKE(dirty_mailbox, "the mailbox is not zero"),
        MISTAKE(reused_mailbox, "the mailbox is not zero"),
        MISTAKE(small_mailbox, "the mailbox is too small"),
        MISTAKE(unregistered_mailbox, "the mailbox is not registered"),
        MISTAKE(mailbox_without_queue, "no remote completion queue"),
        MISTAKE(wrong_remote_attributes, "do not describe the peer's mailbox"),
        MISTAKE(mailbox_deregistered, "under a mailbox in use"),
        MISTAKE(queue_used_both_ways, "both local and remote events"),
        MISTAKE(too_many_posts, "can overflow"),
        MISTAKE(duplicate_instance, "duplicate instance id"),
        MISTAKE(descriptor_changed, "a descriptor was changed while in flight"),
        MISTAKE(put_buffer_changed, "a buffer was changed while in flight"),
        MISTAKE(message_buffer_changed, "a buffer was changed while in flight"),
        MISTAKE(deregistered_in_flight, "deregistered while in flight"),
        MISTAKE(two_threads, "two threads are inside one NIC handle"),
        MISTAKE(error_without_no_kill, "lacks ERR_NO_KILL"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
