/* The datatypes of shapes.h. */
#include "shapes.h"

const char *const shape_names[SHAPES] = {"bytes",   "words",  "pieces",
                                         "generic", "stingy", "records"};

static void *start_unpack(void *context, void *buffer, size_t count)
{
    struct data *data = context;
    assert_true(buffer == data->buffer && count == data->count);
    data->starts++;
    return data;
}

static void *start_pack(void *context, const void *buffer, size_t count)
{
    return start_unpack(context, (void *)buffer, count);
}

static size_t packed_size(void *state)
{
    const struct data *data = state;
    assert_true(data->starts > data->finishes);
    return data->length;
}

/* The last end of an element at or before `offset`. */
static size_t record_boundary(size_t offset)
{
    return offset % 9 ? offset - offset % 9 + 1 : offset;
}

static size_t pack(void *state, size_t offset, void *into, size_t room)
{
    const struct data *data = state;
    assert_true(offset <= packed_size(state));
    size_t length = room < data->length - offset ? room : data->length - offset;
    if (data->shape == STINGY && length > 4000)
        length -= 1 + offset % 1000;
    if (data->shape == RECORDS) {
        assert_int_equal(record_boundary(offset), offset);
        length = record_boundary(offset + length) - offset;
    }
    if (length > 0)
        memcpy(into, data->bytes + offset, length);
    return length;
}

static ucs_status_t unpack(void *state, size_t offset, const void *from, size_t length)
{
    struct data *data = state;
    size_t end = offset + length;
    assert_true(end <= packed_size(state));
    if (data->shape == RECORDS &&
        (record_boundary(offset) != offset || record_boundary(end) != end))
        return UCS_ERR_MESSAGE_TRUNCATED;
    if (length > 0)
        memcpy(data->bytes + offset, from, length);
    data->unpacked += length;
    return data->verdict;
}

static void finish_state(void *state)
{
    struct data *data = state;
    assert_true(++data->finishes <= data->starts);
}

/* The pieces lie in memory in the opposite order. */
static void cut(struct data *data)
{
    size_t left = data->length;
    for (size_t i = 0; i < COUNT(data->pieces); i++) {
        size_t length = i % 3 == 0 ? 0 : i % 3 == 1 ? i : data->length / 20;
        if (length > left || i == COUNT(data->pieces) - 1)
            length = left;
        left -= length;
        data->pieces[i] = (ucp_dt_iov_t){data->bytes + left, length};
    }
    data->buffer = data->pieces;
    data->count = COUNT(data->pieces);
}

struct data *data_sink(enum shape shape, size_t length)
{
    static const ucp_generic_dt_ops_t operations = {start_pack, start_unpack, packed_size,
                                                    pack,       unpack,       finish_state};
    struct data *data = fresh(sizeof *data);
    char *bytes = calloc(1, length ? length : 1);
    *data = (struct data){shape, length, bytes, length, .bytes = bytes};
    data->param.op_attr_mask = shape == BYTES ? 0 : UCP_OP_ATTR_FIELD_DATATYPE;
    if (shape == WORDS) {
        data->param.datatype = CONTIGUOUS(4);
        data->count = length / 4;
    } else if (shape == PIECES) {
        data->param.datatype = UCP_DATATYPE_IOV;
        cut(data);
    } else if (shape >= GENERIC) {
        OK(ucp_dt_create_generic(&operations, data, &data->param.datatype));
        data->buffer = (void *)8; /* only the type knows what these mean */
        data->count = 7;
    }
    return data;
}

struct data *data_source(enum shape shape, size_t length)
{
    struct data *data = data_sink(shape, length);
    if (shape != PIECES)
        memcpy(data->bytes, pattern(), length);
    for (size_t i = 0, at = 0; shape == PIECES && i < data->count; at += data->pieces[i++].length)
        memcpy(data->pieces[i].buffer, pattern() + at, data->pieces[i].length);
    return data;
}

void data_free(struct data *data)
{
    assert_int_equal(data->finishes, data->starts);
    if (data->shape >= GENERIC)
        ucp_dt_destroy(data->param.datatype);
    free(data->bytes);
}

void data_check(struct data *data, size_t length)
{
    if (data->shape >= GENERIC)
        assert_int_equal(data->unpacked, length);
    if (data->shape != PIECES)
        data->pieces[0] = (ucp_dt_iov_t){data->bytes, data->length};
    for (size_t i = 0, at = 0; i < COUNT(data->pieces); i++) {
        const char *bytes = data->pieces[i].buffer;
        size_t room = data->pieces[i].length, used = room < length - at ? room : length - at;
        assert_true(used == 0 || memcmp(bytes, pattern() + at, used) == 0);
        while (room > used)
            assert_true(bytes[--room] == 0);
        at += used;
    }
    data_free(data);
}
