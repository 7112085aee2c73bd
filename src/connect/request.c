#include "connect/request.h"

#include "connection/links.h"

#include <stdlib.h>

weft_listener *listener_find(weft_worker *worker, uint64_t token)
{
    for (struct list *at = worker->connect->listeners.next; at != &worker->connect->listeners;
         at = at->next) {
        weft_listener *listener = container_of(at, weft_listener, node);
        if (listener->token == token)
            return listener;
    }
    return NULL;
}

void request_unlist(weft_request *request)
{
    if (request->state != REQUEST_ASKING)
        request->worker->connect->incoming_count--;
    if (request->queued_on)
        request->queued_on->queued--;
    request->queued_on = NULL;
    list_remove(&request->node);
    loop_stop_timer(&request->worker->loop, &request->deadline);
}

void request_free(weft_request *request)
{
    request_unlist(request);
    link_retire(request->worker, request->link);
    free(request);
}

const struct secret *request_pass(const weft_request *request)
{
    return request->greeting.listener ? &request->worker->connect->key
                                      : &request->worker->connect->secret;
}

void request_send_verdict(weft_request *request, enum verdict verdict, struct private_data data)
{
    uint8_t frame[GREETING_FRAME_MAX];
    if (request->link)
        link_send(
            request->link, frame,
            greeting_write_verdict(&request->greeting, verdict, request_pass(request), data, frame),
            LINK_ASIDE);
}

void request_refuse(weft_request *request, enum verdict verdict, struct private_data data)
{
    request_send_verdict(request, verdict, data);
    link_push(request->link);
    request_free(request);
}

void requests_close_all(weft_worker *worker)
{
    list_splice(&worker->connect->incoming, &worker->connect->requests);
    for (struct list *node; (node = list_pop(&worker->connect->incoming));)
        request_refuse(container_of(node, weft_request, node), VERDICT_NOBODY,
                       (struct private_data){0});
}
