/* Memory, time, threads and children for the tests. */
#include "fixture.h"

#include <glob.h>
#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

const char *pattern(void)
{
    static _Alignas(8) char bytes[2 * LARGE];
    static bool made;
    if (!made) {
        for (uint32_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (char)((i + 1) * 2654435761U >> 24);
        made = true;
    }
    return bytes;
}

static void **blocks;
static size_t block_count;

void *fresh(size_t length)
{
    blocks = reallocarray(blocks, block_count + 1, sizeof *blocks); // NOLINT: a failure is fatal
    void *block = calloc(1, length ? length : 1);
    if (!blocks || !block)
        abort();
    return blocks[block_count++] = block;
}

void fresh_release(void)
{
    while (block_count > 0)
        free(blocks[--block_count]);
}

void *fresh_shared(size_t length)
{
    void *block = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(block != MAP_FAILED);
    return block;
}

int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

__attribute__((weak, visibility("default"))) size_t __sanitizer_get_current_allocated_bytes(void);

/* Resident bytes; under a sanitizer, whose own memory would drown them, heap bytes. */
size_t memory_in_use(void)
{
    if (__sanitizer_get_current_allocated_bytes)
        return __sanitizer_get_current_allocated_bytes();
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    assert_non_null(fgets(line, sizeof line, file));
    fclose(file);
    return strtoul(line + strcspn(line, " "), NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

struct usage usage_at_rest(void)
{
    settle();
    glob_t found;
    assert_int_equal(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found), 0);
    size_t descriptors = found.gl_pathc;
    globfree(&found);
    struct mallinfo2 heap = mallinfo2();
    return (struct usage){descriptors, __sanitizer_get_current_allocated_bytes
                                           ? memory_in_use()
                                           : heap.uordblks + heap.hblkhd};
}

/* The allocator's caches blur the heap a little. */
void check_no_growth(struct usage before)
{
    UNTIL(usage_at_rest().descriptors <= before.descriptors);
    assert_in_range(usage_at_rest().heap, 0, before.heap + 12 * KIB);
}

pthread_t start(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

void join(pthread_t thread)
{
    assert_int_equal(pthread_join(thread, NULL), 0);
}

pid_t fork_bound(void)
{
    fflush(NULL);
    pid_t parent = getpid(), child = fork();
    assert_true(child >= 0);
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(1);
    return child;
}

static int real_errors;

void capture_errors(void)
{
    int file = memfd_create("errors", 0);
    real_errors = dup(STDERR_FILENO);
    assert_int_equal(dup2(file, STDERR_FILENO), STDERR_FILENO);
    close(file);
}

const char *captured_errors(void)
{
    char *text = fresh(4 * KIB);
    ssize_t length = pread(STDERR_FILENO, text, 4 * KIB - 1, 0);
    dup2(real_errors, STDERR_FILENO);
    close(real_errors);
    assert_true(length >= 0);
    return text;
}
