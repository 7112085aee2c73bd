/* The library as a plug-in: loaded, used and unloaded again and again, by a program that is not
 * linked to it. */
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <weft.h>

#include <cmocka.h>

static void *library;

#define CALL(name) ((__typeof__(&(name)))dlsym(library, #name))

static unsigned count_entries(const char *path)
{
    unsigned count = 0;
    DIR *folder = opendir(path);
    for (; folder && readdir(folder); count++)
        continue;
    assert_true(folder && closedir(folder) == 0);
    return count;
}

static void use_library(void)
{
    weft_worker *workers[2];
    weft_worker_options options = {.progress_thread = true};
    weft_address address;
    weft_endpoint *endpoint;
    weft_op flush = {0};
    assert_int_equal(CALL(weft_worker_open)(NULL, &workers[0]), WEFT_OK);
    assert_int_equal(CALL(weft_worker_open)(&options, &workers[1]), WEFT_OK);
    assert_int_equal(CALL(weft_worker_address)(workers[1], &address), WEFT_OK);
    assert_int_equal(CALL(weft_connect)(workers[0], &address, &endpoint), WEFT_OK);
    CALL(weft_flush)(endpoint, &flush);
    assert_int_equal(CALL(weft_wait)(workers[0], &flush, 60000), WEFT_OK);
    CALL(weft_worker_close)(workers[0]);
    CALL(weft_worker_close)(workers[1]);
}

/* A thread that had an error ends only after the library has gone. */
static void *fail_and_unload(void *unused)
{
    weft_address address;
    CALL(weft_address_parse)("nonsense", &address);
    dlclose(library);
    return unused;
}

static void loading_and_unloading_leave_nothing(void **state)
{
    (void)state;
    unsigned descriptors = count_entries("/proc/self/fd");
    struct sigaction before[NSIG] = {0}, after[NSIG] = {0};
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);

    for (unsigned round = 0; round < 20; round++) {
        library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
        assert_non_null(library);
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
        use_library();
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, fail_and_unload, NULL), 0);
        assert_int_equal(pthread_join(thread, NULL), 0);
        assert_null(dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD));
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    }
    for (int number = 1; number < NSIG; number++) {
        sigaction(number, NULL, &after[number]);
        assert_true(before[number].sa_handler == after[number].sa_handler);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(loading_and_unloading_leave_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
