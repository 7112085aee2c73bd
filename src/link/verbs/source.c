#include "link/verbs/source.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ROCE_UDP_PORT = 4791,
    MAC_LENGTH = 6,
    IPOIB_LENGTH = 20, /* a queue pair number, then the port's GID */
    GUID_LENGTH = 8,
    GID_TABLE_MAX = 4096,
};

static const uint8_t v4_prefix[12] = {[10] = 0xff, [11] = 0xff};

bool verbs_ip_v4(const union ibv_gid *ip)
{
    return memcmp(ip->raw, v4_prefix, sizeof v4_prefix) == 0;
}

bool verbs_ip_scoped(const union ibv_gid *ip)
{
    return ip->raw[0] == 0xfe && (ip->raw[1] & 0xc0) == 0x80;
}

union ibv_gid verbs_ip_of(const struct net_address *address)
{
    union ibv_gid ip;
    if (address->any.sa_family == AF_INET) {
        memcpy(ip.raw, v4_prefix, sizeof v4_prefix);
        memcpy(ip.raw + sizeof v4_prefix, &address->v4.sin_addr, 4);
    } else {
        memcpy(ip.raw, &address->v6.sin6_addr, sizeof ip.raw);
    }
    return ip;
}

struct net_address verbs_ip_address(const union ibv_gid *ip, unsigned interface)
{
    struct net_address address = {.v4.sin_family = AF_INET, .length = sizeof address.v4};
    if (verbs_ip_v4(ip)) {
        memcpy(&address.v4.sin_addr, ip->raw + sizeof v4_prefix, 4);
        return address;
    }
    address = net_wildcard();
    memcpy(&address.v6.sin6_addr, ip->raw, sizeof ip->raw);
    address.v6.sin6_scope_id = verbs_ip_scoped(ip) ? interface : 0;
    return address;
}

void verbs_ip_format(const union ibv_gid *ip, char *text, size_t size)
{
    struct net_address address = verbs_ip_address(ip, 0);
    net_format(&address, text, size);
}

/* Lower is better: RoCE v2 can be routed, then IPv4, global IPv6 and link-local. */
static unsigned source_rank(const struct verbs_source *source)
{
    unsigned family = verbs_ip_v4(&source->ip) ? 0 : 1 + verbs_ip_scoped(&source->ip);
    return family + (source->network == VERBS_ROCE_V1 ? 3 : 0);
}

static void add_source(struct verbs_port *port, struct verbs_source source)
{
    char interface[IF_NAMESIZE];
    if (!port->named &&
        !(if_indextoname(source.interface, interface) &&
          settings_list_allows(port->device->set->host->settings->devices, interface)))
        return;
    struct verbs_source *sources =
        reallocarray(port->sources, port->source_count + 1, sizeof source);
    if (!sources)
        return; /* a lookup that misses reads the sources again */
    port->sources = sources;

    unsigned at = port->source_count++;
    for (; at && source_rank(&sources[at - 1]) > source_rank(&source); at--)
        sources[at] = sources[at - 1];
    sources[at] = source;
}

static void read_gids(struct verbs_port *port)
{
    struct ibv_gid_entry *table = calloc(GID_TABLE_MAX, sizeof *table);
    ssize_t count = table ? ibv_query_gid_table(port->device->context, table, GID_TABLE_MAX, 0) : 0;
    for (ssize_t i = 0; i < count; i++) {
        bool v2 = table[i].gid_type == IBV_GID_TYPE_ROCE_V2;
        if (table[i].port_num == port->number && table[i].ndev_ifindex)
            add_source(port, (struct verbs_source){table[i].gid, v2 ? VERBS_ROCE_V2 : VERBS_ROCE_V1,
                                                   table[i].ndev_ifindex, table[i].gid_index});
    }
    free(table);
}

/* An iWARP port's GID starts with its interface's MAC, and an IPoIB address ends with the GUID. */
static bool port_has_interface(const struct verbs_port *port, const struct sockaddr_ll *link)
{
    const uint8_t *hardware = (const uint8_t *)link + offsetof(struct sockaddr_ll, sll_addr);
    if (port->iwarp)
        return link->sll_halen == MAC_LENGTH && !memcmp(hardware, port->gid.raw, MAC_LENGTH);
    return link->sll_halen == IPOIB_LENGTH && !memcmp(hardware + IPOIB_LENGTH - GUID_LENGTH,
                                                      &port->gid.global.interface_id, GUID_LENGTH);
}

static void read_interface(struct verbs_port *port, const struct ifaddrs *entries, const char *name,
                           unsigned interface)
{
    size_t length = strlen(name);
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
        bool own = !strncmp(entry->ifa_name, name, length) &&
                   strchr(":", entry->ifa_name[length]); /* "ib0", or its alias "ib0:1" */
        if (!own || (family != AF_INET && family != AF_INET6))
            continue;
        struct net_address address = {0};
        memcpy(&address.local, entry->ifa_addr,
               family == AF_INET ? sizeof address.v4 : sizeof address.v6);
        add_source(port, (struct verbs_source){verbs_ip_of(&address),
                                               port->iwarp ? VERBS_IWARP : VERBS_INFINIBAND,
                                               interface, 0});
    }
}

static void read_interfaces(struct verbs_port *port)
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        const struct sockaddr_ll *link = (const void *)entry->ifa_addr;
        if (link && link->sll_family == AF_PACKET && (entry->ifa_flags & IFF_UP) &&
            port_has_interface(port, link))
            read_interface(port, entries, entry->ifa_name, (unsigned)link->sll_ifindex);
    }
    freeifaddrs(entries);
}

void verbs_sources_read(struct verbs_port *port)
{
    port->source_count = 0;
    if (port->roce)
        read_gids(port);
    else
        read_interfaces(port);
}

const struct verbs_source *verbs_source_find(const struct verbs_port *port, const union ibv_gid *ip,
                                             enum verbs_network network)
{
    for (unsigned i = 0; i < port->source_count; i++)
        if (port->sources[i].network == network && !memcmp(port->sources[i].ip.raw, ip->raw, 16))
            return &port->sources[i];
    return NULL;
}

/* Connecting a UDP socket sends nothing, and shows the source address of the route. */
static bool ask_kernel(const union ibv_gid *ip, unsigned interface, union ibv_gid *source)
{
    struct net_address address = verbs_ip_address(ip, interface);
    net_set_port(&address, ROCE_UDP_PORT);
    int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    if (interface)
        setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &interface, sizeof interface);
    bool routed = connect(fd, &address.any, address.length) == 0 &&
                  getsockname(fd, &address.any, &address.length) == 0;
    close(fd);
    *source = verbs_ip_of(&address);
    return routed;
}

static const struct verbs_source *choose(const struct verbs_port *port, const union ibv_gid *ip,
                                         enum verbs_network network, bool preferred)
{
    union ibv_gid routed;
    const struct verbs_source *source = NULL;
    if (ask_kernel(ip, 0, &routed))
        source = verbs_source_find(port, &routed, network);

    unsigned asked = 0;
    for (unsigned i = 0; !source && !preferred && i < port->source_count; i++) {
        const struct verbs_source *own = &port->sources[i];
        if (own->interface == asked || verbs_ip_v4(&own->ip) != verbs_ip_v4(ip))
            continue;
        asked = own->interface;
        if (ask_kernel(ip, asked, &routed))
            source = verbs_source_find(port, &routed, network);
    }
    return source;
}

const struct verbs_source *verbs_source_toward(struct verbs_port *port, const union ibv_gid *ip,
                                               enum verbs_network network, bool preferred)
{
    const struct verbs_source *source = choose(port, ip, network, preferred);
    if (source || preferred)
        return source;
    /* Only RoCE reports a new address, and that report may not have been read yet. */
    verbs_sources_read(port);
    return choose(port, ip, network, false);
}

static void publish(const struct verbs_source *source, struct locator *locator)
{
    struct net_address address = verbs_ip_address(&source->ip, source->interface);
    locator_add_ip(locator, &address);
}

void verbs_sources_publish(const struct verbs_port *best, struct locator *locator)
{
    const struct verbs_devices *set = best->device->set;
    if (best->source_count)
        publish(best->sources, locator);
    if (!*set->host->settings->devices)
        return;
    for (const struct verbs_port *port = NULL; (port = verbs_port_next(set, port));)
        for (unsigned i = 0; i < port->source_count && verbs_port_active(port); i++)
            if (!verbs_ip_scoped(&port->sources[i].ip))
                publish(&port->sources[i], locator);
}
