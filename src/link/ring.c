#include "link/ring.h"

enum { REPORTS_PER_LAP = 4 }; /* at least */

static uint64_t lap_of(uint64_t position)
{
    return position - position % RING_SIZE;
}

/* Whatever the reader claims, the limit stays within this lap. */
static uint64_t free_until(const struct ring_writer *writer)
{
    uint64_t reported = atomic_load_explicit(writer->reported, memory_order_acquire);
    return (reported > writer->moved_at ? reported : writer->moved_at) + RING_SIZE;
}

bool ring_has_room(struct ring_writer *writer, size_t length)
{
    size_t needed = ring_lap_is_over(writer, length) ? RING_LINE : ring_footprint(length);
    return writer->position + needed <= free_until(writer);
}

static void jump(struct ring_writer *writer, uint8_t *from, uint32_t flags)
{
    uint64_t position = writer->position, next = lap_of(position) + RING_SIZE;
    unsigned stride = (unsigned)min_size(writer->size / REPORTS_PER_LAP, RING_REPORT);
    writer->jumped_from = ring_frames_end(writer);
    writer->position = writer->limit = writer->jumped_to = next;
    ring_clear(ring_word(writer->bytes, next), ring_stamp(next));
    ring_stamp_frame(ring_word(from, position), ring_stamp(position),
                     RING_JUMP | flags | (31 - (unsigned)__builtin_clz(stride)));
}

void ring_wrap(struct ring_writer *writer)
{
    jump(writer, writer->bytes, 0);
}

void ring_move(struct ring_writer *writer, size_t size)
{
    uint8_t *from = writer->bytes;
    writer->bytes = writer->other;
    writer->other = from;
    writer->size = size;
    jump(writer, from, RING_JUMP_ELSEWHERE);
    writer->moved_at = writer->position;
}

bool ring_make_room(struct ring_writer *writer, size_t length)
{
    uint64_t until = free_until(writer);
    if (ring_lap_is_over(writer, length)) {
        if (writer->position + RING_LINE > until)
            return false;
        ring_wrap(writer);
    }
    uint64_t lap = lap_of(writer->position);
    writer->origin = (uintptr_t)writer->bytes - lap;
    writer->limit = min_size(until, lap + writer->size - RING_LINE);
    return writer->position + ring_footprint(length) <= writer->limit;
}

void ring_follow(struct ring_reader *reader, uint32_t jump)
{
    if (jump & RING_JUMP_ELSEWHERE) {
        uint8_t *from = reader->bytes;
        reader->bytes = reader->other;
        reader->other = from;
    }
    reader->stride_mask = (UINT64_C(1) << (jump & RING_JUMP_STRIDE)) - 1;
    reader->position = lap_of(reader->position) + RING_SIZE;
}
