/* The stand-in for the core, and the main program of the transport's own tests. */
#include "rig.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

extern const struct driver weft_ugni_driver;

struct host left, right;
const struct driver *const ugni = &weft_ugni_driver;

static uint64_t deadline;
static bool in_loop;
static char given_switches[256];

/* ---- Failing calls; the linker sends the transport's calls here ---- */

static unsigned calls_to_failure;
static bool call_failed;

void fail_system_call(unsigned nth)
{
    calls_to_failure = nth;
    call_failed = false;
}

bool system_call_failed(void)
{
    return call_failed;
}

static bool fails_now(void)
{
    if (!calls_to_failure || --calls_to_failure)
        return false;
    errno = ENOMEM;
    return call_failed = true;
}

#define WRAP(type, name, failure, parameters, ...)                                                 \
    type __real_##name parameters;                                                                 \
    __attribute__((visibility("default"))) type __wrap_##name parameters;                          \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails_now() ? (failure) : __real_##name(__VA_ARGS__);                               \
    }

WRAP(void *, malloc, NULL, (size_t size), size)
WRAP(void *, calloc, NULL, (size_t count, size_t size), count, size)
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t size), old, count, size)
WRAP(int, eventfd, -1, (unsigned count, int flags), count, flags)
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     thread, attributes, run, argument)

/* Fresh pages happen to be zero; make them as dirty as used ones. */
void *__real_aligned_alloc(size_t alignment, size_t size);
void *__wrap_aligned_alloc(size_t alignment, size_t size);
void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    void *memory = fails_now() ? NULL : __real_aligned_alloc(alignment, size);
    return memory ? memset(memory, 0x5a, size) : NULL;
}

/* ---- Frames ---- */

static size_t frame_length(unsigned number)
{
    return number % 7 == 6 ? FRAME_LIMIT : 1 + number * 37 % 900;
}

static void frame_fill(uint8_t *bytes, unsigned number)
{
    for (size_t i = 0; i < frame_length(number); i++)
        bytes[i] = (uint8_t)((number + i) % 199);
}

bool end_send(struct end *end, enum link_mode mode)
{
    size_t length = frame_length(end->sent);
    uint8_t *room = ugni->links->reserve(end->link, length, mode);
    if (room)
        frame_fill(room, end->sent);
    enum link_result result = room ? ugni->links->commit(end->link, length, mode) : LINK_REFUSED;
    assert_false(mode == LINK_NOW && result == LINK_HELD);
    end->writable &= result == LINK_SENT;
    end->sent += result != LINK_REFUSED;
    return result != LINK_REFUSED;
}

/* ---- Events ---- */

static struct end *end_of(struct link *link)
{
    struct end *end = link->owner;
    assert_true(in_loop);
    assert_ptr_equal(end->link, link);
    assert_int_equal(end->failure.status, WEFT_OK);
    return end;
}

static struct end *end_new(struct host *host, struct link *link)
{
    struct end *end = &host->ends[host->end_count++ % ENDS_MAX];
    assert_null(end->link);
    *end = (struct end){.link = link};
    link->owner = end;
    return end;
}

static void on_reached(struct link *link)
{
    assert_false(end_of(link)->reached || end_of(link)->open);
    end_of(link)->reached = true;
}

static void on_connected(struct link *link)
{
    assert_false(end_of(link)->open);
    end_of(link)->open = end_of(link)->writable = true;
}

static void on_accepted(struct link *link, struct link_port *port)
{
    assert_null(port);
    end_new(link->transport == left.transport ? &left : &right, link);
    on_connected(link);
}

static void on_frame(struct link *link, const void *bytes, size_t length)
{
    struct end *end = end_of(link);
    uint8_t expected[FRAME_LIMIT];
    if (*(const uint8_t *)bytes == GNI_MODEL_POISON)
        fail_msg("a frame holds the poison of a released message");
    assert_true(end->open);
    assert_int_equal(length, frame_length(end->received));
    frame_fill(expected, end->received++);
    assert_memory_equal(bytes, expected, length);
}

static void on_writable(struct link *link)
{
    assert_int_equal(ugni_link_of(link)->queued, 0);
    end_of(link)->writable = true;
}

static void on_accessed(struct link *link, void *token, weft_status status, uint64_t old)
{
    struct outcome *outcome = token;
    assert_int_equal(outcome->status, WEFT_PENDING);
    *outcome = (struct outcome){status, old};
    end_of(link)->accessed++;
}

static void on_failed(struct link *link, const struct cause *cause)
{
    assert_true(cause->status < 0);
    end_of(link)->failure = *cause;
}

static const struct link_events events = {
    .accepted = on_accepted,
    .reached = on_reached,
    .connected = on_connected,
    .frame = on_frame,
    .writable = on_writable,
    .accessed = on_accessed,
    .failed = on_failed,
};

/* ---- Hosts ---- */

weft_status host_open(struct host *host)
{
    static char no_devices[] = "";
    *host = (struct host){
        .lent = {.events = &events,
                 .loop = &host->loop,
                 .settings = &host->settings,
                 .log = &host->log},
        .settings = {.devices = no_devices, .peer_timeout = 30 * SECOND},
        .log.level = LOG_LEVEL_ERROR,
    };
    assert_int_equal(getrandom(&host->lent.worker_id, 8, 0), 8);
    host->locator.worker_id = host->lent.worker_id;
    if (loop_open(&host->loop, &host->cause))
        return host->cause.status;
    weft_status status = ugni->open(&host->lent, &host->transport, &host->cause);
    if (!status)
        return ugni->serve(host->transport, &host->locator, &host->cause);
    loop_close(&host->loop);
    return status;
}

void end_disconnect(struct end *end)
{
    if (end->link)
        ugni->links->disconnect(end->link);
    end->link = NULL;
}

void host_close(struct host *host)
{
    if (!host->transport)
        return;
    for (int i = 0; i < ENDS_MAX; i++)
        end_disconnect(&host->ends[i]);
    ugni->close(host->transport);
    host->transport = NULL;
    assert_null(host->loop.timers.first);
    assert_true(list_empty(&host->loop.pollers));
    loop_close(&host->loop);
}

struct end *host_connect(struct host *host, const struct locator *peer)
{
    struct link *link;
    assert_int_equal(ugni->routes(host->transport, peer), 1);
    return ugni->connect(host->transport, peer, 0, &link, &host->cause) ? NULL
                                                                        : end_new(host, link);
}

void rig_prepare(const char *switches)
{
    setenv("PMI_GNI_COOKIE", "4242", 1);
    setenv("PMI_GNI_PTAG", "142", 1);
    unsetenv("PMI_GNI_DEV_ID");
    setenv("GNI_MODEL_SWITCHES", switches ? switches : given_switches, 1);
    deadline = clock_now() + 60 * SECOND;
}

void rig_open(const char *switches)
{
    rig_prepare(switches);
    assert_int_equal(host_open(&left), WEFT_OK);
    assert_int_equal(host_open(&right), WEFT_OK);
}

void rig_connect(struct end **near, struct end **far)
{
    *far = &right.ends[right.end_count % ENDS_MAX];
    *near = host_connect(&left, &right.locator);
    assert_non_null(*near);
    RUN_UNTIL((*near)->open);
}

int rig_close(void **state)
{
    (void)state;
    in_loop = false;
    fail_system_call(0);
    gni_model_fail_call(0);
    host_close(&left);
    host_close(&right);
    return (int)gni_model_count(GNI_MODEL_OBJECTS);
}

static void step_until(uint64_t limit)
{
    struct host *hosts[] = {&left, &right};
    struct pollfd sleepers[2];
    nfds_t count = 0;
    bool busy = false;
    for (int i = 0; i < 2; i++) {
        if (!hosts[i]->transport || hosts[i]->computing)
            continue;
        in_loop = true;
        busy |= loop_run(&hosts[i]->loop) > 0;
        in_loop = false;
        busy = busy || !loop_arm(&hosts[i]->loop);
        sleepers[count++] = (struct pollfd){.fd = hosts[i]->loop.epoll_fd, .events = POLLIN};
    }
    uint64_t now = clock_now();
    if (now > deadline)
        fail_msg("out of time");
    if (!busy && now < limit)
        poll(sleepers, count, (int)((limit - now) / MILLISECOND) + 1);
}

void rig_step(void)
{
    step_until(deadline);
}

void rig_run_for(unsigned milliseconds)
{
    for (uint64_t end = clock_now() + milliseconds * MILLISECOND; clock_now() < end;)
        step_until(end);
}

/* Usage: ugni-link [connecting | traffic] [PATTERN] */
int main(int argc, char **argv)
{
    snprintf(given_switches, sizeof given_switches, "%s", getenv("GNI_MODEL_SWITCHES") ?: "");
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    int failures = 0;
    if (argc < 2 || strcmp(argv[1], "connecting") == 0)
        failures += run_connecting_tests();
    if (argc < 2 || strcmp(argv[1], "connecting") != 0)
        failures += run_traffic_tests();
    return failures != 0;
}
