/* A tcp stream that is split, ended or given a bad length at each byte. */
#include "talk.h"

/* The script before KEEP, as it travels. Returns its length. */
static size_t write_stream(uint8_t stream[2048])
{
    uint8_t *at = stream;
    for (const struct line *line = script; line->bytes[0] != FRAME_KEEP; line++)
        if (!line->last_word)
            at = write_bytes(write_u32(at, (uint32_t)line->length), line->bytes, line->length);
    return (size_t)(at - stream);
}

static void send_piece(struct talk *talk, const uint8_t *bytes, size_t length)
{
    CHECK(send(talk->raw.fd, bytes, length, MSG_NOSIGNAL) == (ssize_t)length);
    step(talk->side);
}

static void hang_up(struct talk *talk)
{
    shutdown(talk->raw.fd, SHUT_WR);
    talk_end(talk);
    CHECK_STATUS(weft_endpoint_close(talk->endpoint, NULL), WEFT_ERR_PEER_LOST);
}

TEST(a_split_at_any_byte_changes_nothing, .manual = true, .sides = 1)
{
    capture_log();
    uint8_t stream[2048];
    size_t length = write_stream(stream);
    struct talk talk;
    talk_open(&talk, side);
    for (size_t split = 0; split < length; split++) {
        note("split at %zu", split);
        talk_begin(&talk);
        for (size_t at = 0, piece; at < length; at += piece) {
            piece = !split ? 1 : !at ? split : length - split;
            send_piece(&talk, stream + at, piece);
        }
        talk_check_effect(&talk);
        hang_up(&talk);
    }
    talk_close(&talk);
}

TEST(an_end_at_any_byte_is_a_lost_peer, .manual = true, .sides = 1)
{
    capture_log();
    uint8_t stream[2048];
    size_t length = write_stream(stream);
    struct talk talk;
    talk_open(&talk, side);
    for (size_t end = 1; end < length; end++) {
        note("end at %zu", end);
        talk_begin(&talk);
        send_piece(&talk, stream, end);
        hang_up(&talk);
    }
    talk_close(&talk);
}

TEST(an_impossible_length_fails_that_peer, .manual = true, .sides = 1)
{
    const struct log_lines *lines = capture_log();
    const uint32_t lengths[] = {0, 2 * MIB, INT32_MAX, UINT32_MAX};
    struct talk talk;
    talk_open(&talk, side);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        uint8_t prefix[4];
        write_u32(prefix, lengths[i]);
        talk_begin(&talk);
        send_piece(&talk, prefix, sizeof prefix);
        talk_end(&talk);
        CHECK_STATUS(weft_endpoint_close(talk.endpoint, NULL), WEFT_ERR_PROTOCOL);
        CHECK_EQUAL(lines->count, i + 1);
    }
    talk_close(&talk);
}
