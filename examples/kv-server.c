/* A key-value server. It sleeps in epoll until SIGINT or SIGTERM, and outlives any client.
 *
 * Each value is a region of its own, which clients read with a remote get. A value never changes:
 * a new one gets a new region, so a slow reader is refused instead of seeing half of each.
 *
 *   cc kv-server.c -o kv-server $(pkg-config --cflags --libs weft)
 *   ./kv-server 127.0.0.1:4000 */
#include "kv.h"

#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

struct item {
    const char *name;
    size_t name_length;
    weft_region *value;
    size_t length;
};

struct store {
    weft_worker *worker;
    void *items; /* a tsearch() tree */
};

/* ---- The store ---- */

static int compare_names(const void *left, const void *right)
{
    const struct item *a = left, *b = right;
    if (a->name_length != b->name_length)
        return a->name_length < b->name_length ? -1 : 1;
    return memcmp(a->name, b->name, a->name_length);
}

static struct item *find(struct store *store, const weft_message *request)
{
    struct item wanted = {.name = request->header, .name_length = request->header_length};
    struct item **found = tfind(&wanted, &store->items, compare_names);
    return found ? *found : NULL;
}

/* Returns a new item that has no value yet, or NULL. */
static struct item *add(struct store *store, const weft_message *request)
{
    size_t length = request->header_length;
    struct item *item = malloc(sizeof *item + length);
    if (!item)
        return NULL;
    *item = (struct item){memcpy(item + 1, request->header, length), .name_length = length};
    if (tsearch(item, &store->items, compare_names))
        return item;
    free(item);
    return NULL;
}

/* Closing the region ends the gets that are under way, so the bytes are ours to free. */
static void free_value(weft_region *value)
{
    void *bytes = weft_region_base(value);
    weft_region_close(value);
    free(bytes);
}

static void forget(struct store *store, struct item *item)
{
    tdelete(item, &store->items, compare_names);
    free_value(item->value);
    free(item);
}

/* ---- Requests ---- */

struct outgoing {
    weft_op op;
    struct kv_reply reply;
};

static void on_replied(weft_op *op)
{
    free(op->context);
}

static void reply(const weft_message *request, struct kv_reply reply)
{
    weft_endpoint *client = request->envelope.sender;
    struct outgoing *out = malloc(sizeof *out);
    if (!out) {
        weft_endpoint_abort(client);
        return;
    }
    *out = (struct outgoing){{on_replied, .context = out, .timeout_ms = KV_TIMEOUT_MS}, reply};
    if (weft_send(client, KV_TAG_REPLY, &out->reply, sizeof reply, &out->op) != WEFT_PENDING)
        free(out); /* it has ended already, so no callback follows */
}

/* A long value arrives straight in the memory that it will be served from. */
static void *place_value(void *context, const weft_message *request)
{
    (void)context;
    return malloc(request->envelope.length ? request->envelope.length : 1);
}

static void abandon_value(void *context, void *bytes)
{
    (void)context;
    fprintf(stderr, "dropped an unfinished value\n");
    free(bytes);
}

/* Returns a region that holds the request's payload, or NULL. */
static weft_region *take_value(struct store *store, const weft_message *request)
{
    size_t length = request->envelope.length;
    bool placed = request->envelope.flags & WEFT_PLACED;
    void *bytes = placed ? (void *)request->payload : place_value(store, request);
    if (!bytes)
        return NULL;
    if (!placed)
        memcpy(bytes, request->payload, length);

    weft_region *value;
    if (weft_region_register(store->worker, bytes, length, WEFT_ACCESS_READ, NULL, &value) < 0)
        free(bytes);
    return value;
}

static void on_set(void *store, const weft_message *request)
{
    weft_region *value = take_value(store, request);
    struct item *item = find(store, request);
    if (!value || (!item && !(item = add(store, request)))) {
        free_value(value);
        reply(request, (struct kv_reply){.result = KV_NO_MEMORY});
        return;
    }
    free_value(item->value);
    item->value = value;
    item->length = request->envelope.length;
    reply(request, (struct kv_reply){.result = KV_DONE});
}

static void on_find(void *store, const weft_message *request)
{
    const struct item *item = find(store, request);
    if (item)
        reply(request, (struct kv_reply){KV_DONE, weft_region_key(item->value), item->length});
    else
        reply(request, (struct kv_reply){.result = KV_NOT_FOUND});
}

static void on_delete(void *store, const weft_message *request)
{
    struct item *item = find(store, request);
    reply(request, (struct kv_reply){.result = item ? KV_DONE : KV_NOT_FOUND});
    if (item)
        forget(store, item);
}

/* ---- Clients ---- */

/* However a client leaves, its operations have ended by now, and only its handle remains. */
static void on_client_gone(void *context, weft_endpoint *client, weft_status cause)
{
    (void)context;
    if (cause != WEFT_ERR_CLOSED)
        fprintf(stderr, "lost a client: %s\n", weft_endpoint_error(client));
    weft_endpoint_close(client, NULL);
}

static void on_client(void *context, weft_request *request)
{
    weft_endpoint *client;
    if (weft_accept(request, NULL, 0, &client) == WEFT_OK)
        weft_endpoint_on_failure(client, on_client_gone, context);
}

static bool start(struct store *store, const char *address)
{
    const weft_am_handler handlers[] = {
        [KV_SET] = {on_set, place_value, abandon_value, .context = store},
        [KV_FIND] = {on_find, .context = store},
        [KV_DELETE] = {on_delete, .context = store},
    };
    if (weft_worker_open(NULL, &store->worker) != WEFT_OK)
        return false;
    for (unsigned id = KV_SET; id <= KV_DELETE; id++)
        if (weft_am_set_handler(store->worker, id, &handlers[id]) != WEFT_OK)
            return false;

    weft_listener *listener;
    weft_listen_options options = {.on_request = on_client};
    if (weft_listen(store->worker, address, &options, &listener) != WEFT_OK)
        return false;
    printf("Listening on %s\n", weft_listener_address(listener));
    fflush(stdout);
    return true;
}

/* ---- The event loop, in which Weft is one descriptor among the program's own ---- */

static bool watch(int epoll, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool serve_until(weft_worker *worker, const sigset_t *signals)
{
    int epoll = epoll_create1(EPOLL_CLOEXEC), stop = signalfd(-1, signals, SFD_CLOEXEC);
    if (!watch(epoll, stop) || !watch(epoll, weft_worker_fd(worker))) {
        perror("epoll");
        return false;
    }
    for (struct epoll_event event = {.data.fd = -1}; event.data.fd != stop;) {
        weft_progress(worker);
        epoll_wait(epoll, &event, 1, weft_worker_arm(worker) == WEFT_OK ? -1 : 0);
    }
    close(stop);
    close(epoll);
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s HOST:PORT\n", argv[0]);
        return 2;
    }
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    struct store store = {0};
    bool started = start(&store, argv[1]);
    if (!started)
        fprintf(stderr, "%s\n", weft_last_error());
    bool served = started && serve_until(store.worker, &signals);

    while (store.items)
        forget(&store, *(struct item **)store.items);
    weft_worker_close(store.worker);
    return served ? 0 : 1;
}
