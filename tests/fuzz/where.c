/* Listening addresses. What parses is printed, and must parse back to the same. */
#include "core/where.h"
#include "fuzz.h"

#include <netdb.h>

/* No name server is asked about what the fuzzer invents. */
int __real_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found);
int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found);
int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    struct addrinfo numeric = *hints;
    numeric.ai_flags |= AI_NUMERICHOST;
    return __real_getaddrinfo(host, service, &numeric, found);
}

static void check_round_trip(struct where *where, bool listening)
{
    REQUIRE(where->rank < TRANSPORT_COUNT && where->count && where->count <= WHERE_ADDRESSES);
    struct net_address *address = &where->addresses[0];
    if (address->any.sa_family != AF_UNIX && !net_port(address))
        net_set_port(address, 4000); /* as binding would */

    char text[WHERE_TEXT_SIZE], text_again[WHERE_TEXT_SIZE];
    struct where again;
    struct cause cause;
    where_format(where->rank, address, text, sizeof text);
    REQUIRE(where_parse(text, listening, &again, &cause) == WEFT_OK);
    where_format(again.rank, &again.addresses[0], text_again, sizeof text_again);
    REQUIRE(again.rank == where->rank && strcmp(text, text_again) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader input = reader_of(data, size);
    char *text = read_text(&input);
    for (int listening = 0; listening <= 1; listening++) {
        struct where where;
        struct cause cause;
        if (where_parse(text, listening, &where, &cause) == WEFT_OK)
            check_round_trip(&where, listening);
        else
            require_message(cause.text);
    }
    free(text);
    return 0;
}
