/* The bytes of a notice. uGNI delivers no length, so a checksum shows that they are whole. */
#include "link/ugni/notice.h"

#include "base/map.h"

enum { MAGIC = 'W' | 'g' << 8, CHECKED_SIZE = NOTICE_SIZE - 2 };

_Static_assert((int)NOTICE_SIZE <= (int)GNI_DATAGRAM_MAXSIZE, "a notice fits a datagram");

uint8_t *write_target(uint8_t *at, const struct target *target)
{
    at = write_u64(at, target->address);
    at = write_u64(at, target->handle.qword1);
    return write_u64(at, target->handle.qword2);
}

struct target read_target(struct reader *reader)
{
    struct target target;
    target.address = read_u64(reader);
    target.handle.qword1 = read_u64(reader);
    target.handle.qword2 = read_u64(reader);
    return target;
}

static uint16_t checksum(const uint8_t *bytes)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < CHECKED_SIZE; i++)
        sum = hash_mix(sum + bytes[i]);
    return (uint16_t)sum;
}

void notice_write(const struct notice *notice, uint8_t bytes[NOTICE_SIZE])
{
    uint8_t *at = write_u16(bytes, MAGIC);
    at = write_u8(at, notice->version);
    at = write_u8(at, (uint8_t)notice->kind);
    at = write_u8(at, (uint8_t)notice->refusal);
    at = write_target(at, &notice->beacon);
    at = write_u64(at, notice->ticket);
    at = write_u64(at, notice->worker_id);
    at = write_u64(at, notice->from_link);
    at = write_u64(at, notice->to_link);
    at = write_target(at, &notice->mailbox);
    at = write_u32(at, notice->mailbox_size);
    at = write_u16(at, notice->credits);
    at = write_u16(at, notice->message_size);
    write_u16(at, checksum(bytes));
}

bool notice_read(const uint8_t bytes[NOTICE_SIZE], struct notice *notice)
{
    struct reader reader = reader_of(bytes, NOTICE_SIZE);
    notice->version = read_u16(&reader) == MAGIC ? read_u8(&reader) : 0;
    notice->kind = read_u8(&reader);
    notice->refusal = read_u8(&reader);
    notice->beacon = read_target(&reader);
    notice->ticket = read_u64(&reader);
    notice->worker_id = read_u64(&reader);
    notice->from_link = read_u64(&reader);
    notice->to_link = read_u64(&reader);
    notice->mailbox = read_target(&reader);
    notice->mailbox_size = read_u32(&reader);
    notice->credits = read_u16(&reader);
    notice->message_size = read_u16(&reader);
    return read_u16(&reader) == checksum(bytes) && notice->version == NOTICE_VERSION &&
           notice->kind <= NOTICE_REFUSE && notice->refusal < REFUSAL_COUNT &&
           notice->beacon.address % 8 == 0;
}
