/* The model's devices, domains and endpoints, its switches, and what its other files share. */
#include "model.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct model_domain {
    uint32_t instance, cookie, modes;
    uint8_t ptag;
    struct model_nic *nic;
};

const char *gni_err_str[] = {
    "GNI_RC_SUCCESS",          "GNI_RC_NOT_DONE",        "GNI_RC_INVALID_PARAM",
    "GNI_RC_ERROR_RESOURCE",   "GNI_RC_TIMEOUT",         "GNI_RC_PERMISSION_ERROR",
    "GNI_RC_DESCRIPTOR_ERROR", "GNI_RC_ALIGNMENT_ERROR", "GNI_RC_INVALID_STATE",
    "GNI_RC_NO_MATCH",         "GNI_RC_SIZE_ERROR",      "GNI_RC_TRANSACTION_ERROR",
    "GNI_RC_ILLEGAL_OP",       "GNI_RC_ERROR_NOMEM",
};

/* In the order of enum model_switch. */
static const char *const switch_names[] = {
    "reorder",     "early-events", "late-credits", "overrun", "short-ids",  "resource",
    "recoverable", "crossed",      "race",         "gemini",  "unanswered", "lost-atomics",
};

static atomic_long counters[GNI_MODEL_COUNTERS];
static atomic_uint calls_to_failure;
static const char *_Atomic failed_call;

static pthread_mutex_t nics_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list nics = {&nics, &nics};
static struct list inherited_nics = {&inherited_nics, &inherited_nics};

void violation(const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "uGNI model: %s\n", text);
    abort();
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        violation("out of memory");
    return memory;
}

uint64_t model_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t deadline_after(uint64_t milliseconds)
{
    return model_now() + (milliseconds < UINT32_MAX ? milliseconds : UINT32_MAX) * 1000000;
}

uint64_t digest_of(const void *bytes, size_t length)
{
    const uint8_t *at = bytes;
    uint64_t digest = length, word;
    for (; length >= sizeof word; length -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        digest = (digest << 7 | digest >> 57) * 31 + word;
    }
    while (length--)
        digest = digest * 257 + *at++;
    return digest;
}

void tally(enum gni_model_counter counter, long change)
{
    counters[counter] += change;
}

long gni_model_count(enum gni_model_counter counter)
{
    return counters[counter];
}

void gni_model_fail_call(unsigned nth)
{
    failed_call = NULL;
    calls_to_failure = nth;
}

const char *gni_model_failed_call(void)
{
    return failed_call;
}

bool call_fails(const char *name)
{
    if (!calls_to_failure || --calls_to_failure)
        return false;
    failed_call = name;
    return true;
}

void nic_enter(struct model_nic *nic)
{
    if (atomic_exchange(&nic->entered, true))
        violation("two threads are inside one NIC handle");
    pthread_mutex_lock(&nic->lock);
}

gni_return_t nic_leave(struct model_nic *nic, gni_return_t code)
{
    pthread_mutex_unlock(&nic->lock);
    nic->entered = false;
    return code;
}

/* Returns false once the deadline has passed. */
bool nic_wait(struct model_nic *nic, pthread_cond_t *condition, uint64_t deadline)
{
    struct timespec until = {(time_t)(deadline / 1000000000), (long)(deadline % 1000000000)};
    return pthread_cond_clockwait(condition, &nic->lock, CLOCK_MONOTONIC, &until) != ETIMEDOUT;
}

uint64_t nic_random(struct model_nic *nic, uint64_t bound)
{
    nic->random = nic->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (nic->random >> 33) % bound;
}

bool nic_chance(struct model_nic *nic, enum model_switch which, unsigned one_in)
{
    return (nic->switches & which) && nic_random(nic, one_in) == 0;
}

static unsigned read_switches(void)
{
    const size_t known = sizeof switch_names / sizeof *switch_names;
    const char *setting = getenv("GNI_MODEL_SWITCHES");
    char list[256], *rest = NULL;
    snprintf(list, sizeof list, "%s", setting ? setting : "");

    unsigned switches = 0;
    for (char *name = strtok_r(list, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        size_t index = 0;
        while (index < known && strcasecmp(name, switch_names[index]) != 0)
            index++;
        if (index == known)
            violation("GNI_MODEL_SWITCHES: unknown switch \"%s\"", name);
        switches |= 1U << index;
    }
    return switches;
}

/* ---- A forked child has no share in a NIC, and must not keep its sockets alive ---- */

static void before_fork(void)
{
    pthread_mutex_lock(&nics_lock);
    for (struct list *node = nics.next; node != &nics; node = node->next)
        pthread_mutex_lock(&container_of(node, struct model_nic, node)->lock);
}

static void after_fork_in_parent(void)
{
    for (struct list *node = nics.next; node != &nics; node = node->next)
        pthread_mutex_unlock(&container_of(node, struct model_nic, node)->lock);
    pthread_mutex_unlock(&nics_lock);
}

static void after_fork_in_child(void)
{
    for (struct list *node = nics.next; node != &nics; node = node->next)
        wire_close_descriptors(container_of(node, struct model_nic, node));
    list_splice(&inherited_nics, &nics);
    pthread_mutex_unlock(&nics_lock);
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* ---- Devices ---- */

gni_return_t GNI_GetNumLocalDevices(int *count)
{
    *count = 1;
    return GNI_RC_SUCCESS;
}

gni_return_t GNI_GetLocalDeviceIds(int room, int *ids)
{
    if (room < 1)
        return GNI_RC_INVALID_PARAM;
    ids[0] = 0;
    return GNI_RC_SUCCESS;
}

gni_return_t GNI_GetDeviceType(gni_nic_device_t *type)
{
    if (call_fails(__func__))
        return GNI_RC_ERROR_RESOURCE;
    *type = read_switches() & SWITCH_GEMINI ? GNI_DEVICE_GEMINI : GNI_DEVICE_ARIES;
    return GNI_RC_SUCCESS;
}

/* Processes fall on three nodes, so that some peers share a NIC address and some do not. */
gni_return_t GNI_CdmGetNicAddress(uint32_t device, uint32_t *address, uint32_t *cpu)
{
    if (device != 0)
        return GNI_RC_NO_MATCH;
    *address = 0x140 + (uint32_t)getpid() % 3;
    *cpu = 0;
    return GNI_RC_SUCCESS;
}

gni_return_t GNI_GetPtag(uint32_t device, uint32_t cookie, uint8_t *ptag)
{
    if (device != 0 || cookie == 0)
        return GNI_RC_NO_MATCH;
    *ptag = (uint8_t)(cookie % 100 + 100);
    return GNI_RC_SUCCESS;
}

/* ---- Domains ---- */

gni_return_t GNI_CdmCreate(uint32_t instance, uint8_t ptag, uint32_t cookie, uint32_t modes,
                           gni_cdm_handle_t *domain)
{
    uint32_t fork_modes = modes & (GNI_CDM_MODE_FORK_NOCOPY | GNI_CDM_MODE_FORK_FULLCOPY |
                                   GNI_CDM_MODE_FORK_PARTCOPY);
    if (fork_modes & (fork_modes - 1))
        return GNI_RC_INVALID_PARAM;
    if (call_fails(__func__))
        return GNI_RC_ERROR_NOMEM;
    *domain = allocate(sizeof **domain);
    **domain = (struct model_domain){instance, cookie, modes, ptag, NULL};
    tally(GNI_MODEL_OBJECTS, 1);
    return GNI_RC_SUCCESS;
}

static struct model_nic *nic_new(const struct model_domain *domain, uint32_t address)
{
    const char *seed = getenv("GNI_MODEL_SEED");
    struct model_nic *nic = allocate(sizeof *nic);
    pthread_mutex_init(&nic->lock, NULL);
    pthread_cond_init(&nic->datagram_ended, NULL);
    nic->place = (struct place){address, domain->instance};
    nic->cookie = domain->cookie;
    nic->modes = domain->modes;
    nic->switches = read_switches();
    nic->random = seed ? strtoull(seed, NULL, 0) : 1;
    struct list *lists[] = {&nic->queues, &nic->regions,     &nic->endpoints, &nic->flights,
                            &nic->offers, &nic->connections, &nic->delayed,   NULL};
    for (struct list **list = lists; *list; list++)
        list_init(*list);
    return nic;
}

gni_return_t GNI_CdmAttach(gni_cdm_handle_t domain, uint32_t device, uint32_t *address,
                           gni_nic_handle_t *nic)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);

    uint32_t cpu;
    uint8_t granted;
    bool finds_tag = domain->ptag == GNI_FIND_ALLOC_PTAG && !(read_switches() & SWITCH_GEMINI);
    if (domain->nic)
        return GNI_RC_INVALID_STATE;
    if (GNI_CdmGetNicAddress(device, address, &cpu) != GNI_RC_SUCCESS)
        return GNI_RC_NO_MATCH;
    if (GNI_GetPtag(device, domain->cookie, &granted) != GNI_RC_SUCCESS ||
        (domain->ptag != granted && !finds_tag))
        return GNI_RC_PERMISSION_ERROR;
    if (call_fails(__func__))
        return GNI_RC_ERROR_RESOURCE;

    struct model_nic *fresh = nic_new(domain, *address);
    pthread_mutex_lock(&nics_lock);
    gni_return_t code = wire_start(fresh);
    if (code == GNI_RC_SUCCESS) {
        list_append(&nics, &fresh->node);
        *nic = domain->nic = fresh;
    } else {
        free(fresh);
    }
    pthread_mutex_unlock(&nics_lock);
    return code;
}

static void nic_free(struct model_nic *nic)
{
    pthread_mutex_lock(&nics_lock);
    list_remove(&nic->node);
    wire_stop(nic);
    pthread_mutex_unlock(&nics_lock);

    struct list *node;
    while ((node = list_pop(&nic->flights)))
        free(container_of(node, struct flight, node));
    while ((node = list_pop(&nic->endpoints))) {
        free(container_of(node, struct model_endpoint, node));
        tally(GNI_MODEL_OBJECTS, -1);
    }
    while ((node = list_pop(&nic->regions)))
        region_free(container_of(node, struct region, node));
    while ((node = list_pop(&nic->queues)))
        queue_free(container_of(node, struct model_queue, node));
    parcels_free(&nic->offers);
    free(nic);
}

gni_return_t GNI_CdmDestroy(gni_cdm_handle_t domain)
{
    if (domain->nic)
        nic_free(domain->nic);
    free(domain);
    tally(GNI_MODEL_OBJECTS, -1);
    return GNI_RC_SUCCESS;
}

/* ---- Endpoints ---- */

gni_return_t GNI_EpCreate(gni_nic_handle_t nic, gni_cq_handle_t queue, gni_ep_handle_t *endpoint)
{
    if (queue && queue->nic != nic)
        return GNI_RC_INVALID_PARAM;
    if (call_fails(__func__))
        return GNI_RC_ERROR_NOMEM;
    nic_enter(nic);
    struct model_endpoint *fresh = allocate(sizeof *fresh);
    fresh->nic = nic;
    fresh->queue = queue;
    fresh->remote_event = nic->place.instance;
    if (queue) {
        queue_use(queue, false);
        queue->users++;
    }
    list_append(&nic->endpoints, &fresh->node);
    tally(GNI_MODEL_OBJECTS, 1);
    *endpoint = fresh;
    return nic_leave(nic, GNI_RC_SUCCESS);
}

gni_return_t GNI_EpBind(gni_ep_handle_t endpoint, uint32_t address, uint32_t instance)
{
    nic_enter(endpoint->nic);
    if (endpoint->bound || endpoint->datagram.posted)
        return nic_leave(endpoint->nic, GNI_RC_INVALID_PARAM);
    if (call_fails(__func__))
        return nic_leave(endpoint->nic, GNI_RC_ERROR_RESOURCE);
    endpoint->bound = true;
    endpoint->peer = (struct place){address, instance};
    endpoint->local_event = instance;
    return nic_leave(endpoint->nic, GNI_RC_SUCCESS);
}

gni_return_t GNI_EpSetEventData(gni_ep_handle_t endpoint, uint32_t local, uint32_t remote)
{
    nic_enter(endpoint->nic);
    endpoint->local_event = local;
    endpoint->remote_event = remote;
    return nic_leave(endpoint->nic, GNI_RC_SUCCESS);
}

gni_return_t GNI_EpUnbind(gni_ep_handle_t endpoint)
{
    nic_enter(endpoint->nic);
    if (!endpoint->bound)
        return nic_leave(endpoint->nic, GNI_RC_INVALID_PARAM);
    if (endpoint->flights || endpoint->datagram.posted)
        return nic_leave(endpoint->nic, GNI_RC_NOT_DONE);
    mailbox_leave(endpoint);
    endpoint->bound = false;
    return nic_leave(endpoint->nic, GNI_RC_SUCCESS);
}

gni_return_t GNI_EpDestroy(gni_ep_handle_t endpoint)
{
    struct model_nic *nic = endpoint->nic;
    nic_enter(nic);
    if (endpoint->flights)
        violation("an endpoint was destroyed with operations in flight");
    datagram_cancel(endpoint);
    mailbox_leave(endpoint);
    if (endpoint->queue)
        endpoint->queue->users--;
    list_remove(&endpoint->node);
    free(endpoint);
    tally(GNI_MODEL_OBJECTS, -1);
    return nic_leave(nic, GNI_RC_SUCCESS);
}
