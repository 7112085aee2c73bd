/* A position in a caller's buffer, list of buffers or packer. Zeroed, it is at its end. */
#ifndef WEFT_OP_CURSOR_H
#define WEFT_OP_CURSOR_H

#include "base/bytes.h"

#include <weft.h>

struct cursor {
    union {
        uint8_t *at;
        size_t offset; /* in a packer */
    };
    size_t left; /* in this piece */
    union {
        const struct iovec *next;
        weft_packer *packer;
    };
    size_t count; /* of later pieces, or CURSOR_PACKER */
};

#define CURSOR_PACKER SIZE_MAX

/* Its bytes lie nowhere, so its span is always 0. */
static inline struct cursor cursor_of_packer(weft_packer *packer)
{
    return (struct cursor){.packer = packer, .count = CURSOR_PACKER};
}

static inline bool cursor_can_read(const struct cursor *cursor)
{
    return cursor->count != CURSOR_PACKER || cursor->packer->pack;
}

static inline struct cursor cursor_of(const void *buffer, size_t length)
{
    return (struct cursor){.at = (uint8_t *)buffer, .left = length};
}

/* Field by field: a wide copy of what was just stored in pieces stalls the CPU. */
static inline void cursor_copy(struct cursor *to, const struct cursor *from)
{
    to->at = from->at;
    to->left = from->left;
    to->next = from->next;
    to->count = from->count;
}

/* Returns false for a NULL piece with a length, or a total that no buffer can have. */
static inline bool cursor_open(struct cursor *cursor, const struct iovec *pieces, size_t count,
                               size_t *total)
{
    if (likely(count == 1 && pieces)) {
        *cursor = cursor_of(pieces->iov_base, pieces->iov_len);
        *total = cursor->left;
        return (cursor->at || !cursor->left) && cursor->left <= PTRDIFF_MAX;
    }
    *cursor = (struct cursor){0};
    *total = 0;
    if (!count)
        return true;
    if (!pieces)
        return false;
    for (size_t i = 0; i < count; i++) {
        if ((!pieces[i].iov_base && pieces[i].iov_len) || pieces[i].iov_len > PTRDIFF_MAX - *total)
            return false;
        *total += pieces[i].iov_len;
    }
    *cursor = (struct cursor){
        .at = pieces->iov_base, .left = pieces->iov_len, .next = pieces + 1, .count = count - 1};
    return true;
}

/* Returns how many bytes lie together at cursor->at; 0 at the end, and for a packer. */
static inline size_t cursor_span(struct cursor *cursor)
{
    while (!cursor->left && cursor->count && cursor->count != CURSOR_PACKER) {
        cursor->at = cursor->next->iov_base;
        cursor->left = cursor->next->iov_len;
        cursor->next++;
        cursor->count--;
    }
    return cursor->left;
}

/* `length` is within the span. */
static inline void cursor_skip(struct cursor *cursor, size_t length)
{
    cursor->at += length;
    cursor->left -= length;
}

/* For bytes that cursor_pieces() has shown. */
static inline void cursor_pass(struct cursor *cursor, size_t length)
{
    for (size_t step; length && (step = min_size(length, cursor_span(cursor))); length -= step)
        cursor_skip(cursor, step);
}

/* A system call copies a shorter piece more slowly than we do. */
enum { CURSOR_PIECE_MIN = 4096 };

/* Shows where up to `*length` bytes lie, in at most so many pieces, as far as those are long.
 * Returns how many, and stores their length. */
static inline size_t cursor_pieces(struct cursor cursor, struct iovec *pieces, size_t most,
                                   size_t *length)
{
    size_t count = 0, left = *length;
    for (; count < most && left &&
           cursor_span(&cursor) >= min_size(left, count ? CURSOR_PIECE_MIN : 1);
         count++) {
        pieces[count] = (struct iovec){cursor.at, min_size(left, cursor.left)};
        left -= pieces[count].iov_len;
        cursor_skip(&cursor, pieces[count].iov_len);
    }
    *length -= left;
    return count;
}

static inline void cursor_read(struct cursor *cursor, uint8_t *to, size_t length)
{
    for (size_t step; length && (step = min_size(length, cursor_span(cursor))); length -= step) {
        to = write_bytes(to, cursor->at, step);
        cursor_skip(cursor, step);
    }
    if (unlikely(length && cursor->count == CURSOR_PACKER)) {
        cursor->packer->pack(cursor->packer, cursor->offset, to, length);
        cursor->offset += length;
    }
}

/* Drops what does not fit. */
static inline void cursor_write(struct cursor *cursor, const uint8_t *from, size_t length)
{
    for (size_t step; length && (step = min_size(length, cursor_span(cursor))); length -= step) {
        copy_bytes(cursor->at, from, step);
        from += step;
        cursor_skip(cursor, step);
    }
    if (unlikely(length && cursor->count == CURSOR_PACKER) &&
        (length = min_size(length, cursor->packer->length - cursor->offset))) {
        cursor->packer->unpack(cursor->packer, cursor->offset, from, length);
        cursor->offset += length;
    }
}

#endif
