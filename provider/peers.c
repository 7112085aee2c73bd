/* An endpoint's handles to other workers: those of its address vector, and the clients that came
 * through its listener. */
#include "provider.h"

#include <stdlib.h>
#include <string.h>

static bool has_failed(weft_endpoint *peer)
{
    return weft_endpoint_status(peer) < 0;
}

static bool grow_table(struct endpoint *endpoint)
{
    size_t count = endpoint->vector->capacity;
    weft_endpoint **peers = reallocarray(endpoint->peers, count, sizeof(weft_endpoint *));
    if (!peers)
        return false;
    for (size_t i = endpoint->peer_count; i < count; i++)
        peers[i] = NULL;
    endpoint->peers = peers;
    endpoint->peer_count = count;
    return true;
}

int peer_open(struct endpoint *endpoint, fi_addr_t address, weft_endpoint **peer)
{
    if (endpoint->state != ENDPOINT_ENABLED)
        return -FI_EOPBADSTATE;
    if (!vector_holds(endpoint->vector, address))
        return -FI_EINVAL;
    if (address >= endpoint->peer_count && !grow_table(endpoint))
        return -FI_ENOMEM;

    const union name *name = &endpoint->vector->entries[address].name;
    weft_status status = name_is_listener(name)
                             ? weft_dial(endpoint->worker, name->listener.where, NULL, peer)
                             : weft_connect(endpoint->worker, &name->address, peer);
    if (status < 0)
        return error_logged(status);
    weft_endpoint_on_failure(*peer, NULL, (void *)(uintptr_t)(address + 1));
    endpoint->peers[address] = *peer;
    return 0;
}

fi_addr_t peer_address(const weft_endpoint *peer)
{
    return (fi_addr_t)(uintptr_t)weft_endpoint_context(peer) - 1;
}

/* To name the source of a message we need its handle beforehand. That opens no connection. */
int peer_inserted(struct endpoint *endpoint, fi_addr_t address)
{
    weft_endpoint *peer;
    if (!(endpoint->caps & FI_SOURCE) || name_is_listener(&endpoint->vector->entries[address].name))
        return 0;
    return peer_open(endpoint, address, &peer);
}

void peer_removed(struct endpoint *endpoint, fi_addr_t address)
{
    if (address >= endpoint->peer_count || !endpoint->peers[address])
        return;
    weft_endpoint *peer = endpoint->peers[address];
    endpoint->peers[address] = NULL;
    if (peer_address(peer) == address)
        weft_endpoint_on_failure(peer, NULL, NULL);
    weft_endpoint_close(peer, NULL);
}

char *peer_explain_failure(struct endpoint *endpoint, fi_addr_t address)
{
    weft_endpoint *peer = address < endpoint->peer_count ? endpoint->peers[address] : NULL;
    if (!peer || !has_failed(peer))
        return NULL;
    char *text = strdup(weft_endpoint_error(peer));
    FI_WARN(&provider, FI_LOG_EP_DATA, "%s\n", weft_endpoint_error(peer));
    /* A worker that has failed is gone for good, but another may come to listen in its place. */
    if (name_is_listener(&endpoint->vector->entries[address].name))
        peer_removed(endpoint, address);
    return text;
}

static bool make_room_for_client(struct endpoint *endpoint)
{
    if (endpoint->client_count < endpoint->client_capacity)
        return true;
    size_t alive = 0;
    for (size_t i = 0; i < endpoint->client_count; i++) {
        if (has_failed(endpoint->clients[i]))
            weft_endpoint_close(endpoint->clients[i], NULL);
        else
            endpoint->clients[alive++] = endpoint->clients[i];
    }
    endpoint->client_count = alive;

    size_t capacity = 2 * alive + 8;
    weft_endpoint **clients = reallocarray(endpoint->clients, capacity, sizeof(weft_endpoint *));
    if (!clients)
        return false;
    endpoint->clients = clients;
    endpoint->client_capacity = capacity;
    return true;
}

static void accept_client(void *context, weft_request *request)
{
    struct endpoint *endpoint = context;
    if (!make_room_for_client(endpoint))
        weft_reject(request, NULL, 0);
    else if (weft_accept(request, NULL, 0, &endpoint->clients[endpoint->client_count]) == WEFT_OK)
        endpoint->client_count++;
}

int peers_listen(struct endpoint *endpoint, const char *where)
{
    weft_listen_options options = {.on_request = accept_client, .context = endpoint};
    weft_status status = weft_listen(endpoint->worker, where, &options, &endpoint->listener);
    return status == WEFT_OK ? 0 : error_logged(status);
}
