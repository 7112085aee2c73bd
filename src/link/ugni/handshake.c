/* The bytes of a handshake. uGNI delivers no length, so a checksum shows that they are whole. */
#include "link/ugni/handshake.h"

#include "base/map.h"

enum { MAGIC = 'W' | 'g' << 8, CHECKED_SIZE = HANDSHAKE_SIZE - 2 };

_Static_assert((int)HANDSHAKE_SIZE <= (int)GNI_DATAGRAM_MAXSIZE, "a handshake fits a datagram");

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

void handshake_write(const struct handshake *handshake, uint8_t bytes[HANDSHAKE_SIZE])
{
    uint8_t *at = write_u16(bytes, MAGIC);
    at = write_u8(at, handshake->version);
    at = write_u8(at, (uint8_t)handshake->kind);
    at = write_u8(at, (uint8_t)handshake->refusal);
    at = write_target(at, &handshake->probe_word);
    at = write_u64(at, handshake->serial);
    at = write_u64(at, handshake->worker_id);
    at = write_u64(at, handshake->from_link);
    at = write_u64(at, handshake->to_link);
    at = write_target(at, &handshake->mailbox);
    at = write_u32(at, handshake->mailbox_size);
    at = write_u16(at, handshake->credits);
    at = write_u16(at, handshake->message_size);
    write_u16(at, checksum(bytes));
}

bool handshake_read(const uint8_t bytes[HANDSHAKE_SIZE], struct handshake *handshake)
{
    struct reader reader = reader_of(bytes, HANDSHAKE_SIZE);
    handshake->version = read_u16(&reader) == MAGIC ? read_u8(&reader) : 0;
    handshake->kind = read_u8(&reader);
    handshake->refusal = read_u8(&reader);
    handshake->probe_word = read_target(&reader);
    handshake->serial = read_u64(&reader);
    handshake->worker_id = read_u64(&reader);
    handshake->from_link = read_u64(&reader);
    handshake->to_link = read_u64(&reader);
    handshake->mailbox = read_target(&reader);
    handshake->mailbox_size = read_u32(&reader);
    handshake->credits = read_u16(&reader);
    handshake->message_size = read_u16(&reader);
    return read_u16(&reader) == checksum(bytes) && handshake->version == HANDSHAKE_VERSION &&
           handshake->kind <= HANDSHAKE_REFUSE && handshake->refusal < REFUSAL_COUNT &&
           handshake->probe_word.address % 8 == 0;
}
