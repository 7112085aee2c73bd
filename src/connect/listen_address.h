/* A listening address as text: HOST:PORT or SCHEME://REST. */
#ifndef WEFT_CONNECT_LISTEN_ADDRESS_H
#define WEFT_CONNECT_LISTEN_ADDRESS_H

#include "connect/table.h"

enum { LISTEN_ADDRESS_RESULTS = 4, LISTEN_ADDRESS_TEXT_SIZE = 288 };

struct listen_address {
    char text[LISTEN_ADDRESS_TEXT_SIZE]; /* without the white space around it */
    unsigned transport_id;               /* of the transport that serves the scheme */
    bool has_scheme;                     /* one that is not the default */
    unsigned count;
    struct net_address addresses[LISTEN_ADDRESS_RESULTS];
};

/* On failure the cause does not repeat the text. */
weft_status listen_address_parse(const char *text, bool listening, struct listen_address *where,
                                 struct cause *cause);

void listen_address_format(unsigned transport_id, const struct net_address *address, char *text,
                           size_t size);

#endif
