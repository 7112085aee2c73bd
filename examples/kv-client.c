/* Sets, gets or deletes one value on the key-value server.
 *
 *   cc kv-client.c -o kv-client $(pkg-config --cflags --libs weft)
 *   ./kv-client 127.0.0.1:4000 set logo <logo.png
 *   ./kv-client 127.0.0.1:4000 get logo >copy.png
 *   ./kv-client 127.0.0.1:4000 delete logo */
#include "kv.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GET_TRIES = 10 };

struct client {
    weft_worker *worker;
    weft_endpoint *server;
    const char *name;
    char *value;
    struct kv_reply reply;
};

static bool fail(const struct client *client, const char *why)
{
    fprintf(stderr, "%s: %s\n", client->name, why);
    return false;
}

/* Sends a request with the first `length` bytes of the value, and waits for its reply. */
static bool ask(struct client *client, enum kv_request request, size_t length)
{
    weft_op op = {0};
    weft_am_send(client->server, request, client->name, strlen(client->name), client->value, length,
                 &op);
    if (weft_wait(client->worker, &op, KV_TIMEOUT_MS) == WEFT_OK)
        weft_recv(client->worker, client->server, KV_TAG_REPLY, WEFT_TAG_EXACT, &client->reply,
                  sizeof client->reply, &op);
    if (weft_wait(client->worker, &op, KV_TIMEOUT_MS) != WEFT_OK)
        return fail(client, weft_last_error());
    if (client->reply.result == KV_NOT_FOUND)
        return fail(client, "no such name");
    return client->reply.result == KV_DONE || fail(client, "the server is out of memory");
}

static bool make_room(struct client *client, size_t length)
{
    char *room = realloc(client->value, length ? length : 1);
    if (!room)
        return fail(client, "out of memory");
    client->value = room;
    return true;
}

static bool set_value(struct client *client)
{
    size_t length = 0;
    for (size_t room = 4096; !feof(stdin); room *= 2) {
        if (!make_room(client, room))
            return false;
        length += fread(client->value + length, 1, room - length, stdin);
        if (ferror(stdin))
            return fail(client, "cannot read the value");
    }
    return ask(client, KV_SET, length);
}

static bool get_value(struct client *client)
{
    for (int try = 0; try < GET_TRIES; try++) {
        if (!ask(client, KV_FIND, 0) || !make_room(client, client->reply.length))
            return false;

        size_t length = client->reply.length;
        weft_op op = {0};
        weft_get(client->server, client->reply.key, 0, client->value, length, &op);
        if (weft_wait(client->worker, &op, KV_TIMEOUT_MS) == WEFT_ERR_ACCESS)
            continue; /* the value was replaced or deleted meanwhile */
        if (op.status != WEFT_OK)
            return fail(client, weft_last_error());
        return (fwrite(client->value, 1, length, stdout) == length && fflush(stdout) == 0) ||
               fail(client, "cannot write the value");
    }
    return fail(client, "the value keeps changing");
}

static bool delete_value(struct client *client)
{
    return ask(client, KV_DELETE, 0);
}

static bool run(struct client *client, const char *address, bool (*command)(struct client *client))
{
    if (weft_worker_open(NULL, &client->worker) != WEFT_OK ||
        weft_dial_wait(client->worker, address, NULL, &client->server) != WEFT_OK)
        return fail(client, weft_last_error());
    bool done = command(client);

    weft_op op = {0};
    weft_endpoint_close(client->server, &op);
    weft_wait(client->worker, &op, KV_TIMEOUT_MS);
    return done;
}

int main(int argc, char **argv)
{
    const char *verb = argc == 4 ? argv[2] : "";
    bool (*command)(struct client *) = strcmp(verb, "set") == 0      ? set_value
                                       : strcmp(verb, "get") == 0    ? get_value
                                       : strcmp(verb, "delete") == 0 ? delete_value
                                                                     : NULL;
    if (!command) {
        fprintf(stderr, "usage: %s HOST:PORT set|get|delete NAME\n", argv[0]);
        return 2;
    }
    struct client client = {.name = argv[3]};
    bool done = run(&client, argv[1], command);
    weft_worker_close(client.worker);
    free(client.value);
    return done ? 0 : 1;
}
