/* What the two sides of the file copy say to each other.
 *
 * The dial's private data is the file's name. The sender sends chunks and then their checksum. The
 * receiver's verdict is empty once the file is stored, or else says why it is not. */
#ifndef COPY_H
#define COPY_H

#include <sodium.h>
#include <stdio.h>
#include <weft.h>

enum { TAG_CHUNK = 1, TAG_CHECKSUM = 2, TAG_VERDICT = 3 };

enum { CHUNK_SIZE = 128 * 1024, CHECKSUM_SIZE = 32, TIMEOUT_MS = 60000 };

/* Prints the line that `b2sum -l 256` would. */
static inline void print_checksum(const unsigned char checksum[CHECKSUM_SIZE], const char *name)
{
    char hex[2 * CHECKSUM_SIZE + 1];
    printf("%s  %s\n", sodium_bin2hex(hex, sizeof hex, checksum, CHECKSUM_SIZE), name);
}

#endif
