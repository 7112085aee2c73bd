/* The owner of the puppet's worker. Each buffer has its exact size and is freed when its operation
 * ends, so AddressSanitizer sees any byte out of place or time. */
#include "puppet.h"

enum { SLOTS = 12, KEPT_MAX = 4, PLACED_MAX = 1 << 16 };

struct slot {
    weft_op op;
    bool open;
    uint8_t *buffer;
    struct iovec pieces[2];
};

static struct {
    weft_worker *worker;
    weft_endpoint *endpoint; /* NULL once closed */
    struct slot slots[SLOTS];
    weft_message *kept[KEPT_MAX];
    unsigned kept_count, failures;
    unsigned placed;
    weft_region *regions[2];
    uint8_t *memory[2], *lent;
} program;

static void ended(weft_op *op)
{
    struct slot *slot = op->context;
    REQUIRE(slot->open && op->status != WEFT_PENDING && op->status != WEFT_ERR_AGAIN);
    slot->open = false;
    free(slot->buffer);
}

static void on_failure(void *context, weft_endpoint *endpoint, weft_status cause)
{
    (void)context;
    REQUIRE(cause < 0 && ++program.failures == 1);
    require_message(weft_endpoint_error(endpoint));
}

static void touch(const void *bytes, size_t length)
{
    free(exact_copy(bytes, length));
}

static void handle(void *context, const weft_message *message)
{
    (void)context;
    touch(message->header, message->header_length);
    touch(message->payload, message->envelope.length);
    if (message->envelope.tag == 2 && program.kept_count < KEPT_MAX)
        program.kept[program.kept_count++] = weft_am_keep(message);
    if (message->envelope.flags & WEFT_PLACED) {
        REQUIRE(program.placed--);
        free((void *)message->payload);
    }
}

static void *place(void *context, const weft_message *message)
{
    (void)context;
    size_t length = message->envelope.length;
    void *buffer = length <= PLACED_MAX ? malloc(length) : NULL;
    program.placed += buffer != NULL;
    return buffer;
}

static void abandon(void *context, void *buffer)
{
    (void)context;
    REQUIRE(program.placed--);
    free(buffer);
}

static void on_put(void *context, const weft_envelope *put, uint64_t offset)
{
    touch((uint8_t *)context + offset, put->length);
}

static bool take(weft_op *op, weft_message *message)
{
    (void)op;
    bool more = program.kept_count < KEPT_MAX;
    if (more)
        program.kept[program.kept_count++] = message;
    else
        weft_message_release(message);
    return more;
}

void program_start(weft_worker *worker, weft_endpoint *endpoint)
{
    memset(&program, 0, sizeof program);
    program.worker = worker;
    program.endpoint = endpoint;
    weft_endpoint_on_failure(endpoint, on_failure, NULL);
    for (unsigned id = 0; id < 3; id++)
        weft_am_set_handler(worker, id,
                            &(weft_am_handler){handle, id == 1 ? place : NULL, abandon, NULL, {0}});

    /* The second may only be read, and is checked at the end. */
    for (unsigned i = 0; i < 2; i++) {
        program.memory[i] = calloc(PUPPET_REGION, 1);
        weft_region_options options = {
            .on_put = on_put, .context = program.memory[i], .key = PUPPET_KEY + i, .has_key = true};
        REQUIRE(weft_region_register(worker, program.memory[i], PUPPET_REGION,
                                     i ? WEFT_ACCESS_READ : WEFT_ACCESS_ALL, &options,
                                     &program.regions[i]) == WEFT_OK);
    }
    memset(program.memory[1], 0x5a, PUPPET_REGION);
    weft_region *lent;
    program.lent = calloc(4096, 1);
    REQUIRE(weft_region_register(worker, program.lent, 4096, WEFT_ACCESS_READ, NULL, &lent) ==
            WEFT_OK);
}

static weft_status start_local(unsigned call, unsigned plan, struct slot *slot, size_t count)
{
    weft_filter filter = {.source = plan & 4 ? program.endpoint : NULL,
                          .tag = plan % 4,
                          .mask = plan & 8 ? WEFT_TAG_EXACT : 0};
    if (call == 0)
        return weft_claim_each(program.worker, &filter, take, &slot->op);
    weft_message *message = NULL;
    if (call == 1 && program.kept_count && !program.kept[program.kept_count - 1]->header)
        message = program.kept[--program.kept_count];
    else if (call == 1)
        weft_claim(program.worker, &filter, &message);
    return message ? weft_message_recv(message, slot->pieces, count, &slot->op)
                   : weft_recvv(program.worker, &filter, slot->pieces, count, &slot->op);
}

static weft_status accumulate(struct slot *slot, weft_key key, size_t length, unsigned plan,
                              struct reader *input)
{
    weft_accumulation what = {.type = (weft_type)(plan % 16),
                              .reduction = (weft_reduction)(read_u8(input) % 19),
                              .operands = slot->buffer,
                              .compares = slot->buffer,
                              .old = plan & 128 ? slot->buffer : NULL};
    size_t width = weft_accumulate_width(what.type, what.reduction);
    what.count = width ? length / width : 0;
    return weft_accumulate(program.endpoint, key, read_amount(input), &what, &slot->op);
}

static weft_status start(unsigned call, struct slot *slot, size_t length, struct reader *input)
{
    weft_endpoint *to = program.endpoint;
    weft_op *op = &slot->op;
    unsigned plan = read_u8(input);
    size_t count = plan & 128 ? 2 : 1, first = length / count;
    slot->pieces[0] = (struct iovec){slot->buffer, first};
    slot->pieces[1] = (struct iovec){slot->buffer + first, length - first};
    weft_key key = PUPPET_KEY + plan / 16 % 3;
    switch (to ? call : call % 4) {
    case 4:
        return weft_sendv(to, 0, slot->pieces, count, &(weft_send_options){.flags = plan & 7}, op);
    case 5:
        return weft_send(to, 0, program.lent, length, op);
    case 6:
        return weft_am_send(to, 0, slot->buffer, length % 64, slot->buffer, length, op);
    case 7:
        return weft_put_with(to, key, read_amount(input), slot->buffer, length,
                             &(weft_send_options){.flags = plan & (WEFT_LOCAL | WEFT_WITH_DATA)},
                             op);
    case 8:
        return weft_get(to, key, read_amount(input), slot->buffer, length, op);
    case 9:
        if (plan & 64)
            return accumulate(slot, key, length, plan, input);
        return weft_atomic64(to, key, read_amount(input), (weft_atomic)(plan % 6), 1, 0,
                             length >= 8 ? (uint64_t *)slot->buffer : NULL, op);
    case 10:
        return weft_key_import(to, key, op);
    case 11:
        return weft_flush(to, op);
    case 12:
        program.endpoint = NULL;
        return weft_endpoint_close(to, op);
    default:
        return start_local(call % 4, plan, slot, count);
    }
}

static void call_without_operation(unsigned call)
{
    weft_endpoint *to = program.endpoint;
    if (call == 0 && program.kept_count) {
        weft_message_release(program.kept[--program.kept_count]);
    } else if (call == 1) {
        weft_region_close(program.regions[0]);
        program.regions[0] = NULL;
        free(program.memory[0]);
        program.memory[0] = NULL;
    } else if (call == 2 && to) {
        weft_fence(to);
    } else if (call == 3 && to) {
        weft_send(to, 0, "try", 3, NULL);
    } else if (call == 4 && to) {
        weft_put(to, PUPPET_KEY, 0, "try", 3, NULL);
    } else if (call == 6) {
        weft_discard(program.worker, &(weft_filter){.channel = program.kept_count % 2});
    } else if (call == 7 && to) {
        weft_am_send(to, 0, "try", 3, "try", 3, NULL);
    } else if (call == 5 && to) {
        weft_atomic64(to, PUPPET_KEY, 0, WEFT_ATOMIC_XOR, 1, 0, NULL, NULL);
    }
}

void program_step(struct reader *input)
{
    unsigned choice = read_u8(input), call = choice / SLOTS;
    struct slot *slot = &program.slots[choice % SLOTS];
    if (call > 12) {
        call_without_operation(choice % 8);
    } else if (slot->open) {
        weft_cancel(program.worker, &slot->op);
    } else {
        size_t length = read_amount(input) % 4096;
        *slot = (struct slot){.op = {.callback = ended, .context = slot},
                              .open = true,
                              .buffer = calloc(length ? length : 1, 1)};
        if (start(call, slot, length, input) != WEFT_PENDING)
            ended(&slot->op);
    }
}

void program_finish(void)
{
    for (unsigned i = 0; i < SLOTS; i++)
        REQUIRE(!program.slots[i].open);
    REQUIRE(!program.placed);
    REQUIRE(program.memory[1][0] == 0x5a);
    REQUIRE(memcmp(program.memory[1], program.memory[1] + 1, PUPPET_REGION - 1) == 0);
    free(program.memory[0]);
    free(program.memory[1]);
    free(program.lent);
}
