/* Test data that shows any misplaced byte, buffers with guards, and the sizes worth trying. */
#ifndef WEFT_TESTS_DATA_H
#define WEFT_TESTS_DATA_H

#include "support/harness.h"

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { BLANK = 0xa5, SIZES_MAX = 256 };

/* Writes or checks a pattern that differs for each seed and each position. */
void fill(void *bytes, size_t length, uint64_t seed);
void check_filled(const void *bytes, size_t length, uint64_t seed);
void check_all(const void *bytes, size_t length, uint8_t value);
#define CHECK_FILLED(bytes, length, seed) (HERE, check_filled(bytes, length, seed))
#define CHECK_ALL(bytes, length, value) (HERE, check_all(bytes, length, value))

/* Returns BLANK bytes between guards. They are aligned only as well as `length` is. */
uint8_t *buffer_new(size_t length);
uint8_t *buffer_filled(size_t length, uint64_t seed);

/* Checks the guards, and frees. */
void buffer_free(void *buffer, size_t length);

/* Returns zeroed memory, or fails the test. */
void *allocate(size_t count, size_t size);

/* The transport's first usable device. */
weft_device_info device_of(struct side *side);

/* A length that waits for its receive and takes many frames. */
size_t large_size(struct side *side);

struct sizes {
    size_t count, largest;
    size_t at[SIZES_MAX];
};

/* From 0 to past every threshold of the protocols, rising. */
struct sizes all_sizes(struct side *side);

/* One size for each protocol. */
struct sizes few_sizes(struct side *side);

#endif
