/* The example server with a worker for each thread, all behind one port.
 *
 *   cc threaded-server.c -o threaded-server -pthread $(pkg-config --cflags --libs weft)
 *   ./threaded-server 127.0.0.1:4000
 *
 * The main thread listens, and puts each request in a pipe. Whichever thread is free takes it, and
 * accepts the client onto its own worker. No worker is shared, so none needs a lock. */
#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <weft.h>

enum { THREADS = 4, TAG_QUERY = 1, TAG_ANSWER = 2, TIMEOUT_MS = 5000 };

static int requests[2];

static _Noreturn void fail(const char *text)
{
    fprintf(stderr, "%s\n", text);
    exit(1);
}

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

static void *serve(void *worker)
{
    for (void *request; read(requests[0], &request, sizeof request) > 0;) {
        weft_endpoint *client;
        if (weft_accept_on(worker, request, NULL, 0, &client) != WEFT_OK ||
            answer(worker, client) != WEFT_OK)
            fprintf(stderr, "a client failed: %s\n", weft_last_error());

        /* This worker makes no progress while we read the pipe, so see the close through. */
        weft_op op = {0};
        weft_endpoint_close(client, &op);
        weft_wait(worker, &op, TIMEOUT_MS);
    }
    return NULL;
}

static weft_worker *open_worker(void)
{
    weft_worker *worker;
    if (weft_worker_open(NULL, &worker) != WEFT_OK)
        fail(weft_last_error());
    return worker;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s HOST:PORT\n", argv[0]);
        return 2;
    }
    weft_listener *listener;
    if (weft_listen(open_worker(), argv[1], NULL, &listener) != WEFT_OK)
        fail(weft_last_error());
    if (pipe(requests) != 0)
        fail("cannot make a pipe");
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, serve, open_worker()) != 0)
            fail("cannot start a thread");
    }
    printf("Listening on %s\n", weft_listener_address(listener));
    fflush(stdout);

    /* Waiting here is also the progress that sends accepted clients on to their workers. */
    for (weft_request *request; weft_listener_next(listener, WEFT_FOREVER, &request) == WEFT_OK;)
        if (write(requests[1], &request, sizeof(void *)) < 0)
            fail("cannot write to the pipe");
    fail(weft_last_error());
}
