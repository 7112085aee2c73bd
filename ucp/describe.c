/* What programs can ask about their objects, and have printed. Transports have Weft's names. */
#include "status.h"

#include <string.h>

static void list_transports(ucp_transports_t *list, const char *transport)
{
    ucp_transport_entry_t entry = {transport, "weft"};
    list->num_entries = list->num_entries && *transport;
    if (list->num_entries)
        memcpy(list->entries, &entry, min_size(sizeof entry, list->entry_size));
}

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr)
{
    weft_endpoint_info info;
    weft_endpoint_query(ep->handle, &info);
    if (attr->field_mask & UCP_EP_ATTR_FIELD_NAME)
        snprintf(attr->name, sizeof attr->name, "%s", *ep->name ? ep->name : info.peer);
    if (attr->field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS)
        list_transports(&attr->transports, info.transport);
    if (attr->field_mask & UCP_EP_ATTR_FIELD_USER_DATA)
        attr->user_data = ep->user_data;
    if (attr->field_mask & (UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR) &&
        !ep->addresses)
        return UCS_ERR_NOT_CONNECTED;
    if (attr->field_mask & UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR)
        attr->local_sockaddr = ep->addresses[0];
    if (attr->field_mask & UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)
        attr->remote_sockaddr = ep->addresses[1];
    return UCS_OK;
}

/* Nominal figures, like UCX's: good for ranking peers and sizes, not for timing. */
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr)
{
    if (!(param->field_mask & UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE) ||
        !(attr->field_mask & UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME))
        return UCS_ERR_INVALID_PARAM;
    weft_endpoint_info info;
    weft_endpoint_query(ep->handle, &info);
    bool local = !strcmp(info.transport, "self") || !strcmp(info.transport, "shm");
    bool by_kernel =
        !*info.transport || !strcmp(info.transport, "tcp") || !strcmp(info.transport, "udp");
    attr->estimated_time = (local       ? 0.2e-6
                            : by_kernel ? 10e-6
                                        : 2e-6) +
                           (double)param->message_size / (by_kernel ? 1e9 : 10e9);
    return UCS_OK;
}

/* ---- Printing ---- */

struct listing {
    FILE *stream;
    unsigned count;
};

/* Open MPI reads lines of this shape. */
static void print_device(void *context, const weft_device_info *device)
{
    struct listing *listing = context;
    if (!device->usable)
        return;
    fprintf(listing->stream, "# resource %u : md 0 dev %u flags -- %s/%s\n", listing->count,
            listing->count, device->transport, *device->device ? device->device : "memory");
    listing->count++;
}

static void print_devices(weft_worker *worker, const char *kind, const char *name, FILE *stream)
{
    fprintf(stream, "#\n# UCP %s '%s' on Weft %s\n#\n", kind, name, weft_version());
    weft_worker_devices(worker, print_device, &(struct listing){stream, 0});
    fputs("#\n", stream);
}

void ucp_context_print_info(ucp_context_h context, FILE *stream)
{
    weft_worker *worker;
    if (status_explained(weft_worker_open(NULL, &worker)) != UCS_OK)
        return;
    print_devices(worker, "context", context->name, stream);
    weft_worker_close(worker);
}

void ucp_worker_print_info(ucp_worker_h worker, FILE *stream)
{
    print_devices(worker->weft, "worker", worker->name, stream);
}

void ucp_ep_print_info(ucp_ep_h ep, FILE *stream)
{
    weft_endpoint_info info;
    weft_endpoint_query(ep->handle, &info);
    fprintf(stream, "#\n# UCP endpoint on Weft %s\n#\n# peer: %s\n", weft_version(), info.peer);
    if (*info.transport)
        fprintf(stream, "# transport: %s (%s)\n", info.transport, info.path);
    fputs("#\n", stream);
}

void ucp_mem_print_info(const char *size UNUSED, ucp_context_h context UNUSED, FILE *stream)
{
    fprintf(stream,
            "#\n# UCP memory on Weft %s\n#\n# Peers on this host map what it allocates. An adapter "
            "registers it at first use.\n#\n",
            weft_version());
}
