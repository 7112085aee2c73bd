/* The 64 bytes that name an endpoint: a worker's address, or where a listener is. */
#include "provider.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(union name) <= FI_NAME_MAX, "MPI has no room for a longer name");

/* Both sides must pick the same address of a host that has several. */
static const struct addrinfo *prefer_ipv4(const struct addrinfo *list)
{
    for (const struct addrinfo *entry = list; entry; entry = entry->ai_next)
        if (entry->ai_family == AF_INET)
            return entry;
    return list;
}

static bool write_where(union name *name, const struct sockaddr *address, socklen_t size,
                        bool any_host)
{
    char host[NI_MAXHOST], port[NI_MAXSERV];
    *name = (union name){.listener.mark = NAME_LISTENER_MARK};
    if (getnameinfo(address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    bool brackets = !any_host && address->sa_family == AF_INET6;
    int length = snprintf(name->listener.where, sizeof name->listener.where,
                          brackets ? "[%s]:%s" : "%s:%s", any_host ? "*" : host, port);
    return length < (int)sizeof name->listener.where;
}

/* Returns the port as text, or NULL if the name is not of the form HOST:PORT. */
static const char *port_of(const union name *name)
{
    const char *where = name->listener.where;
    const char *colon = where[sizeof name->listener.where - 1] ? NULL : strrchr(where, ':');
    return colon ? colon + 1 : NULL;
}

static bool is_on_every_host(const union name *name)
{
    const char *where = name->listener.where;
    return !strncmp(where, "*:", 2) || !strncmp(where, "0.0.0.0:", 8) ||
           !strncmp(where, "[::]:", 5);
}

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Returns the size of the address, or 0. */
static socklen_t read_where(const union name *name, union socket_address *address)
{
    const char *where = name->listener.where, *port = port_of(name);
    if (!port)
        return 0;
    char host[sizeof name->listener.where];
    int brackets = where[0] == '[';
    snprintf(host, sizeof host, "%.*s", (int)(port - where) - 1 - 2 * brackets, where + brackets);
    struct addrinfo *entry, hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    if (getaddrinfo(host, port, &hints, &entry) != 0)
        return 0;
    socklen_t size = entry->ai_addrlen;
    memcpy(address, entry->ai_addr, size);
    freeaddrinfo(entry);
    return size;
}

bool name_resolve(const char *node, const char *service, uint64_t flags, union name *name)
{
    if (node && !service && weft_address_parse(node, &name->address) == WEFT_OK)
        return !(flags & FI_SOURCE);

    struct addrinfo *list, hints = {.ai_socktype = SOCK_STREAM};
    hints.ai_flags = flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0;
    int error = getaddrinfo(node, service, &hints, &list);
    if (error) {
        FI_INFO(&provider, FI_LOG_CORE, "cannot resolve the node or service: %s\n",
                gai_strerror(error));
        return false;
    }
    const struct addrinfo *entry = prefer_ipv4(list);
    bool written =
        write_where(name, entry->ai_addr, entry->ai_addrlen, !node && (flags & FI_SOURCE));
    freeaddrinfo(list);
    return written;
}

bool name_is_reachable(const union name *name)
{
    if (name_is_listener(name))
        return port_of(name) && strcmp(port_of(name), "0") != 0;

    char text[WEFT_ADDRESS_TEXT_SIZE];
    weft_address parsed;
    weft_address_format(&name->address, text);
    return weft_address_parse(text, &parsed) == WEFT_OK;
}

static bool has_address(const struct ifaddrs *interface, const union socket_address *wanted)
{
    const union socket_address *own = (const union socket_address *)interface->ifa_addr;
    if (!own || interface->ifa_addr->sa_family != wanted->any.sa_family)
        return false;
    if (wanted->any.sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&own->v6.sin6_addr, &wanted->v6.sin6_addr);
    if (ntohl(wanted->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET)
        return interface->ifa_flags & IFF_LOOPBACK;
    return own->v4.sin_addr.s_addr == wanted->v4.sin_addr.s_addr;
}

bool name_interface(const union name *source, char interface[IF_NAMESIZE])
{
    interface[0] = '\0';
    if (name_is_reachable(source) || !port_of(source) || is_on_every_host(source))
        return true;
    union socket_address wanted;
    struct ifaddrs *list;
    if (!read_where(source, &wanted) || getifaddrs(&list) != 0)
        return false;
    for (const struct ifaddrs *each = list; each && !interface[0]; each = each->ifa_next)
        if (has_address(each, &wanted))
            snprintf(interface, IF_NAMESIZE, "%s", each->ifa_name);
    freeifaddrs(list);
    return interface[0];
}

/* Connecting a datagram socket sends nothing, and makes the kernel choose our address. */
union name name_seen_from(const union name *listener, const union name *other)
{
    union socket_address address;
    socklen_t size = is_on_every_host(listener) ? read_where(other, &address) : 0;
    int fd = size ? socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    if (fd < 0)
        return *listener;
    bool routed = connect(fd, &address.any, size) == 0 && getsockname(fd, &address.any, &size) == 0;
    close(fd);
    address.v4.sin_port = htons((uint16_t)strtoul(port_of(listener), NULL, 10)); /* IPv6's too */
    union name seen;
    return routed && write_where(&seen, &address.any, size, false) ? seen : *listener;
}

/* Adds to a number of any length whose first byte counts most. Returns false if it overflows. */
static bool add_to_address(uint8_t *bytes, size_t length, size_t carry)
{
    for (; length > 0; carry >>= 8) {
        carry += bytes[--length];
        bytes[length] = (uint8_t)carry;
    }
    return carry == 0;
}

bool name_count_on(const char *first, size_t steps, char *text, size_t size)
{
    if (!first)
        return false;
    uint8_t bytes[sizeof(struct in6_addr)];
    int family = strchr(first, ':') ? AF_INET6 : AF_INET;
    if (inet_pton(family, first, bytes) == 1)
        return add_to_address(bytes, family == AF_INET ? 4 : sizeof bytes, steps) &&
               inet_ntop(family, bytes, text, (socklen_t)size);

    int length = (int)strlen(first), stem = length;
    while (stem > 0 && length - stem < 9 && isdigit((unsigned char)first[stem - 1]))
        stem--;
    unsigned long number = strtoul(first + stem, NULL, 10) + steps;
    return stem < length && (stem > 0 || number <= UINT16_MAX) &&
           snprintf(text, size, "%.*s%0*lu", stem, first, length - stem, number) < (int)size;
}

void name_format(const union name *name, char text[WEFT_ADDRESS_TEXT_SIZE])
{
    if (name_is_listener(name))
        snprintf(text, WEFT_ADDRESS_TEXT_SIZE, "%.*s", (int)sizeof name->listener.where,
                 name->listener.where);
    else
        weft_address_format(&name->address, text);
}

bool name_export(const union name *name, void *buffer, size_t *length)
{
    size_t room = *length < sizeof *name ? *length : sizeof *name;
    if (room > 0)
        memcpy(buffer, name, room);
    *length = sizeof *name;
    return room == sizeof *name;
}
