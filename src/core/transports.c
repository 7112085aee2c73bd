#include "core/transports.h"

#include "core/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static int rank_of_name(const char *name)
{
    for (int rank = 0; rank < TRANSPORT_COUNT; rank++)
        if (strcasecmp(name, transport_table[rank].name) == 0)
            return rank;
    return -1;
}

/* Lists all transports, or those that carry data for `worker`. */
static void list_names(const weft_worker *worker, char *text, size_t size)
{
    size_t used = 0;
    *text = '\0';
    for (unsigned rank = 0; rank < TRANSPORT_COUNT && used < size; rank++)
        if (!worker || worker->transports[rank].serves)
            used += (size_t)snprintf(text + used, size - used, "%s%s", used ? ", " : "",
                                     transport_table[rank].name);
}

static weft_status unknown_transport(const char *what, const char *name, struct cause *cause)
{
    char names[128];
    list_names(NULL, names, sizeof names);
    return cause_set(cause, WEFT_ERR_INVALID, "%sunknown transport \"%.80s\" (choose from %s)",
                     what, name, names);
}

weft_status transports_no_route(const weft_worker *worker, struct cause *cause)
{
    char names[128];
    list_names(worker, names, sizeof names);
    return cause_set(cause, WEFT_ERR_UNREACHABLE,
                     "it has no route on this worker's transports (%s); see WEFT_TRANSPORTS and "
                     "WEFT_DEVICES on both sides",
                     names);
}

struct transport *transports_get(weft_worker *worker, unsigned rank, struct cause *cause)
{
    struct transport_slot *slot = &worker->transports[rank];
    if (slot->transport)
        return slot->transport;
    const struct driver *driver = transport_load(&transport_table[rank], cause);
    if (!driver || driver->open(&worker->host, &slot->transport, cause) != WEFT_OK)
        slot->transport = NULL;
    return slot->transport;
}

static bool is_wanted(const weft_worker *worker, unsigned rank, struct cause *cause)
{
    const char *list = worker->settings.transports;
    const struct transport_entry *entry = &transport_table[rank];
    if (rank == TRANSPORT_SELF ||
        (*list ? settings_list_allows(list, entry->name) : !entry->named_only))
        return true;
    cause_set(cause, WEFT_ERR_UNSUPPORTED, "%s",
              *list ? "not in WEFT_TRANSPORTS" : "used only if WEFT_TRANSPORTS names it");
    return false;
}

static weft_status start_serving(weft_worker *worker, unsigned rank, struct cause *cause)
{
    struct transport *transport = transports_get(worker, rank, cause);
    if (!transport)
        return cause->status;
    size_t before = worker->locator.length;
    weft_status status = transport->driver->serve(transport, &worker->locator, cause);
    if (status != WEFT_OK)
        worker->locator.length = before;
    return status;
}

struct interface_search {
    struct locator *locator;
    unsigned count;
};

static void add_interface(void *context, const char *interface, const struct net_address *address)
{
    /* Loopback would lead a remote peer to its own host, so it is offered only for want of more. */
    struct interface_search *search = context;
    if (strcmp(interface, "lo") == 0 && search->count)
        return;
    locator_add_ip(search->locator, address);
    search->count +=
        address->any.sa_family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

/* A misspelt device would otherwise be noticed only by being unreachable. */
struct device_search {
    const char *name;
    bool found;
    char names[200];
};

static bool is_listed(const char *names, const char *name)
{
    for (char item[80]; settings_list_next(&names, item, sizeof item); names += *names == ' ')
        if (strcmp(item, name) == 0)
            return true;
    return false;
}

static void note_name(struct device_search *search, const char *name)
{
    size_t length = strlen(search->name), used = strlen(search->names);
    if (strncasecmp(name, search->name, length) == 0 && (!name[length] || name[length] == ':'))
        search->found = true;
    if (*name && !is_listed(search->names, name))
        snprintf(search->names + used, sizeof search->names - used, "%s%s", used ? ", " : "", name);
}

static void note_device(void *context, weft_device_info *device)
{
    note_name(context, device->device);
}

static void note_interface(void *context, const char *interface, const struct net_address *address)
{
    (void)address;
    note_name(context, interface);
}

static weft_status check_devices(weft_worker *worker, struct cause *cause)
{
    char name[80];
    for (const char *list = worker->settings.devices;
         settings_list_next(&list, name, sizeof name);) {
        struct device_search search = {.name = name};
        if (net_interfaces("", note_interface, &search, cause) != WEFT_OK)
            return cause->status;
        for (unsigned rank = 0; rank < TRANSPORT_COUNT && !search.found; rank++) {
            struct transport *transport = worker->transports[rank].transport;
            if (transport)
                transport->driver->devices(transport, note_device, &search);
        }
        if (!search.found)
            return cause_set(cause, WEFT_ERR_INVALID,
                             "WEFT_DEVICES: no usable device \"%s\" (choose from %s)", name,
                             search.names);
    }
    return WEFT_OK;
}

/* A transport that this host cannot have is left out. One that the user named must work, and a
 * shortage must not quietly cost the worker a built-in one. */
static bool may_do_without(const weft_worker *worker, unsigned rank, weft_status status)
{
    if (*worker->settings.transports)
        return false;
    return !transport_table[rank].driver ||
           (status != WEFT_ERR_NO_MEMORY && status != WEFT_ERR_LIMIT);
}

weft_status transports_open(weft_worker *worker, struct cause *cause)
{
    char name[80];
    for (const char *list = worker->settings.transports;
         settings_list_next(&list, name, sizeof name);)
        if (rank_of_name(name) < 0)
            return unknown_transport("WEFT_TRANSPORTS: ", name, cause);

    worker->locator.worker_id = worker->host.worker_id;
    for (unsigned rank = 0; rank < TRANSPORT_COUNT; rank++) {
        struct transport_slot *slot = &worker->transports[rank];
        bool wanted = is_wanted(worker, rank, cause);
        slot->serves = wanted && start_serving(worker, rank, cause) == WEFT_OK;
        if (slot->serves)
            continue;
        if (wanted && !may_do_without(worker, rank, cause->status))
            return cause_set(cause, cause->status, "%s: %s", transport_table[rank].name,
                             cause->text);
        if (wanted)
            log_line(&worker->log, LOG_LEVEL_INFO, "%s: %s", transport_table[rank].name,
                     cause->text);
        slot->excuse = strdup(cause->text);
        if (!slot->excuse)
            return cause_no_memory(cause);
    }

    struct interface_search search = {&worker->locator, 0};
    if (net_interfaces(worker->settings.devices, add_interface, &search, cause) != WEFT_OK)
        return cause->status;
    return check_devices(worker, cause);
}

void transports_close(weft_worker *worker)
{
    for (unsigned rank = TRANSPORT_COUNT; rank-- > 0;) {
        struct transport_slot *slot = &worker->transports[rank];
        if (slot->transport)
            slot->transport->driver->close(slot->transport);
        free(slot->excuse);
    }
}

unsigned transports_rank(const weft_worker *worker, const struct link *link)
{
    unsigned rank = 0;
    while (worker->transports[rank].transport != link->transport)
        rank++;
    return rank;
}

unsigned transports_routes(weft_worker *worker, unsigned rank, const struct locator *peer)
{
    struct transport_slot *slot = &worker->transports[rank];
    return slot->serves ? slot->transport->driver->routes(slot->transport, peer) : 0;
}

struct device_tour {
    weft_device_info blank;
    const char *excuse;
    void (*visit)(void *context, const weft_device_info *device);
    void *context;
    unsigned count;
};

static void show_device(void *context, weft_device_info *device)
{
    struct device_tour *tour = context;
    device->transport = tour->blank.transport;
    device->tested = tour->blank.tested;
    device->eager_limit = tour->blank.eager_limit;
    if (tour->excuse && device->usable) {
        device->usable = false;
        snprintf(device->detail, sizeof device->detail, "%s", tour->excuse);
    }
    tour->count++;
    tour->visit(tour->context, device);
}

void weft_worker_devices(weft_worker *worker,
                         void (*visit)(void *context, const weft_device_info *device),
                         void *context)
{
    if (!worker || !visit)
        return;
    worker_enter(worker);
    for (unsigned rank = 0; rank < TRANSPORT_COUNT; rank++) {
        const struct transport_entry *entry = &transport_table[rank];
        struct cause cause = {.text = "no device"};
        struct transport *transport = transports_get(worker, rank, &cause);
        struct device_tour tour = {{.transport = entry->name, .tested = entry->tested},
                                   worker->transports[rank].excuse,
                                   visit,
                                   context,
                                   0};
        if (transport) {
            tour.blank.eager_limit = transport->driver->eager_limit;
            transport->driver->devices(transport, show_device, &tour);
        }
        if (!tour.count) {
            snprintf(tour.blank.detail, sizeof tour.blank.detail, "%s", cause.text);
            visit(context, &tour.blank);
        }
    }
    worker_leave(worker);
}

weft_status weft_worker_counters(weft_worker *worker, const char *transport,
                                 weft_counters *counters)
{
    if (!worker || !counters)
        return api_null(worker ? "the place for the counters" : "the worker");
    int only = transport ? rank_of_name(transport) : -1;
    if (transport && only < 0)
        return unknown_transport("", transport, last_error());

    worker_enter(worker);
    *counters = (weft_counters){.dropped = transport ? 0 : worker->dropped};
    for (int rank = 0; rank < TRANSPORT_COUNT; rank++) {
        const struct transport_slot *slot = &worker->transports[rank];
        if (!slot->transport || (transport && rank != only))
            continue;
        counters_add(counters, &slot->past);
        counters->dropped += slot->transport->dropped;
    }
    for (struct list *at = worker->endpoints.next; at != &worker->endpoints; at = at->next) {
        struct peer *peer = container_of(at, struct endpoint, node)->peer;
        if (peer && peer->link && (!transport || peer->rank == only))
            peer_add_counters(peer, counters);
    }
    worker_leave(worker);
    return WEFT_OK;
}
