/* Listening addresses. What parses is printed, and must parse back to the same. */
#include "connect/listen_address.h"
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

static void check_round_trip(struct listen_address *where, bool listening)
{
    REQUIRE(where->transport_id < TRANSPORT_COUNT && where->count &&
            where->count <= LISTEN_ADDRESS_RESULTS);
    struct net_address *address = &where->addresses[0];
    if (address->any.sa_family != AF_UNIX && !net_port(address))
        net_set_port(address, 4000); /* as binding would */

    char text[LISTEN_ADDRESS_TEXT_SIZE], text_again[LISTEN_ADDRESS_TEXT_SIZE];
    struct listen_address again;
    struct cause cause;
    listen_address_format(where->transport_id, address, text, sizeof text);
    REQUIRE(listen_address_parse(text, listening, &again, &cause) == WEFT_OK);
    listen_address_format(again.transport_id, &again.addresses[0], text_again, sizeof text_again);
    REQUIRE(again.transport_id == where->transport_id && strcmp(text, text_again) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader input = reader_of(data, size);
    char *text = read_text(&input);
    for (int listening = 0; listening <= 1; listening++) {
        struct listen_address where;
        struct cause cause;
        if (listen_address_parse(text, listening, &where, &cause) == WEFT_OK)
            check_round_trip(&where, listening);
        else
            require_message(cause.text);
    }
    free(text);
    return 0;
}
