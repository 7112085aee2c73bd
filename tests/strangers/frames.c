/* A peer that was let in sends frames that are wrong. It alone fails, with one line in the log. */
#include "talk.h"

#include <stdlib.h>

static const struct log_lines *lines;

/* The frame takes the place of a line of the script. */
static void check_fails(struct side *side, size_t line, const uint8_t *frame, size_t length,
                        weft_status status, const char *text)
{
    struct talk talk;
    unsigned before = lines->count;
    talk_open(&talk, side);
    talk_begin(&talk);
    talk_until(&talk, line);
    raw_send(&talk.raw, frame, length);
    talk_end(&talk);
    if (talk.endpoint)
        CHECK_STATUS(weft_endpoint_status(talk.endpoint), status);
    CHECK_CONTAINS(lines->last, text);
    talk_close(&talk);
    CHECK_EQUAL(lines->count, before + 1);
}

static size_t line_of(enum frame_type type)
{
    for (size_t line = 0; line < script_length; line++)
        if (script[line].bytes[0] == type)
            return line;
    check_failed("the script has no frame of type %d", type);
}

TEST(each_frame_cut_at_each_byte_fails_that_peer, .manual = true, .sides = 1)
{
    lines = capture_log();
    for (enum frame_type type = 1; type < FRAME_TYPE_COUNT; type++) {
        size_t line = line_of(type);
        for (size_t cut = 1; cut < script[line].head; cut++) {
            note("type %d cut at %zu", type, cut);
            check_fails(side, line, script[line].bytes, cut, WEFT_ERR_PROTOCOL, "protocol error");
        }
    }
}

static const struct {
    enum frame_type type, before; /* the frame of that type is said before this line */
    size_t at;                    /* with this byte changed, unless that is 0 */
    uint8_t value;
    const char *complaint;
} mistakes[] = {
    {FRAME_ACTIVE, FRAME_ACTIVE, 1, 200, "no handler is set for active message 200"},
    {FRAME_ACTIVE, FRAME_ACTIVE, 3, 4, "cut short or too long"},
    {FRAME_ACTIVE, FRAME_ACTIVE, 8, 0, "cut short or too long"},
    {FRAME_ACTIVE, FRAME_ACTIVE, 15, 255, "cut short or too long"},
    {FRAME_ACTIVE, FRAME_ACTIVE, 10, 17, "cut short or too long"},
    {FRAME_ANNOUNCE, FRAME_ANNOUNCE, 12, 1, "WEFT_AM_UNPLACED_MAX"},
    {FRAME_ANNOUNCE, FRAME_ANNOUNCE, 15, 255, "cut short or too long"},
    {FRAME_ANNOUNCE, FRAME_SLICE, 16, 8, "cut short or too long"},
    {FRAME_SLICE, FRAME_SLICE, 4, 2, "data that was not asked for"},
    {FRAME_OFFER, FRAME_WITHDRAW, 0, 0, "an offer whose id is in use"},
    {FRAME_SHOW, FRAME_SHOW, 31, 255, "a bad header"},
    {FRAME_SHOW, FRAME_MORE, 0, 0, "a message inside another"},
    {FRAME_TAKE, FRAME_FETCH, 1, 1, "a message that was not shown"},
    {FRAME_ACCUMULATE, FRAME_ACCUMULATE, 1, 200, "a bad accumulate"},
    {FRAME_ACCUMULATE, FRAME_ACCUMULATE, 1, WEFT_TYPE_UINT16, "a bad accumulate"},
    {FRAME_ACCUMULATE, FRAME_ACCUMULATE, 32, 0, "a bad accumulate"},
    {FRAME_PUT_LIST, FRAME_PUT_LIST, 2, LIST_ENTRIES + 1, "a bad list"},
    {FRAME_PUT_LIST, FRAME_PUT_LIST, 2, 0, "more bytes than it announced"},
    {FRAME_PUT_LIST, FRAME_PUT_LIST, 24, 24, "a bad list"},
    {FRAME_PUT_LIST, FRAME_PUT_LIST, 39, 255, "a bad list"},
    {FRAME_PUT_LIST, FRAME_MORE, 0, 0, "a message inside another"},
    {FRAME_GET_LIST, FRAME_GET_LIST, 2, 2, "a bad list"},
    {FRAME_GET_LIST, FRAME_GET_LIST, 40, 0, "a bad list"},
    {FRAME_GET_LIST, FRAME_GET_LIST, 43, 255, "a bad list"},
    {FRAME_TAGGED, FRAME_TAGGED, 4, 7, "more bytes than it announced"},
    {FRAME_TAGGED, FRAME_TAGGED, 7, 255, "too long"},
    {FRAME_TAGGED, FRAME_MORE, 0, 0, "a message inside another"},
    {FRAME_OFFER, FRAME_OFFER, 31, 255, "a bad offer"},
    {FRAME_OFFER, FRAME_OFFER, 4, 1, "a bad offer"},
    {FRAME_SLICE, FRAME_SLICE, 16, 1, "data that was not asked for"},
    {FRAME_DATA, FRAME_DATA, 16, 1, "data that was not asked for"},
    {FRAME_DATA, FRAME_DATA, 4, 9, "data that was not asked for"},
    {FRAME_DATA, FRAME_DATA, 8, 1, "data that was not asked for"},
    {FRAME_DATA, FRAME_DATA, 12, 1, "data that was not asked for"},
    {FRAME_MORE, FRAME_MORE, 1, 1, "more bytes than it announced"},
    {FRAME_MORE, FRAME_DATA, 0, 0, "more bytes than it announced"},
    {FRAME_ABORT, FRAME_DATA, 0, 0, "ABORT outside a body"},
    {FRAME_REPLY, FRAME_DATA, 2, 2, "a reply that fits no request"},
    {FRAME_REPLY, FRAME_FETCH, 0, 0, "a reply that fits no request"},
    {FRAME_DONE, FRAME_FETCH, 10, 3, "a fetch that fits no offer"},
    {FRAME_FETCH, FRAME_FETCH, 10, 3, "a fetch that fits no offer"},
    {FRAME_FETCH, FRAME_DATA, 1, 2, "a fetch that fits no offer"},
    {FRAME_ATOMIC, FRAME_ATOMIC, 1, 6, "a bad atomic"},
    {FRAME_ATOMIC, FRAME_ATOMIC, 2, 16, "a bad atomic"},
    {FRAME_ATTACHED, FRAME_DATA, 0, 0, "a bad answer to an attach"},
    {FRAME_CREDIT, FRAME_CREDIT, 8, 255, "bad credit"},
    {FRAME_RETURN, FRAME_RETURN, 7, 1, "credit that it did not have"},
    {FRAME_KEEP, FRAME_DATA, 0, 0, "a close that was not sent"},
    {FRAME_CLOSED, FRAME_KEEP, 0, 0, "a close that was not sent"},
    {FRAME_CLOSE, FRAME_CLOSED, 0, 0, "it closed twice"},
};

TEST(a_wrong_type_handler_length_or_id_fails_that_peer, .manual = true, .sides = 1)
{
    lines = capture_log();
    const uint8_t types[] = {0, FRAME_TYPE_COUNT, 255};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        check_fails(side, 2, &types[i], 1, WEFT_ERR_PROTOCOL, "an unknown frame");
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        note("mistake %zu", i);
        struct line line = script[line_of(mistakes[i].type)];
        if (mistakes[i].at)
            line.bytes[mistakes[i].at] = mistakes[i].value;
        check_fails(side, line_of(mistakes[i].before), line.bytes, line.length,
                    strstr(mistakes[i].complaint, "MAX") ? WEFT_ERR_LIMIT : WEFT_ERR_PROTOCOL,
                    mistakes[i].complaint);
    }
}

TEST(a_peer_that_asks_and_never_reads_fails, .manual = true, .sides = 1)
{
    lines = capture_log();
    struct line get = script[line_of(FRAME_GET)];
    struct talk talk;
    talk_open(&talk, side);
    talk_begin(&talk);
    get.bytes[25] = 0;
    get.bytes[27] = 1; /* 64 KiB, to fill the link soon */
    get.bytes[9] = 9;
    struct window window = window_open(side, REGISTERED, 64 * KIB, WEFT_ACCESS_READ,
                                       &(weft_region_options){.key = 9, .has_key = true});
    while (weft_endpoint_status(talk.endpoint) == WEFT_OK) {
        raw_send(&talk.raw, get.bytes, get.length);
        step(side);
    }
    CHECK_CONTAINS(weft_endpoint_error(talk.endpoint), "too many requests in flight");
    raw_close(&talk.raw);
    weft_progress(side->worker);
    window_close(&window);
    talk_close(&talk);
}

TEST(a_peer_that_ignores_its_credit_fails, .manual = true, .sides = 1)
{
    lines = capture_log();
    setenv("WEFT_RECEIVE_BUDGET", "64K", 1);
    struct line offer = script[line_of(FRAME_OFFER)];
    struct talk talk;
    talk_open(&talk, side);
    talk_begin(&talk);
    for (unsigned i = 1; i <= 1000; i++) {
        write_u64(offer.bytes + 32, i);
        raw_send(&talk.raw, offer.bytes, offer.length);
    }
    talk_end(&talk);
    CHECK_CONTAINS(weft_endpoint_error(talk.endpoint), "a message without credit");
    window_close(&talk.window);
}

/* Each message that is cut off frees its cost at once, and so calls for more credit. */
TEST(a_peer_that_never_reads_gets_no_more_credit, .manual = true, .sides = 1)
{
    lines = capture_log();
    struct line active = script[line_of(FRAME_ACTIVE)], abort = script[line_of(FRAME_ABORT)];
    write_u64(active.bytes + 8, ACTIVE_MAX);
    struct talk talk;
    talk_open(&talk, side);
    talk_begin(&talk);
    struct line get = script[line_of(FRAME_GET)];
    write_u64(write_u64(write_u64(get.bytes + 9, 9), 0), 16 * MIB); /* fills the link */
    struct window window = window_open(side, REGISTERED, 16 * MIB, WEFT_ACCESS_READ,
                                       &(weft_region_options){.key = 9, .has_key = true});
    raw_send(&talk.raw, get.bytes, get.length);
    for (unsigned i = 0; weft_endpoint_status(talk.endpoint) == WEFT_OK; i++) {
        CHECK_AT_MOST(i, 100000);
        raw_send(&talk.raw, active.bytes, active.length);
        raw_send(&talk.raw, abort.bytes, abort.length);
        weft_progress(side->worker);
    }
    CHECK_CONTAINS(weft_endpoint_error(talk.endpoint), "a message without credit");
    raw_close(&talk.raw);
    weft_progress(side->worker);
    window_close(&window);
    window_close(&talk.window);
}

TEST(a_peers_last_words_stay_on_one_line, .manual = true, .sides = 1)
{
    lines = capture_log();
    static const uint8_t bye[] = "?\x12\0\0\0\0\0\0\0\0a\nweft[1]: \x1b[2J%s";
    uint8_t frame[sizeof bye];
    memcpy(frame, bye, sizeof bye);
    frame[0] = FRAME_BYE;
    check_fails(side, 2, frame, sizeof frame, WEFT_ERR_PROTOCOL, "a?weft[1]: ?[2J%s");
}
