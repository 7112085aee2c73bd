/* Moves a language model's paged KV cache from a prefill process to a decode process.
 *
 * For each request the decoder names free pages of its pool. The prefill puts those pages of every
 * layer as one list, whose notification tells the decoder that all are there. It keeps its own copy
 * until the decoder is done. If that one dies, the next gets the request again, so a request may
 * come twice, but is never lost.
 *
 *   cc kv-cache.c -o kv-cache $(pkg-config --cflags --libs weft)
 *   ./kv-cache prefill 127.0.0.1:4000 10000
 *   ./kv-cache decode 127.0.0.1:4000       (kill it, and start it again) */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft.h>

enum { LAYERS = 16, POOL_PAGES = 128, PAGE_WORDS = 1024, REQUEST_PAGES = 32, TIMEOUT_MS = 60000 };
enum { TAG_REQUEST = 1, TAG_GRANT = 2, TAG_DONE = 3 };

struct request {
    uint32_t id, page_count;
};

struct grant {
    weft_key key;
    uint32_t pages[REQUEST_PAGES];
};

static uint64_t pool[LAYERS][POOL_PAGES][PAGE_WORDS];
static weft_worker *worker;
static weft_endpoint *peer;

/* ---- Stand-ins for the page allocator and the model ---- */

static void choose_pages(struct request request, uint32_t odd_step, uint32_t *pages)
{
    for (uint32_t i = 0; i < request.page_count; i++)
        pages[i] = (request.id + i) * odd_step % POOL_PAGES;
}

static void compute(struct request request, uint32_t layer, uint32_t index, uint64_t *page)
{
    for (uint32_t word = 0; word < PAGE_WORDS; word++)
        page[word] = (uint64_t)request.id << 32 | layer << 24 | index << 16 | word;
}

static bool is_whole(struct request request, const uint32_t *pages)
{
    uint64_t expected[PAGE_WORDS];
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        for (uint32_t i = 0; i < request.page_count; i++) {
            compute(request, layer, i, expected);
            if (memcmp(pool[layer][pages[i]], expected, sizeof expected) != 0)
                return false;
        }
    }
    return true;
}

/* ---- Both sides. The functions that return text return what went wrong, or NULL. ---- */

static bool send_message(uint64_t tag, const void *bytes, size_t length)
{
    weft_op op = {0};
    weft_send(peer, tag, bytes, length, &op);
    return weft_wait(worker, &op, TIMEOUT_MS) == WEFT_OK;
}

static weft_status receive_message(uint64_t tag, void *bytes, size_t length, int timeout_ms)
{
    weft_op op = {0};
    weft_recv(worker, peer, tag, WEFT_TAG_EXACT, bytes, length, &op);
    return weft_wait(worker, &op, timeout_ms);
}

/* ---- Prefill ---- */

static bool hand_over(struct request request, const uint32_t *pages)
{
    struct grant grant = {0};
    if (!send_message(TAG_REQUEST, &request, sizeof request) ||
        receive_message(TAG_GRANT, &grant, sizeof grant, TIMEOUT_MS) != WEFT_OK)
        return false;

    /* Weft checks the decoder's page numbers against its region before any byte moves. */
    weft_block blocks[LAYERS * REQUEST_PAGES];
    size_t count = 0, size = sizeof pool[0][0];
    for (uint64_t layer = 0; layer < LAYERS; layer++)
        for (uint32_t i = 0; i < request.page_count; i++)
            blocks[count++] = (weft_block){.offset = (layer * POOL_PAGES + grant.pages[i]) * size,
                                           .buffer = pool[layer][pages[i]],
                                           .length = size};
    weft_send_options notify = {.flags = WEFT_WITH_DATA, .data = request.id};
    weft_op op = {0};
    weft_put_list(peer, grant.key, blocks, count, &notify, &op);
    return weft_wait(worker, &op, TIMEOUT_MS) == WEFT_OK &&
           receive_message(TAG_DONE, NULL, 0, TIMEOUT_MS) == WEFT_OK;
}

static const char *prefill(const char *address, uint32_t requests)
{
    weft_listener *listener;
    if (weft_listen(worker, address, NULL, &listener) != WEFT_OK)
        return weft_last_error();
    printf("Listening on %s\n", weft_listener_address(listener));

    for (uint32_t id = 1; id <= requests; id++) {
        struct request request = {id, .page_count = 1 + id * 13 % REQUEST_PAGES};
        uint32_t pages[REQUEST_PAGES];
        choose_pages(request, 37, pages);
        for (uint32_t layer = 0; layer < LAYERS; layer++)
            for (uint32_t i = 0; i < request.page_count; i++)
                compute(request, layer, i, pool[layer][pages[i]]);

        while (!peer || !hand_over(request, pages)) {
            if (peer) {
                printf("Request %" PRIu32 " waits for a new decoder: %s\n", id, weft_last_error());
                weft_endpoint_abort(peer);
                weft_endpoint_close(peer, NULL);
            }
            if (weft_accept_wait(listener, WEFT_FOREVER, &peer) != WEFT_OK)
                return weft_last_error();
        }
    }
    printf("Handed over %" PRIu32 " requests\n", requests);
    weft_op op = {0};
    weft_endpoint_close(peer, &op);
    weft_wait(worker, &op, TIMEOUT_MS); /* every request is done, whatever comes of this */
    return NULL;
}

/* ---- Decode ---- */

static uint64_t landed; /* the id of the last request whose pages have all come */

static void note_landing(void *context, const weft_envelope *put, uint64_t offset)
{
    (void)context;
    (void)offset;
    landed = put->data;
}

static const char *take_over(struct request request, weft_key key)
{
    if (request.page_count > REQUEST_PAGES)
        return "a request has too many pages";
    struct grant grant = {.key = key};
    choose_pages(request, 91, grant.pages);
    if (!send_message(TAG_GRANT, &grant, sizeof grant))
        return weft_last_error();

    while (landed != request.id) {
        if (weft_endpoint_status(peer) != WEFT_OK)
            return weft_endpoint_error(peer);
        weft_worker_wait(worker, WEFT_FOREVER);
    }
    if (!is_whole(request, grant.pages))
        return "a request came with wrong data";
    printf("Request %" PRIu32 " is whole: %" PRIu32 " pages in each of %d layers\n", request.id,
           request.page_count, LAYERS);
    return send_message(TAG_DONE, NULL, 0) ? NULL : weft_last_error();
}

static const char *decode(const char *address)
{
    weft_region_options options = {.on_put = note_landing};
    weft_region *region;
    if (weft_region_register(worker, pool, sizeof pool, WEFT_ACCESS_WRITE, &options, &region) !=
            WEFT_OK ||
        weft_dial_wait(worker, address, NULL, &peer) != WEFT_OK)
        return weft_last_error();

    const char *problem = NULL;
    while (!problem) {
        struct request request = {0};
        weft_status status = receive_message(TAG_REQUEST, &request, sizeof request, WEFT_FOREVER);
        if (status == WEFT_ERR_CLOSED)
            break;
        problem =
            status == WEFT_OK ? take_over(request, weft_region_key(region)) : weft_last_error();
    }
    return problem;
}

int main(int argc, char **argv)
{
    char *rest = NULL;
    long requests = argc == 4 && strcmp(argv[1], "prefill") == 0 ? strtol(argv[3], &rest, 10) : 0;
    bool prefills = requests > 0 && requests <= INT32_MAX && !*rest;
    if (!prefills && (argc != 3 || strcmp(argv[1], "decode") != 0)) {
        fprintf(stderr, "usage: %s prefill HOST:PORT REQUESTS\n       %s decode HOST:PORT\n",
                argv[0], argv[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    const char *problem;
    if (weft_worker_open(NULL, &worker) != WEFT_OK)
        problem = weft_last_error();
    else
        problem = prefills ? prefill(argv[2], (uint32_t)requests) : decode(argv[2]);
    if (problem)
        fprintf(stderr, "%s: %s\n", argv[1], problem);
    weft_worker_close(worker);
    return problem ? 1 : 0;
}
