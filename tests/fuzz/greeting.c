/* A real client and a real server greet each other, and the input changes each frame on its way.
 * Neither may accept the other unless both hold the same key and saw the same ids. */
#include "greeting/greeting.h"
#include "fuzz.h"

struct frame {
    uint8_t bytes[2 * GREETING_FRAME_MAX];
    size_t length;
    uint8_t *arrived;
    bool changed;
};

/* Flips bytes, and cuts or extends the frame, or replaces it whole. */
static const uint8_t *carry(struct frame *frame, size_t length, struct reader *input)
{
    REQUIRE(length <= GREETING_FRAME_MAX);
    unsigned plan = read_u8(input);
    frame->length = plan & 8 ? read_u16(input) % sizeof frame->bytes : length;
    if (plan & 16)
        read_into(input, frame->bytes, min_size(frame->length, input->remaining));
    for (unsigned flips = plan & 7; flips; flips--) {
        size_t at = read_u8(input);
        frame->bytes[at] ^= read_u8(input);
    }
    frame->changed |= (plan & 31) != 0;
    free(frame->arrived);
    return frame->arrived = exact_copy(frame->bytes, frame->length);
}

static void check_data(struct private_data data, const struct frame *frame)
{
    REQUIRE(data.length <= WEFT_PRIVATE_DATA_MAX);
    REQUIRE(!data.length || data.bytes + data.length == frame->arrived + frame->length);
}

/* Returns true if the client would follow. Both sides must then have the same key for the ticket.
 */
static bool redirect(const struct greeting *server, const struct greeting *client,
                     const struct secret *key, const struct locator *locator, struct frame *frame,
                     struct reader *input, struct cause *cause)
{
    struct redirect sent = {.ticket = 5, .locator = *locator}, got;
    const uint8_t *bytes =
        carry(frame, greeting_write_redirect(server, key, &sent, frame->bytes), input);
    bool recognised = greeting_is_redirect(bytes, frame->length);
    if (greeting_read_redirect(client, key, bytes, frame->length, &got, cause) != WEFT_OK)
        return false;
    REQUIRE(recognised && got.ticket && got.locator.worker_id && got.locator.length <= LOCATOR_MAX);
    struct secret ours = greeting_ticket_key(server, key),
                  theirs = greeting_ticket_key(client, key);
    REQUIRE(!memcmp(&ours, &theirs, sizeof ours) && memcmp(&ours, key, sizeof ours) != 0);
    return true;
}

/* Returns true if both sides came to a welcome or a redirect. */
static bool greet(unsigned plan, struct frame *frame, struct reader *input, struct cause *cause)
{
    static const struct secret client_secret = {{1}}, server_secret = {{2}}, wrong = {{3}};
    static const uint8_t private[WEFT_PRIVATE_DATA_MAX];
    bool dials = plan & 1, has_key = !(plan & 2);
    const struct secret *pass = has_key ? &server_secret : &wrong;
    struct greeting server = {.server_id = 2, .listener = dials ? 9 : 0, .keyed = plan & 4};
    struct greeting client = {.client_id = 1, .server_id = dials ? 0 : 2};
    struct locator locator = {.length = plan & 8 ? LOCATOR_MAX : 8};
    struct private_data data = {private, plan & 16 ? sizeof private : 0}, got;

    const uint8_t *bytes = carry(frame, greeting_write_hello(&client, frame->bytes), input);
    if (greeting_read_hello(&server, bytes, frame->length, cause) != WEFT_OK)
        return false;

    bytes = carry(frame, greeting_write_challenge(&server, &server_secret, &locator, frame->bytes),
                  input);
    if (greeting_read_challenge(&client, bytes, frame->length, &locator, cause) != WEFT_OK)
        return false;
    REQUIRE(locator.length <= LOCATOR_MAX && client.server_id);
    REQUIRE(!identity_fits(&client.other, &wrong));

    bytes = carry(frame, greeting_write_proof(&client, &client_secret, pass, data, frame->bytes),
                  input);
    bool admitted =
        greeting_read_proof(&server, &server_secret, bytes, frame->length, &got, cause) == WEFT_OK;
    if (admitted) {
        check_data(got, frame);
        REQUIRE(has_key && server.client_id == client.client_id);
        REQUIRE(server.server_id == client.server_id && server.listener == client.listener);
    }

    if (admitted && plan & 32)
        return redirect(&server, &client, pass, &locator, frame, input, cause);

    enum verdict verdict = admitted ? VERDICT_WELCOME : VERDICT_DENIED;
    bytes = carry(
        frame, greeting_write_verdict(&server, verdict, &server_secret, data, frame->bytes), input);
    bool welcomed =
        greeting_read_verdict(&client, pass, bytes, frame->length, &got, cause) == WEFT_OK;
    check_data(got, frame);
    REQUIRE(!welcomed || admitted);
    return welcomed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader input = reader_of(data, size);
    struct frame frame = {0};
    struct cause cause;
    unsigned plan = read_u8(&input);
    if (!greet(plan, &frame, &input, &cause)) {
        REQUIRE(frame.changed || plan & 2);
        require_message(cause.text);
    }
    free(frame.arrived);
    return 0;
}
