#include "host.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct host *host_of(const struct link *link)
{
    return container_of(link->transport->host, struct host, lent);
}

static void on_reached(struct link *link)
{
    host_of(link)->reached++;
}

static void on_connected(struct link *link)
{
    host_of(link)->link = link;
    host_of(link)->links++;
}

static void on_accepted(struct link *link, struct link_port *port)
{
    assert_null(port);
    on_connected(link);
}

static void on_frame(struct link *link, const void *bytes, size_t length)
{
    struct host *host = host_of(link);
    assert_true(length > 0);
    assert_int_equal(*(const uint8_t *)bytes, ++host->last_byte);
    host->frames++;
}

static void on_writable(struct link *link)
{
    host_of(link)->writables++;
}

static void on_accessed(struct link *link, void *token, weft_status status, uint64_t old)
{
    (void)old;
    assert_ptr_equal(token, host_of(link));
    host_of(link)->access_status = status;
    host_of(link)->accesses++;
}

static void on_failed(struct link *link, const struct cause *cause)
{
    host_of(link)->failure = *cause;
    host_of(link)->failures++;
}

void host_open(struct host *host, const struct driver *driver, const char *switches)
{
    static const struct link_events events = {.accepted = on_accepted,
                                              .reached = on_reached,
                                              .connected = on_connected,
                                              .frame = on_frame,
                                              .writable = on_writable,
                                              .accessed = on_accessed,
                                              .failed = on_failed};
    static uint64_t last_id;
    struct cause cause;
    memset(host, 0, sizeof *host);
    setenv("MLX5_MODEL", switches, 1);
    assert_int_equal(loop_open(&host->loop, &cause), WEFT_OK);
    assert_int_equal(settings_read(&host->settings, &(weft_worker_options){0}, &cause), WEFT_OK);
    host->lent = (struct transport_host){.events = &events,
                                         .loop = &host->loop,
                                         .settings = &host->settings,
                                         .log = &host->log,
                                         .worker_id = ++last_id};
    host->locator.worker_id = last_id;
    assert_int_equal(driver->open(&host->lent, &host->transport, &cause), WEFT_OK);
    assert_int_equal(driver->serve(host->transport, &host->locator, &cause), WEFT_OK);
}

void host_close(struct host *host)
{
    host->transport->driver->close(host->transport);
    settings_free(&host->settings);
    loop_close(&host->loop);
}

static void run_both(struct host *first, struct host *second)
{
    if (loop_run(&first->loop) + loop_run(&second->loop) == 0)
        usleep(50);
}

void hosts_run_until(struct host *first, struct host *second, const unsigned *counter,
                     unsigned value)
{
    uint64_t end = clock_now() + RIG_PATIENCE_MS * MILLISECOND;
    while (*counter < value && clock_now() < end)
        run_both(first, second);
    assert_int_equal(*counter, value);
}

void hosts_join(struct host *first, struct host *second)
{
    struct link *link;
    struct cause cause;
    unsigned accepted = second->links + 1;
    const struct driver *driver = first->transport->driver;
    assert_int_equal(driver->connect(first->transport, &second->locator, 0, &link, &cause),
                     WEFT_OK);
    hosts_run_until(first, second, &first->links, first->links + 1);
    hosts_run_until(first, second, &second->links, accepted);
    while (driver->links->in_transit(first->link) || driver->links->in_transit(second->link))
        run_both(first, second);
}
