/* Little-endian numbers in unaligned bytes, and the one checked reader that every parser uses. */
#ifndef WEFT_BASE_BYTES_H
#define WEFT_BASE_BYTES_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

static inline size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline void copy_ends(uint8_t *to, const uint8_t *from, size_t length, size_t each)
{
    memcpy(to, from, each);
    memcpy(to + length - each, from + length - each, each);
}

/* memcpy that spares short copies the call, and takes NULL for no bytes. */
static inline void copy_bytes(void *to, const void *from, size_t length)
{
    if (length - 8 <= 8)
        copy_ends(to, from, length, 8);
    else if (length)
        memcpy(to, from, length);
}

/* The same with no call at all, for up to 32 bytes. */
static inline void copy_short(uint8_t *to, const uint8_t *from, size_t length)
{
    if (likely(length - 8 <= 8)) {
        copy_ends(to, from, length, 8);
    } else if (length > 16) {
        copy_ends(to, from, length, 16);
    } else if (length >= 4) {
        copy_ends(to, from, length, 4);
    } else if (length) {
        to[length / 2] = from[length / 2];
        copy_ends(to, from, length, 1);
    }
}

/* Each writes at `at` and returns the place after. The caller knows that there is room. */
static inline uint8_t *write_number(uint8_t *at, uint64_t value, size_t width)
{
    value = htole64(value);
    memcpy(at, &value, width);
    return at + width;
}

static inline uint8_t *write_u8(uint8_t *at, uint8_t value)
{
    return write_number(at, value, 1);
}

static inline uint8_t *write_u16(uint8_t *at, uint16_t value)
{
    return write_number(at, value, 2);
}

static inline uint8_t *write_u32(uint8_t *at, uint32_t value)
{
    return write_number(at, value, 4);
}

static inline uint8_t *write_u64(uint8_t *at, uint64_t value)
{
    return write_number(at, value, 8);
}

static inline uint8_t *write_bytes(uint8_t *at, const void *bytes, size_t length)
{
    copy_bytes(at, bytes, length);
    return at + length;
}

/* Reading past the end gives zeros and sets `overrun`, so read all fields and then check once. */
struct reader {
    const uint8_t *at;
    size_t remaining;
    bool overrun;
};

static inline struct reader reader_of(const void *bytes, size_t length)
{
    return (struct reader){.at = bytes, .remaining = length};
}

/* Returns the next `length` bytes, or NULL. */
static inline const uint8_t *read_bytes(struct reader *reader, size_t length)
{
    if (unlikely(length > reader->remaining)) {
        reader->overrun = true;
        return NULL;
    }
    const uint8_t *bytes = reader->at;
    reader->at += length;
    reader->remaining -= length;
    return bytes;
}

static inline void read_into(struct reader *reader, void *to, size_t length)
{
    if (likely(length <= reader->remaining)) {
        memcpy(to, reader->at, length);
        reader->at += length;
        reader->remaining -= length;
    } else {
        memset(to, 0, length);
        reader->overrun = true;
    }
}

static inline uint64_t read_number(struct reader *reader, size_t width)
{
    uint64_t value = 0;
    read_into(reader, &value, width);
    return le64toh(value);
}

static inline uint8_t read_u8(struct reader *reader)
{
    return (uint8_t)read_number(reader, 1);
}

static inline uint16_t read_u16(struct reader *reader)
{
    return (uint16_t)read_number(reader, 2);
}

static inline uint32_t read_u32(struct reader *reader)
{
    return (uint32_t)read_number(reader, 4);
}

static inline uint64_t read_u64(struct reader *reader)
{
    return read_number(reader, 8);
}

#endif
