/* The 64 bytes that name an endpoint: a worker's address, or where a listener is. */
#include "provider.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(union name) <= FI_NAME_MAX, "MPI has no room for a longer name");

/* Both sides must pick the same address of a host that has several. */
static const struct addrinfo *prefer_ipv4(const struct addrinfo *list)
{
    for (const struct addrinfo *entry = list; entry; entry = entry->ai_next)
        if (entry->ai_family == AF_INET)
            return entry;
    return list;
}

static bool write_where(union name *name, const struct addrinfo *entry, bool any_host)
{
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    if (strcmp(port, "0") == 0)
        return true;
    bool brackets = !any_host && entry->ai_family == AF_INET6;
    int length = snprintf(name->listener.where, sizeof name->listener.where,
                          brackets ? "[%s]:%s" : "%s:%s", any_host ? "*" : host, port);
    return length < (int)sizeof name->listener.where;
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
    *name = (union name){.listener.mark = NAME_LISTENER_MARK};
    bool written = write_where(name, prefer_ipv4(list), !node && (flags & FI_SOURCE));
    freeaddrinfo(list);
    return written;
}

bool name_is_reachable(const union name *name)
{
    if (name_is_listener(name))
        return name->listener.where[0] && !name->listener.where[sizeof name->listener.where - 1];

    char text[WEFT_ADDRESS_TEXT_SIZE];
    weft_address parsed;
    weft_address_format(&name->address, text);
    return weft_address_parse(text, &parsed) == WEFT_OK;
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
