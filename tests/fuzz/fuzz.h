/* What every fuzz target shares. */
#ifndef WEFT_TESTS_FUZZ_H
#define WEFT_TESTS_FUZZ_H

#include "base/bytes.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_failed(__FILE__, __LINE__, #condition))

static inline _Noreturn void fuzz_failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    abort();
}

/* Returns the bytes in a block of their exact size, so that a read past them is caught. */
static inline void *exact_copy(const void *bytes, size_t length)
{
    void *copy = malloc(length ? length : 1);
    REQUIRE(copy);
    copy_bytes(copy, bytes, length);
    return copy;
}

/* Returns the input up to its next NUL as a string, to be freed. */
static inline char *read_text(struct reader *input)
{
    char *text = strndup(input->remaining ? (const char *)input->at : "", input->remaining);
    REQUIRE(text);
    read_bytes(input, min_size(strlen(text) + 1, input->remaining));
    return text;
}

/* A message is never empty, and what it quotes cannot start a line or steer a terminal. */
static inline void require_message(const char *text)
{
    REQUIRE(*text);
    for (; *text; text++)
        REQUIRE((unsigned char)*text >= ' ' && *text != '\x7f');
}

#endif
