#include "stored.h"

#include <sodium.h>
#include <stdio.h>

static void append_hex(struct record *record, const char *line)
{
    size_t length = 0;
    assert_int_equal(sodium_hex2bin(record->bytes + record->length,
                                    sizeof record->bytes - record->length, line,
                                    strcspn(line, "#\n"), " ", &length, NULL),
                     0);
    record->length += length;
}

struct record stored(const char *file, const char *name)
{
    char path[64], line[256];
    snprintf(path, sizeof path, "%s.hex", file);
    FILE *stream = fopen(path, "re");
    assert_non_null(stream);
    struct record record = {0};
    for (bool inside = false; fgets(line, sizeof line, stream);) {
        if (*line != ' ')
            inside = !strncmp(line, name, strlen(name)) && line[strlen(name)] == '\n';
        else if (inside)
            append_hex(&record, line);
    }
    fclose(stream);
    if (!record.length)
        fail_msg("%s has no record %s", path, name);
    return record;
}

weft_address stored_address(const char *name)
{
    struct record record = stored("addresses", name);
    weft_address address;
    assert_int_equal(record.length, sizeof address);
    memcpy(&address, record.bytes, sizeof address);
    return address;
}

static void count_up(uint8_t *bytes, size_t length, uint8_t first)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)(first + i);
}

struct secret secret_from(uint8_t first)
{
    struct secret secret;
    count_up(secret.bytes, sizeof secret.bytes, first);
    return secret;
}

static uint8_t first_random;

static void draw(void *bytes, size_t length)
{
    count_up(bytes, length, first_random);
}

void fix_random(uint8_t first)
{
    static randombytes_implementation counting = {.buf = draw};
    randombytes_set_implementation(&counting);
    first_random = first;
}

void assert_record(struct record expected, const void *bytes, size_t length)
{
    assert_int_equal(length, expected.length);
    assert_memory_equal(bytes, expected.bytes, length);
}
