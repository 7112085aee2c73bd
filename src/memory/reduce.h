/* The arithmetic of accumulates, done by the CPU. */
#ifndef WEFT_MEMORY_REDUCE_H
#define WEFT_MEMORY_REDUCE_H

#include <weft.h>

enum { REDUCE_WIDTH_MAX = 32 }; /* bytes in the widest element */

/* The alignment that a target of this type must have. */
size_t reduce_alignment(weft_type type);

/* Combines `count` elements into `target`, for a type and a reduction that have a width. The other
 * arrays have any alignment, and are NULL where unused. Each element changes atomically within the
 * process, and across processes too if it has at most 8 bytes and is aligned to its width.
 * WEFT_REDUCE_READ works on read-only memory. */
void reduce_apply(void *target, const void *operands, const void *compares, void *old, size_t count,
                  weft_type type, weft_reduction reduction);

#endif
