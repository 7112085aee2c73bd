/* The key file. White space at its end must not change the key, and any other byte must. */
#include "connect/key_file.h"
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

static weft_status read_key(const uint8_t *data, size_t size, const char *more, struct secret *key)
{
    int fd = memfd_create("key", MFD_CLOEXEC);
    REQUIRE(fd >= 0 && write(fd, data, size) == (ssize_t)size);
    REQUIRE(write(fd, more, strlen(more)) == (ssize_t)strlen(more));
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct cause cause;
    weft_status status = key_file_read(path, key, &cause);
    close(fd);
    if (status != WEFT_OK)
        REQUIRE(status == WEFT_ERR_INVALID && strstr(cause.text, "WEFT_KEY_FILE"));
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct secret key, other;
    if (read_key(data, size, "", &key) != WEFT_OK)
        return 0;
    REQUIRE(size >= 16 && size <= 4096);
    if (size + 3 > 4096)
        return 0;
    REQUIRE(read_key(data, size, " \r\n", &other) == WEFT_OK);
    REQUIRE(memcmp(&key, &other, sizeof key) == 0);
    REQUIRE(read_key(data, size, "x", &other) == WEFT_OK);
    REQUIRE(memcmp(&key, &other, sizeof key) != 0);
    return 0;
}
