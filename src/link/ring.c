#include "link/ring.h"

static uint64_t lap_of(uint64_t position)
{
    return position - position % RING_SIZE;
}

/* A lap keeps its last line for the wrap. */
static uint64_t lap_end(const struct ring_writer *writer)
{
    return lap_of(writer->position) + writer->size - RING_LINE;
}

/* Whatever the reader claims, the limit stays within this lap. */
static uint64_t free_until(const struct ring_writer *writer)
{
    return atomic_load_explicit(writer->reported, memory_order_acquire) + RING_SIZE;
}

bool ring_has_room(struct ring_writer *writer, size_t length)
{
    uint64_t end = writer->position + ring_footprint(length);
    if (end > lap_end(writer))
        end = writer->position + RING_LINE;
    return end <= free_until(writer);
}

bool ring_make_room(struct ring_writer *writer, size_t length)
{
    uint64_t until = free_until(writer);
    size_t footprint = ring_footprint(length);
    if (writer->position + footprint > lap_end(writer)) {
        if (writer->position + RING_LINE > until)
            return false;
        ring_publish(writer, RING_WRAP, lap_of(writer->position) + RING_SIZE);
    }
    writer->origin = (uintptr_t)writer->bytes - lap_of(writer->position);
    writer->limit = min_size(until, lap_end(writer));
    return writer->position + footprint <= writer->limit;
}
