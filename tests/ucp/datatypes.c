/* Tagged messages between datatypes. */
#include "shapes.h"

/* Multiples of 36, so that every shape can have them. */
static const size_t lengths[] = {0, 36, 504, 540, 8172, 8208, 70020, 300024, 2 * MIB + 28};

enum way { EXPECTED, UNEXPECTED, PROBED, SYNCHRONOUS, WAYS };

static ucs_status_ptr_t send_data(struct data *from)
{
    return ucp_tag_send_nbx(a->ep, from->buffer, from->count, 1, &from->param);
}

static ucs_status_ptr_t receive_data(struct data *into)
{
    return ucp_tag_recv_nbx(b->worker, into->buffer, into->count, 1, EXACT, &into->param);
}

static ucs_status_t transfer(struct data *from, struct data *into, enum way way)
{
    note("%zu bytes from %s to %s, way %d", from->length, shape_names[from->shape],
         shape_names[into->shape], way);
    void *receive = way == EXPECTED ? receive_data(into) : NULL;
    void *send = way == SYNCHRONOUS
                     ? ucp_tag_send_sync_nbx(a->ep, from->buffer, from->count, 1, &from->param)
                     : send_data(from);
    if (way != EXPECTED) {
        await_arrival(1);
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message = ucp_tag_probe_nb(b->worker, 1, EXACT, way == PROBED, &info);
        assert_int_equal(info.length, from->length);
        receive = way == PROBED ? ucp_tag_msg_recv_nbx(b->worker, into->buffer, into->count,
                                                       message, &into->param)
                                : receive_data(into);
    }
    ucs_status_t status = finish(receive);
    DONE(send);
    assert_int_equal(from->starts, from->shape >= GENERIC);
    assert_int_equal(into->starts, into->shape >= GENERIC);
    data_free(from);
    return status;
}

static void check_pairing(enum shape from, enum shape to, size_t longest)
{
    for (size_t i = 0; i < COUNT(lengths) && lengths[i] <= longest; i++)
        for (enum way way = 0; way < WAYS; way++) {
            if (lengths[i] > MIB && from != to && way != (from + to) % WAYS)
                continue; /* for time */
            struct data *into = data_sink(to, lengths[i] + way % 2 * 36);
            OK(transfer(data_source(from, lengths[i]), into, way));
            data_check(into, lengths[i]);
        }
}

TEST(every_datatype_reaches_every_other)
{
    pair((struct setup){0});
    for (enum shape from = 0; from < SHAPES; from++)
        for (enum shape to = 0; to <= GENERIC; to++)
            check_pairing(from, to, SIZE_MAX);
}

TEST(a_type_that_packs_whole_elements_gets_whole_elements_to_unpack)
{
    pair((struct setup){0});
    check_pairing(RECORDS, RECORDS, SIZE_MAX);
    check_pairing(BYTES, RECORDS, 4 * KIB);
}

/* UCX cuts these where it likes. */
WEFT_TEST(a_type_that_needs_whole_elements_also_takes_long_contiguous_messages)
{
    pair((struct setup){0});
    check_pairing(BYTES, RECORDS, SIZE_MAX);
}

TEST(a_worker_sends_generic_types_to_itself)
{
    a = b = node_open((struct setup){0});
    a->ep = ep_to(a, a->address, NULL);
    check_pairing(RECORDS, RECORDS, SIZE_MAX);
    check_pairing(STINGY, PIECES, SIZE_MAX);
}

TEST(many_generic_messages_travel_at_once)
{
    pair((struct setup){0});
    enum { MESSAGES = 32 };
    struct data *from[MESSAGES], *into[MESSAGES];
    void *sends[MESSAGES], *receives[MESSAGES];
    for (size_t i = 0; i < MESSAGES; i++) {
        from[i] = data_source(RECORDS, lengths[i % COUNT(lengths)]);
        sends[i] = send_data(from[i]);
    }
    for (size_t i = 0; i < MESSAGES; i++)
        receives[i] = receive_data(into[i] = data_sink(RECORDS, from[i]->length));
    for (size_t i = 0; i < MESSAGES; i++) {
        DONE(receives[i]);
        DONE(sends[i]);
        data_check(into[i], from[i]->length);
        data_free(from[i]);
    }
}

TEST(a_truncated_receive_of_any_datatype_says_so_and_is_finished)
{
    pair((struct setup){0});
    for (enum shape to = WORDS; to <= GENERIC; to++)
        for (size_t row = 2; row < 2 * COUNT(lengths); row++) {
            size_t length = lengths[row / 2];
            struct data *into = data_sink(to, length - 36);
            STATUS(transfer(data_source(GENERIC, length), into, row % 2),
                   UCS_ERR_MESSAGE_TRUNCATED);
            data_free(into);
        }
}

/* UCX never finishes it. */
WEFT_TEST(a_canceled_generic_receive_is_finished_once)
{
    pair((struct setup){0});
    struct data *into = data_sink(GENERIC, MIB);
    void *receive = receive_data(into);
    ucp_request_cancel(b->worker, receive);
    STATUS(finish(receive), UCS_ERR_CANCELED);
    settle();
    assert_int_equal(into->starts, 1);
    data_check(into, 0);
}

/* UCX goes on using the state of a long one after it has finished it. */
WEFT_TEST(an_error_from_unpack_ends_that_receive_and_no_other)
{
    pair((struct setup){0});
    for (size_t row = 2; row < 2 * COUNT(lengths); row++) {
        struct data *into = data_sink(GENERIC, lengths[row / 2]);
        into->verdict = UCS_ERR_IO_ERROR;
        STATUS(transfer(data_source(GENERIC, into->length), into, row % 2), UCS_ERR_IO_ERROR);
        data_free(into);
        greet(a->ep, b);
    }
}

TEST(a_datatype_tells_its_packed_size)
{
    for (enum shape shape = WORDS; shape <= GENERIC; shape++) {
        struct data *data = data_source(shape, 3600);
        ucp_datatype_attr_t attributes = {.field_mask = UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE |
                                                        UCP_DATATYPE_ATTR_FIELD_BUFFER |
                                                        UCP_DATATYPE_ATTR_FIELD_COUNT,
                                          .buffer = data->buffer,
                                          .count = data->count};
        OK(ucp_dt_query(data->param.datatype, &attributes));
        assert_int_equal(attributes.packed_size, 3600);
        data_free(data);
    }
}

/* A type with no memory behind it: the pattern's first MiB again and again. */
enum { ENDLESS = 64 * MIB };
static size_t peak, endless_bytes;

static void *endless_unpack_start(void *context, void *buffer UNUSED, size_t count UNUSED)
{
    return context;
}

static void *endless_pack_start(void *context, const void *buffer UNUSED, size_t count UNUSED)
{
    return context;
}

static size_t endless_size(void *state UNUSED)
{
    return ENDLESS;
}

static void measure(size_t offset, size_t length)
{
    size_t now = offset / MIB != (offset + length) / MIB ? memory_in_use() : 0;
    peak = now > peak ? now : peak;
}

static size_t endless_pack(void *state UNUSED, size_t offset, void *into, size_t room)
{
    size_t length = room < ENDLESS - offset ? room : ENDLESS - offset;
    for (size_t done = 0, part; done < length; done += part) {
        size_t at = (offset + done) % MIB;
        part = MIB - at < length - done ? MIB - at : length - done;
        memcpy((char *)into + done, pattern() + at, part);
    }
    measure(offset, length);
    return length;
}

static ucs_status_t endless_unpack(void *state UNUSED, size_t offset, const void *from,
                                   size_t length)
{
    assert_true(length == 0 || *(const char *)from == pattern()[offset % MIB]);
    endless_bytes += length;
    measure(offset, length);
    return UCS_OK;
}

static void endless_finish(void *state UNUSED)
{
}

TEST(a_long_generic_message_is_never_held_whole)
{
    static const ucp_generic_dt_ops_t operations = {endless_pack_start, endless_unpack_start,
                                                    endless_size,       endless_pack,
                                                    endless_unpack,     endless_finish};
    pair((struct setup){0});
    struct data endless = {.param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .count = 1};
    OK(ucp_dt_create_generic(&operations, &endless, &endless.param.datatype));
    size_t before = memory_in_use();
    void *send = send_data(&endless);
    await_arrival(1);
    settle();
    DONE(receive_data(&endless));
    DONE(send);
    assert_int_equal(endless_bytes, ENDLESS);
    assert_in_range(peak, 1, before + ENDLESS / 4);
    ucp_dt_destroy(endless.param.datatype);
}
