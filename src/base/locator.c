/* An entry is one byte, with the kind above and the length less one below, and then its bytes. */
#include "base/locator.h"

#include "base/bytes.h"

#include <net/if.h>

enum { LINK_LOCAL_SCOPES = 8 };

struct entry {
    enum locator_kind kind;
    size_t length;
    const uint8_t *bytes;
};

static bool next_entry(struct reader *reader, struct entry *entry)
{
    uint8_t first = read_u8(reader);
    entry->kind = first >> 4;
    entry->length = (first & 15U) + 1;
    entry->bytes = read_bytes(reader, entry->length);
    return entry->kind && entry->bytes;
}

const uint8_t *locator_find(const struct locator *locator, enum locator_kind kind, unsigned index,
                            size_t *length)
{
    struct reader reader = reader_of(locator->bytes, locator->length);
    for (struct entry entry; next_entry(&reader, &entry);) {
        if (entry.kind == kind && index-- == 0) {
            *length = entry.length;
            return entry.bytes;
        }
    }
    return NULL;
}

void locator_add(struct locator *locator, enum locator_kind kind, const void *bytes, size_t length)
{
    struct reader reader = reader_of(locator->bytes, locator->length);
    for (struct entry entry; next_entry(&reader, &entry);)
        if (entry.kind == kind && entry.length == length && !memcmp(entry.bytes, bytes, length))
            return;
    if (locator->length + 1 + length > LOCATOR_MAX)
        return;
    uint8_t *at = write_u8(locator->bytes + locator->length, (uint8_t)(kind << 4 | (length - 1)));
    memcpy(at, bytes, length);
    locator->length += 1 + length;
}

void locator_add_ip(struct locator *locator, const struct net_address *address)
{
    if (address->any.sa_family == AF_INET)
        locator_add(locator, LOCATOR_IP, &address->v4.sin_addr, 4);
    else
        locator_add(locator, LOCATOR_IP, &address->v6.sin6_addr, 16);
}

void locator_add_port(struct locator *locator, enum locator_kind kind, uint16_t port)
{
    uint8_t bytes[2];
    write_u16(bytes, port);
    locator_add(locator, kind, bytes, sizeof bytes);
}

/* A link-local address does not say which of our links it is on, so each of them is a route. */
static unsigned list_scopes(unsigned scopes[LINK_LOCAL_SCOPES])
{
    unsigned count = 0;
    struct if_nameindex *links = if_nameindex();
    for (struct if_nameindex *at = links; at && at->if_index && count < LINK_LOCAL_SCOPES; at++)
        if (strcmp(at->if_name, "lo") != 0)
            scopes[count++] = at->if_index;
    if (links)
        if_freenameindex(links);
    return count;
}

/* Counts the routes, and stores the one numbered `wanted`. */
static unsigned walk_routes(const struct locator *locator, enum locator_kind kind, unsigned wanted,
                            struct net_address *address)
{
    size_t length = 0;
    const uint8_t *bytes = locator_find(locator, kind, 0, &length);
    struct reader port = reader_of(bytes, length);
    uint16_t number = htons(read_u16(&port));
    unsigned count = 0;

    for (unsigned i = 0; number && (bytes = locator_find(locator, LOCATOR_IP, i, &length)); i++) {
        struct net_address ip = {.v4 = {AF_INET, .sin_port = number}, .length = sizeof ip.v4};
        unsigned scopes[LINK_LOCAL_SCOPES], ways = 0;
        if (length == 4) {
            memcpy(&ip.v4.sin_addr, bytes, length);
            ways = 1;
        } else if (length == 16) {
            ip =
                (struct net_address){.v6 = {AF_INET6, .sin6_port = number}, .length = sizeof ip.v6};
            memcpy(&ip.v6.sin6_addr, bytes, length);
            bool scoped = IN6_IS_ADDR_LINKLOCAL(&ip.v6.sin6_addr);
            ways = scoped ? list_scopes(scopes) : 1;
            if (scoped && wanted - count < ways)
                ip.v6.sin6_scope_id = scopes[wanted - count];
        }
        if (wanted - count < ways)
            *address = ip;
        count += ways;
    }
    return count;
}

unsigned locator_ip_routes(const struct locator *locator, enum locator_kind kind)
{
    struct net_address first;
    return walk_routes(locator, kind, 0, &first);
}

bool locator_ip_route(const struct locator *locator, enum locator_kind kind, unsigned route,
                      struct net_address *address)
{
    return route < walk_routes(locator, kind, route, address);
}

/* One IP address and TCP's port reach the worker wherever a route exists, and the greeting tells
 * the rest. Then come the other transports, then more addresses. */
static unsigned urgency(enum locator_kind kind, unsigned earlier_of_kind)
{
    if (earlier_of_kind)
        return 2;
    return kind == LOCATOR_IP || kind == LOCATOR_TCP || kind == LOCATOR_SHM ? 0 : 1;
}

void locator_shorten(const struct locator *locator, uint8_t entries[LOCATOR_SHORT])
{
    size_t used = 0;
    memset(entries, 0, LOCATOR_SHORT);
    for (unsigned pass = 0; pass <= 2; pass++) {
        unsigned seen[16] = {0};
        struct reader reader = reader_of(locator->bytes, locator->length);
        for (struct entry entry; next_entry(&reader, &entry);) {
            if (urgency(entry.kind, seen[entry.kind]++) != pass ||
                used + 1 + entry.length > LOCATOR_SHORT)
                continue;
            memcpy(entries + used, entry.bytes - 1, 1 + entry.length);
            used += 1 + entry.length;
        }
    }
}
