/* Answers each client's text with the same in capitals, one client after another.
 *
 *   cc server.c -o server $(pkg-config --cflags --libs weft)
 *   ./server 127.0.0.1:4000 */
#include <ctype.h>
#include <stdio.h>
#include <weft.h>

enum { TAG_QUERY = 1, TAG_ANSWER = 2, TIMEOUT_MS = 5000 };

static weft_status answer(weft_worker *worker, weft_endpoint *client)
{
    char text[4096];
    weft_op op = {0};
    weft_recv(worker, client, TAG_QUERY, WEFT_TAG_EXACT, text, sizeof text, &op);
    if (weft_wait(worker, &op, TIMEOUT_MS) != WEFT_OK)
        return op.status;

    size_t length = op.received.length;
    for (size_t i = 0; i < length; i++)
        text[i] = (char)toupper((unsigned char)text[i]);
    weft_send(client, TAG_ANSWER, text, length, &op);
    return weft_wait(worker, &op, TIMEOUT_MS);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s HOST:PORT\n", argv[0]);
        return 2;
    }
    weft_worker *worker;
    if (weft_worker_open(NULL, &worker) != WEFT_OK) {
        fprintf(stderr, "%s\n", weft_last_error());
        return 1;
    }

    weft_listener *listener;
    if (weft_listen(worker, argv[1], NULL, &listener) == WEFT_OK) {
        printf("Listening on %s\n", weft_listener_address(listener));
        fflush(stdout);

        weft_endpoint *client;
        while (weft_accept_wait(listener, WEFT_FOREVER, &client) == WEFT_OK) {
            /* A client that fails or dies ends its own operations, and nothing else. */
            if (answer(worker, client) != WEFT_OK)
                fprintf(stderr, "a client failed: %s\n", weft_last_error());
            weft_endpoint_close(client, NULL); /* delivers the answer first */
        }
    }
    fprintf(stderr, "%s\n", weft_last_error());
    weft_worker_close(worker);
    return 1;
}
