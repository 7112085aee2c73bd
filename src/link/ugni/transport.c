/* The uGNI transport's driver: credentials, the communication domain, and a worker's locator. */
#include "base/map.h"
#include "link/ugni/ugni.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ENTRY_SIZE = 6, NAME_SIZE = 16 };

struct credentials {
    unsigned long cookie, ptag, device;
};

weft_status ugni_check(gni_return_t code, const char *call, struct cause *cause)
{
    const char *name = gni_err_str[code];
    switch (code) {
    case GNI_RC_SUCCESS:
        return WEFT_OK;
    case GNI_RC_ERROR_NOMEM:
        return cause_set(cause, WEFT_ERR_NO_MEMORY, "%s: %s: out of memory", call, name);
    case GNI_RC_ERROR_RESOURCE:
        return cause_set(cause, WEFT_ERR_LIMIT, "%s: %s: the NIC is out of resources", call, name);
    default:
        return cause_set(cause, WEFT_ERR_SYSTEM, "%s: %s", call, name);
    }
}

/* Whole pages, because the NIC protects nothing smaller. */
weft_status pages_open(struct ugni *ugni, struct pages *pages, size_t size, gni_cq_handle_t queue,
                       struct cause *cause)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    pages->bytes = aligned_alloc(page, size);
    if (!pages->bytes)
        return cause_no_memory(cause);
    memset(pages->bytes, 0, size);

    gni_return_t code = GNI_MemRegister(ugni->nic, (uintptr_t)pages->bytes, size, queue,
                                        GNI_MEM_READWRITE, UINT32_MAX, &pages->handle);
    pages->registered = code == GNI_RC_SUCCESS;
    return ugni_check(code, "GNI_MemRegister", cause);
}

void pages_close(struct ugni *ugni, struct pages *pages)
{
    if (pages->registered && ugni->nic)
        GNI_MemDeregister(ugni->nic, &pages->handle);
    free(pages->bytes);
    *pages = (struct pages){0};
}

/* ---- Credentials ---- */

static const char *skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* Reads the first of a launcher's list of numbers. Leaves `value` alone if there is no list. */
static weft_status read_first(const char *name, unsigned long most, unsigned long *value,
                              struct cause *cause)
{
    const char *text = skip_spaces(getenv(name) ?: "");
    if (!*text)
        return WEFT_OK;
    char *end;
    *value = strtoul(text, &end, 10);
    char next = *skip_spaces(end);
    if (isdigit((unsigned char)*text) && *value <= most && (!next || next == ':'))
        return WEFT_OK;
    return cause_set(cause, WEFT_ERR_UNREACHABLE,
                     "%s: \"%.40s\" does not start with a decimal number from 0 to %lu", name, text,
                     most);
}

static weft_status no_credentials(const char *name, struct cause *cause)
{
    return cause_set(cause, WEFT_ERR_UNREACHABLE,
                     "no credentials: %s is not set (start the job with aprun or srun)", name);
}

static weft_status read_credentials(struct credentials *credentials, struct cause *cause)
{
    *credentials = (struct credentials){.cookie = UINT64_MAX, .ptag = GNI_FIND_ALLOC_PTAG};
    if (read_first("PMI_GNI_COOKIE", UINT32_MAX, &credentials->cookie, cause) ||
        read_first("PMI_GNI_PTAG", UINT8_MAX, &credentials->ptag, cause) ||
        read_first("PMI_GNI_DEV_ID", UINT8_MAX, &credentials->device, cause))
        return cause->status;
    return credentials->cookie > UINT32_MAX ? no_credentials("PMI_GNI_COOKIE", cause) : WEFT_OK;
}

/* ---- Opening and closing ---- */

static void name_device(const struct ugni *ugni, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "gni%u", ugni->device);
}

/* Unique on a NIC because worker ids are random. Open MPI uses the ids without the top bit. */
static uint32_t instance_of(uint64_t worker_id)
{
    return (uint32_t)hash_mix(worker_id) | UINT32_C(1) << 31;
}

static weft_status find_device(struct ugni *ugni, const struct credentials *credentials,
                               struct cause *cause)
{
    char name[NAME_SIZE];
    ugni->device = (uint32_t)credentials->device;
    name_device(ugni, name);
    if (!settings_list_allows(ugni->transport.host->settings->devices, name))
        return cause_set(cause, WEFT_ERR_UNREACHABLE, "WEFT_DEVICES does not name %s", name);

    gni_return_t code = GNI_GetDeviceType(&ugni->type);
    if (code != GNI_RC_SUCCESS)
        return cause_set(cause, WEFT_ERR_UNREACHABLE,
                         "no Gemini or Aries NIC (GNI_GetDeviceType: %s)", gni_err_str[code]);
    /* Only Aries can find the tag that goes with a cookie. */
    if (ugni->type == GNI_DEVICE_GEMINI && credentials->ptag == GNI_FIND_ALLOC_PTAG)
        return no_credentials("PMI_GNI_PTAG", cause);
    return WEFT_OK;
}

static weft_status attach(struct ugni *ugni, const struct credentials *credentials,
                          struct cause *cause)
{
    const uint32_t modes = GNI_CDM_MODE_FORK_FULLCOPY | GNI_CDM_MODE_ERR_NO_KILL |
                           GNI_CDM_MODE_FAST_DATAGRAM_POLL | GNI_CDM_MODE_FMA_SHARED;
    ugni->job = (uint16_t)hash_mix(credentials->cookie);
    ugni->place.instance = instance_of(ugni->transport.host->worker_id);
    gni_return_t code = GNI_CdmCreate(ugni->place.instance, (uint8_t)credentials->ptag,
                                      (uint32_t)credentials->cookie, modes, &ugni->domain);
    if (code != GNI_RC_SUCCESS)
        return ugni_check(code, "GNI_CdmCreate", cause);

    do
        code = GNI_CdmAttach(ugni->domain, ugni->device, &ugni->place.address, &ugni->nic);
    while (code == GNI_RC_NOT_DONE); /* interrupted */
    if (code == GNI_RC_PERMISSION_ERROR)
        return cause_set(cause, WEFT_ERR_UNREACHABLE,
                         "the NIC did not grant PMI_GNI_PTAG and PMI_GNI_COOKIE to this job");
    if (code == GNI_RC_NO_MATCH)
        return cause_set(cause, WEFT_ERR_UNREACHABLE, "PMI_GNI_DEV_ID: there is no device %u",
                         ugni->device);
    return ugni_check(code, "GNI_CdmAttach", cause);
}

static weft_status open_queue(struct ugni *ugni, gni_cq_handle_t *queue, struct cause *cause)
{
    return ugni_check(GNI_CqCreate(ugni->nic, QUEUE_ENTRIES, 0, GNI_CQ_BLOCKING, NULL, NULL, queue),
                      "GNI_CqCreate", cause);
}

static void free_links(struct ugni *ugni)
{
    for (uint32_t number = 1; number <= ugni->links.used; number++) {
        struct ugni_link *link = find_by_number(&ugni->links, number);
        if (link && (!link->in_flight || !ugni->nic))
            link_free(link);
    }
}

/* Accepts any partial state. What the NIC still holds is freed only after the domain has gone. */
static void ugni_close(struct transport *transport)
{
    struct ugni *ugni = ugni_of(transport);
    progress_stop(ugni);
    free_links(ugni);
    letters_cancel(ugni);
    watchers_close(ugni);
    letters_free(ugni);
    if (!ugni->in_flight) {
        pages_close(ugni, &ugni->bounce);
        pages_close(ugni, &ugni->beacon);
        if (ugni->local.queue)
            GNI_CqDestroy(ugni->local.queue);
        if (ugni->remote.queue)
            GNI_CqDestroy(ugni->remote.queue);
    }
    if (ugni->domain)
        GNI_CdmDestroy(ugni->domain);
    ugni->nic = NULL;

    free_links(ugni);
    pages_close(ugni, &ugni->bounce);
    pages_close(ugni, &ugni->beacon);
    mailboxes_close(ugni);
    ids_free(&ugni->links);
    free(ugni->transfers);
    free(ugni);
}

static weft_status ugni_open(const struct transport_host *host, struct transport **transport,
                             struct cause *cause)
{
    struct credentials credentials;
    if (read_credentials(&credentials, cause))
        return cause->status;
    struct ugni *ugni = calloc(1, sizeof *ugni);
    if (!ugni)
        return cause_no_memory(cause);
    ugni->transport = (struct transport){.driver = &weft_ugni_driver, .host = host};
    list_init(&ugni->marked);
    list_init(&ugni->stalled);
    list_init(&ugni->spare_messages);
    list_init(&ugni->spare_transfers);

    if (watchers_open(ugni, cause) || find_device(ugni, &credentials, cause) ||
        attach(ugni, &credentials, cause) || open_queue(ugni, &ugni->local.queue, cause) ||
        open_queue(ugni, &ugni->remote.queue, cause) || mailboxes_open(ugni, cause) ||
        pages_open(ugni, &ugni->beacon, BEACON_WORDS * sizeof(uint64_t), ugni->remote.queue,
                   cause) ||
        wildcards_post(ugni, cause)) {
        ugni_close(&ugni->transport);
        return cause->status;
    }
    progress_start(ugni);
    *transport = &ugni->transport;
    return WEFT_OK;
}

static void ugni_devices(struct transport *transport, device_visitor *visit, void *context)
{
    struct ugni *ugni = ugni_of(transport);
    weft_device_info device = {
        .usable = true,
        .native = WEFT_NATIVE_PUT | WEFT_NATIVE_GET | WEFT_NATIVE_ATOMIC,
        .frame_limit = FRAME_LIMIT,
    };
    name_device(ugni, device.device);
    snprintf(device.detail, sizeof device.detail, "%s, NIC address %#x",
             ugni->type == GNI_DEVICE_GEMINI ? "Gemini" : "Aries", ugni->place.address);
    visit(context, &device);
}

/* ---- Addresses ---- */

static weft_status ugni_serve(struct transport *transport, struct locator *locator,
                              struct cause *cause)
{
    (void)cause;
    struct ugni *ugni = ugni_of(transport);
    uint8_t entry[ENTRY_SIZE];
    write_u16(write_u32(entry, ugni->place.address), ugni->job);
    locator_add(locator, LOCATOR_UGNI, entry, sizeof entry);
    ugni->serving = true;
    return WEFT_OK;
}

static bool locate(const struct ugni *ugni, const struct locator *peer, struct place *place)
{
    size_t length = 0;
    const uint8_t *entry = locator_find(peer, LOCATOR_UGNI, 0, &length);
    struct reader reader = reader_of(entry, entry ? length : 0);
    *place = (struct place){read_u32(&reader), instance_of(peer->worker_id)};
    return read_u16(&reader) == ugni->job && !reader.overrun;
}

static unsigned ugni_routes(struct transport *transport, const struct locator *peer)
{
    struct place place;
    return locate(ugni_of(transport), peer, &place);
}

static weft_status ugni_connect(struct transport *transport, const struct locator *peer,
                                unsigned route, struct link **link, struct cause *cause)
{
    struct place place;
    if (route || !locate(ugni_of(transport), peer, &place))
        return cause_set(cause, WEFT_ERR_UNREACHABLE, "the peer has no NIC with our credentials");
    return link_request(ugni_of(transport), place, peer->worker_id, link, cause);
}

static void ugni_name(struct link *link, char *text, size_t size)
{
    struct place peer = ugni_link_of(link)->peer;
    snprintf(text, size, "NIC %#x, instance %#x", peer.address, peer.instance);
}

static const struct memory_ops memory_ops = {
    .memory_register = access_register,
    .memory_deregister = access_deregister,
    .share = access_share,
    .attach = access_attach,
    .access = access_start,
};

static const struct link_ops link_ops = {
    .disconnect = link_disconnect,
    .reserve = mailbox_reserve,
    .commit = mailbox_commit,
    .push = mailbox_push,
    .in_transit = mailbox_in_transit,
    .memory = &memory_ops,
};

__attribute__((visibility("default"))) const struct driver weft_ugni_driver = {
    .links = &link_ops,
    .eager_limit = 2 * FRAME_LIMIT,
    .open = ugni_open,
    .serve = ugni_serve,
    .close = ugni_close,
    .devices = ugni_devices,
    .routes = ugni_routes,
    .connect = ugni_connect,
    .name = ugni_name,
};
