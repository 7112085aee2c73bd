/* Sends a text to the example server and prints its answer.
 *
 *   cc client.c -o client $(pkg-config --cflags --libs weft)
 *   ./client 127.0.0.1:4000 hello */
#include <stdio.h>
#include <string.h>
#include <weft.h>

enum { TAG_QUERY = 1, TAG_ANSWER = 2, TIMEOUT_MS = 5000 };

static int ask(weft_worker *worker, const char *address, const char *query)
{
    weft_endpoint *server;
    if (weft_dial_wait(worker, address, NULL, &server) != WEFT_OK) {
        fprintf(stderr, "%s\n", weft_last_error());
        return 1;
    }

    char text[4096];
    weft_op op = {0};
    weft_send(server, TAG_QUERY, query, strlen(query), &op);
    if (weft_wait(worker, &op, TIMEOUT_MS) == WEFT_OK)
        weft_recv(worker, server, TAG_ANSWER, WEFT_TAG_EXACT, text, sizeof text, &op);
    if (weft_wait(worker, &op, TIMEOUT_MS) != WEFT_OK) {
        fprintf(stderr, "no answer: %s\n", weft_last_error());
        return 1;
    }

    weft_endpoint_info info;
    weft_endpoint_query(server, &info);
    printf("%.*s (over %s)\n", (int)op.received.length, text, info.transport);

    weft_endpoint_close(server, &op);
    weft_wait(worker, &op, TIMEOUT_MS);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s HOST:PORT TEXT\n", argv[0]);
        return 2;
    }
    weft_worker *worker;
    if (weft_worker_open(NULL, &worker) != WEFT_OK) {
        fprintf(stderr, "%s\n", weft_last_error());
        return 1;
    }
    int status = ask(worker, argv[1], argv[2]);
    weft_worker_close(worker);
    return status;
}
