/* Regions at a chosen address, and a peer's region as the program's own memory. */
#include "support/domains.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static uint8_t *reserve(size_t length)
{
    uint8_t *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(bytes != MAP_FAILED);
    return memset(bytes, 0x11, length);
}

static bool is_mapped(void *page)
{
    return msync(page, 1, MS_ASYNC) == 0;
}

TEST(a_region_at_an_address_replaces_just_its_own_pages)
{
    size_t page = page_size(), length = 2 * page - 10;
    if (side->rank == 1) {
        CHECK_OK(put_bytes(side, side->peer, hear(side, 0), 0, length, 1));
        tell(side, 0, 0);
        weft_key key = hear(side, 0);
        CHECK_OK(get_bytes(side, side->peer, key, 0, length, 1));
        CHECK_OK(put_bytes(side, side->peer, key, 0, length, 2));
        tell(side, 0, 0);
        return;
    }
    uint8_t *around = reserve(4 * page);
    struct window window = window_open(side, ALLOCATED, length, WEFT_ACCESS_ALL,
                                       &(weft_region_options){.address = around + page});
    CHECK(window.bytes == around + page);
    tell(side, 1, window.key);
    hear(side, 1);
    CHECK_OK(weft_region_revoke(window.region));
    CHECK(weft_region_base(window.region) == around + page);
    tell(side, 1, weft_region_key(window.region));
    hear(side, 1);
    CHECK_FILLED(around + page, length, 2);
    window_close(&window);
    CHECK(!is_mapped(around + page) && !is_mapped(around + 2 * page));
    CHECK_ALL(around, page, 0x11);
    CHECK_ALL(around + 3 * page, page, 0x11);
    munmap(around, 4 * page);
}

/* It is also where the kernel would put the next mapping. */
TEST(an_address_need_not_be_reserved, .sides = 1, .unconnected = true)
{
    (void)side;
    weft_domain *domain = domain_new();
    uint8_t *vacant = reserve(page_size());
    munmap(vacant, page_size());
    struct window window =
        domain_window(domain, ALLOCATED, page_size(), &(weft_region_options){.address = vacant});
    CHECK(window.bytes == vacant);
    CHECK_OK(weft_region_revoke(window.region));
    CHECK_ALL(vacant, page_size(), BLANK);
    weft_domain_close(domain);
}

TEST(an_empty_or_refused_region_leaves_its_address_alone, .sides = 1, .unconnected = true)
{
    uint8_t *page = reserve(page_size());
    weft_region_options options = {.address = page, .key = 1, .has_key = true};
    weft_region *empty, *refused;
    CHECK_OK(weft_region_allocate(side->worker, 0, WEFT_ACCESS_ALL, &options, &empty));
    CHECK(weft_region_base(empty) == page);
    CHECK_STATUS(weft_region_allocate(side->worker, 8, 0, &options, &refused), WEFT_ERR_IN_USE);
    CHECK_OK(weft_region_revoke(empty));
    weft_region_close(empty);
    options.address = page + 64;
    CHECK_STATUS(weft_region_allocate(side->worker, 8, 0, &options, &refused), WEFT_ERR_INVALID);
    CHECK_CONTAINS(weft_last_error(), "not the start of a page");
    CHECK_ALL(page, page_size(), 0x11);
    munmap(page, page_size());
}

static uint8_t *map_key(struct side *side, weft_endpoint *endpoint, weft_key key, size_t expected)
{
    void *base;
    size_t length;
    CHECK_OK(import_key(side, endpoint, key, NULL));
    CHECK_OK(weft_key_map(endpoint, key, &base, &length));
    CHECK_EQUAL(length, expected);
    return base;
}

static void check_unreachable(weft_endpoint *endpoint, weft_key key, const char *reason)
{
    void *base = &base;
    size_t length = 1;
    CHECK_STATUS(weft_key_map(endpoint, key, &base, &length), WEFT_ERR_UNREACHABLE);
    CHECK_CONTAINS(weft_last_error(), reason);
    CHECK(!base && !length);
}

TEST(only_an_imported_allocated_open_region_on_this_host_is_mapped, .sides = 1, .needs = PROCESSES)
{
    struct server server = server_open(side, NULL);
    struct window windows[] = {window_open(server.side, REGISTERED, 100, WEFT_ACCESS_ALL, NULL),
                               window_open(server.side, ALLOCATED, 100, WEFT_ACCESS_READ, NULL),
                               window_open(server.side, ALLOCATED, 100, WEFT_ACCESS_ALL, NULL)};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        check_unreachable(server.handle, windows[i].key, "weft_key_import()");
        CHECK_OK(import_key(side, server.handle, windows[i].key, NULL));
        if (i == 2 && transport_is("shm"))
            weft_key_unmap(map_key(side, server.handle, windows[i].key, 100), 100);
        else
            check_unreachable(server.handle, windows[i].key, "an allocated region");
        window_close(&windows[i]);
    }
}

TEST(a_domains_region_is_mapped_through_every_worker_until_it_is_revoked, .sides = 1,
     .needs = MAPPED_MEMORY)
{
    enum { LENGTH = 10000 };
    weft_domain *domain = domain_new();
    struct window window = domain_window(domain, ALLOCATED, LENGTH, NULL);
    struct server first = server_open(side, domain), second = server_open(side, domain);
    uint8_t *one = map_key(side, first.handle, window.key, LENGTH);
    uint8_t *other = map_key(side, second.handle, window.key, LENGTH);
    weft_key_unmap(map_key(side, first.handle, window.key, LENGTH), LENGTH);
    fill(one, LENGTH, 1);
    CHECK_FILLED(window.bytes, LENGTH, 1);
    CHECK_OK(get_bytes(side, first.handle, window.key, 0, LENGTH, 1));
    fill(window.bytes, LENGTH, 2);
    CHECK_FILLED(other, LENGTH, 2);

    CHECK_OK(weft_region_revoke(window.region));
    check_unreachable(first.handle, window.key, "revoked");
    run_until_quiet(side);
    fill(one, LENGTH, 3);
    CHECK_FILLED(window.bytes, LENGTH, 2);
    weft_key_unmap(one, LENGTH);
    CHECK(!is_mapped(one));
    CHECK_FILLED(other, LENGTH, 3);
    weft_key_unmap(other, LENGTH);
    weft_domain_close(domain);
}

TEST(a_mapping_outlasts_the_owner_and_the_worker, .needs = MAPPED_MEMORY | PROCESSES)
{
    struct window window = window_share(side, ALLOCATED, MIB);
    if (side->rank == 0)
        run_for(side, 3600000);
    uint8_t *bytes = map_key(side, side->peer, window.key, MIB);
    side_kill(0);
    CHECK_STATUS(await_failure(side, side->peer), WEFT_ERR_PEER_LOST);
    check_unreachable(side->peer, window.key, "has failed");
    side_close(side);
    CHECK_ALL(bytes, MIB, BLANK);
    weft_key_unmap(bytes, MIB);
}
