/* Runs each test in a child process. An argument is a pattern of names, such as 'tags/can*'. */
#include "fixture.h"

#include <signal.h>
#include <sys/wait.h>

enum { TESTS_MAX = 256, NOTE_SIZE = 256, TEST_SECONDS = 60 };

static struct test {
    char name[128];
    void (*run)(void);
} tests[TESTS_MAX];
static struct CMUnitTest units[TESTS_MAX];
static size_t test_count;
static char *last_note;
static struct sigaction on_crash; /* a sanitizer's, which cmocka replaces */

bool on_weft_shm(void)
{
    const char *transports = getenv("WEFT_TRANSPORTS");
    return ON_WEFT && (!transports || strstr(transports, "shm"));
}

void note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_note, NOTE_SIZE, format, arguments);
    va_end(arguments);
}

void check_status(int actual, int expected, const char *what, const char *file, int line)
{
    if (actual == expected)
        return;
    print_error("%s gave %d, not %d\n", what, actual, expected);
    _fail(file, line);
}

void check_contains(const char *text, const char *part, const char *file, int line)
{
    if (strstr(text, part))
        return;
    print_error("\"%s\" is not in \"%s\"\n", part, text);
    _fail(file, line);
}

static void run_apart(void **state)
{
    const struct test *test = *state;
    last_note[0] = '\0';
    pid_t child = fork_bound();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        sigaction(SIGSEGV, &on_crash, NULL);
        alarm(TEST_SECONDS);
        test->run();
        note("closing the workers");
        nodes_close();
        fresh_release();
        exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (status != 0)
        fail_msg("\n%s; the last note: %s",
                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "Failed", last_note);
}

void test_register(const char *file, const char *name, void (*run)(void))
{
    if (test_count == TESTS_MAX)
        abort();
    struct test *test = &tests[test_count];
    const char *group = basename(file);
    snprintf(test->name, sizeof test->name, "%.*s/%s", (int)strcspn(group, "."), group, name);
    test->run = run;
    units[test_count++] =
        (struct CMUnitTest){.name = test->name, .test_func = run_apart, .initial_state = test};
}

int main(int argc, char **argv)
{
    last_note = fresh_shared(NOTE_SIZE);
    pattern(); /* made once, for all children */
    sigaction(SIGSEGV, NULL, &on_crash);
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests("ucp", units, test_count, NULL, NULL) != 0;
}
