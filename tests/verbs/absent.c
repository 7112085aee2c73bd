/* A host without an RDMA device. */
#include <weft.h>

#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void count_excuses(void *count, const weft_device_info *device)
{
    if (strcmp(device->transport, "rc") != 0 && strcmp(device->transport, "ud") != 0)
        return;
    assert_false(device->usable);
    assert_non_null(strstr(device->detail, "no RDMA device"));
    ++*(unsigned *)count;
}

static void a_worker_says_why_and_does_not_load_libibverbs(void **state)
{
    (void)state;
    weft_worker *worker;
    unsigned excuses = 0;
    assert_int_equal(weft_worker_open(NULL, &worker), WEFT_OK);
    weft_worker_devices(worker, count_excuses, &excuses);
    weft_worker_close(worker);
    assert_int_equal(excuses, 2);
    assert_null(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD));
}

static void a_forced_transport_says_why(void **state)
{
    (void)state;
    weft_worker *worker;
    assert_int_equal(weft_worker_open(&(weft_worker_options){.transports = "rc"}, &worker),
                     WEFT_ERR_UNREACHABLE);
    assert_non_null(strstr(weft_last_error(), "no RDMA device"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_worker_says_why_and_does_not_load_libibverbs),
        cmocka_unit_test(a_forced_transport_says_why),
    };
    setenv("SYSFS_PATH", "/nonexistent", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
