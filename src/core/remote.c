#include "core/remote.h"

#include "base/shared_memory.h"
#include "core/backlog.h"

#include <stdlib.h>

#define TRUST (25 * MILLISECOND)

weft_status remote_probe(struct peer *peer)
{
    if (!peer->verdict && remote_has_hung_up(peer))
        peer->verdict = WEFT_ERR_CLOSED;
    else if (!peer->verdict && peer->link->ops->memory->is_gone(peer->link))
        peer->verdict = WEFT_ERR_PEER_LOST;
    if (peer->verdict)
        peer->clear = peer->accessible = false;
    peer->alive_until = peer->verdict ? 1 : clock_coarse() + TRUST;
    return peer->verdict;
}

struct remote *remote_search(struct peer *peer, weft_key key)
{
    struct remote *remote = map_find(&peer->regions->remotes, key);
    if (remote)
        peer->last_remote = remote;
    return remote;
}

void remote_ask(struct peer *peer, weft_key key, struct op *op)
{
    if (peer->attaching || !peer_use_regions(peer))
        return;
    peer->attaching = true;
    peer->regions->attach_key = key;
    peer->regions->attach_op = op;
    peer->regions->writes_at_attach = peer->writes_sent;
    backlog_number(peer, FRAME_ATTACH, key);
}

static void remote_free(struct remote *remote)
{
    if (remote && remote->link.mapped)
        shared_memory_unmap(remote->link.mapped, remote->link.length);
    free(remote);
}

void remote_forget(struct peer *peer, weft_key key)
{
    peer->last_remote = NULL;
    remote_free(map_remove(&peer->regions->remotes, key));
}

static weft_status learn(struct peer *peer, struct reader *frame)
{
    struct remote known = {.key = peer->regions->attach_key};
    known.access = read_u8(frame);
    bool device_atomics = read_u8(frame);
    known.link.length = read_u64(frame);
    known.link.descriptor_length = frame->remaining;
    if (frame->overrun || frame->remaining > LINK_DESCRIPTOR_MAX)
        return WEFT_ERR_PROTOCOL;
    read_into(frame, known.link.descriptor, known.link.descriptor_length);

    struct remote *remote = malloc(sizeof *remote);
    if (!remote || !map_put(&peer->regions->remotes, known.key, remote)) {
        free(remote);
        return WEFT_ERR_NO_MEMORY;
    }
    *remote = known;
    const struct memory_ops *ops = peer->link->ops->memory;
    if (!known.link.descriptor_length || !ops || !ops->attach(peer->link, &remote->link))
        remote->access = 0;
    if (remote->link.mapped && shared_memory_withdrawn(remote->link.mapped)) {
        shared_memory_unmap(remote->link.mapped, remote->link.length);
        remote->link.mapped = NULL;
        remote->access = 0;
    }
    if (remote->link.mapped && !peer->alive_until)
        peer->alive_until = 1;
    /* Puts with no operation went on as frames meanwhile, and the next must not overtake them. */
    if (remote->access && peer->regions->writes_at_attach != peer->writes_sent)
        backlog_fence_first(peer);
    /* The CPU does the atomics, unless the region chose the adapter: then only that may. */
    if (device_atomics == (remote->link.mapped != NULL))
        remote->access &= ~WEFT_ACCESS_ATOMIC;
    return WEFT_OK;
}

void remote_on_attached(struct peer *peer, struct reader *frame)
{
    weft_status status = read_status(frame);
    if (peer->attaching && status == WEFT_OK)
        status = learn(peer, frame);
    if (!peer->attaching || frame->overrun || status == WEFT_ERR_PROTOCOL) {
        peer_protocol_error(peer, "a bad answer to an attach");
        return;
    }
    if (status != WEFT_OK && peer->regions->attach_op)
        op_end(peer->regions->attach_op, status);
    peer->attaching = false;
    peer->regions->attach_op = NULL;
    backlog_pump(peer);
}

void remote_on_detach(struct peer *peer, struct reader *frame)
{
    weft_key key = read_u64(frame);
    if (frame->overrun)
        peer_protocol_error(peer, "a short detach");
    else
        remote_forget(peer, key);
}

void remotes_free(struct peer *peer)
{
    size_t position = 0;
    for (struct remote *remote; (remote = map_next(&peer->regions->remotes, &position));)
        remote_free(remote);
    map_free(&peer->regions->remotes);
    map_free(&peer->regions->granted);
    list_remove(&peer->regions->node);
    free(peer->regions);
    peer->last_remote = NULL;
}
