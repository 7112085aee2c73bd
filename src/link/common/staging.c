#include "link/common/staging.h"

#include <stdlib.h>

weft_status staging_grow(struct staging_pool *pool, unsigned count, struct cause *cause)
{
    struct staging_slab *slab = malloc(sizeof *slab + count * sizeof *slab->buffers);
    if (!slab)
        return cause_no_memory(cause);
    if (pool->source->allocate(pool, slab, count * pool->buffer_size, cause) != WEFT_OK) {
        free(slab);
        return cause->status;
    }
    slab->next = pool->slabs;
    pool->slabs = slab;
    pool->count += count;
    for (unsigned i = count; i--;) {
        slab->buffers[i] = (struct staging_buffer){
            .pool = pool, .bytes = slab->bytes + i * pool->buffer_size, .key = slab->key};
        staging_give(&slab->buffers[i]);
    }
    return WEFT_OK;
}

void staging_close(struct staging_pool *pool)
{
    for (struct staging_slab *slab; (slab = pool->slabs);) {
        pool->slabs = slab->next;
        pool->source->release(pool, slab);
        free(slab);
    }
    pool->free = NULL;
    pool->count = 0;
}
