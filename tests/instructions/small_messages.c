/* Passes 8-byte messages between two workers over shm, for callgrind to count. Each counted_
 * function is one side's whole work for one message. Prints how many messages each saw. */
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

enum { WARM_UP = 2000, MESSAGES = 20000 };

static weft_worker *sender, *receiver;
static weft_endpoint *endpoint;
static weft_op send_op, receive_op;
static uint64_t sent, received;

#define COUNTED __attribute__((noinline, used))

static COUNTED void counted_tagged_send(void)
{
    weft_send(endpoint, 1, &sent, sizeof sent, &send_op);
}

static COUNTED void counted_tagged_receive(void)
{
    weft_recv(receiver, NULL, 1, WEFT_TAG_EXACT, &received, sizeof received, &receive_op);
    weft_progress(receiver);
}

static COUNTED void counted_active_send(void)
{
    weft_am_send(endpoint, 0, NULL, 0, &sent, sizeof sent, &send_op);
}

static COUNTED void counted_active_receive(void)
{
    weft_progress(receiver);
}

static COUNTED void counted_idle_round(void)
{
    weft_progress(sender);
}

static void count_message(void *context, const weft_message *message)
{
    (void)context;
    received += message->envelope.length == sizeof sent;
}

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "%s failed: %s\n", what, weft_last_error());
    exit(EXIT_FAILURE);
}

static void warm_up(void)
{
    for (unsigned i = 0; i < WARM_UP; i++) {
        weft_send(endpoint, 1, &sent, sizeof sent, &send_op);
        weft_recv(receiver, NULL, 1, WEFT_TAG_EXACT, &received, sizeof received, &receive_op);
        while (send_op.status == WEFT_PENDING || receive_op.status == WEFT_PENDING) {
            weft_progress(sender);
            weft_progress(receiver);
        }
        require(send_op.status == WEFT_OK && receive_op.status == WEFT_OK, "warming up");
    }
}

int main(void)
{
    weft_worker_options options = {.transports = "shm"};
    weft_address address;
    require(!weft_worker_open(&options, &sender) && !weft_worker_open(&options, &receiver) &&
                !weft_worker_address(receiver, &address) &&
                !weft_connect(sender, &address, &endpoint) &&
                !weft_am_set_handler(receiver, 0, &(weft_am_handler){.handle = count_message}),
            "setting up");
    warm_up();

    for (unsigned i = 0; i < MESSAGES; i++) {
        sent++;
        counted_tagged_send();
        counted_tagged_receive();
        require(send_op.status == WEFT_OK && received == sent, "a tagged message");
        sent++;
        counted_active_send();
        counted_active_receive();
        require(send_op.status == WEFT_OK && received == sent, "an active message");
        counted_idle_round();
    }
    printf("%d\n", MESSAGES);
    weft_worker_close(sender);
    weft_worker_close(receiver);
    return EXIT_SUCCESS;
}
