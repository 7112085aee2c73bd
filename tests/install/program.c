/* A user's program, in C that is also C++: it sends a message between two workers, and prints the
 * transport that carried it and why rc cannot be used. */
#include <weft.h>

#include <stdio.h>
#include <string.h>

enum { TAG = 1, TIMEOUT_MS = 30000 };

/* Weft has a function of this name inside. */
void peer_stop(void);
void peer_stop(void)
{
    fprintf(stderr, "%s\n", weft_last_error());
}

static void show_rc(void *context, const weft_device_info *device)
{
    (void)context;
    if (strcmp(device->transport, "rc") == 0)
        printf("rc: %s\n", device->detail);
}

int main(void)
{
    static weft_worker_options threaded;
    static weft_op sent, received;
    static char text[8];
    weft_worker *sender, *receiver;
    weft_address address;
    weft_endpoint *endpoint;
    weft_endpoint_info info;

    threaded.progress_thread = true;
    if (weft_worker_open(&threaded, &sender) != WEFT_OK ||
        weft_worker_open(NULL, &receiver) != WEFT_OK ||
        weft_worker_address(receiver, &address) != WEFT_OK ||
        weft_connect(sender, &address, &endpoint) != WEFT_OK) {
        peer_stop();
        return 1;
    }
    weft_send(endpoint, TAG, "hello", sizeof "hello", &sent);
    weft_recv(receiver, NULL, TAG, WEFT_TAG_EXACT, text, sizeof text, &received);
    if (weft_wait(receiver, &received, TIMEOUT_MS) != WEFT_OK)
        return 1;
    weft_endpoint_query(endpoint, &info);
    printf("%s over %s from Weft %s\n", text, info.transport, weft_version());
    weft_worker_devices(sender, show_rc, NULL);
    weft_worker_close(sender);
    weft_worker_close(receiver);
    return 0;
}
