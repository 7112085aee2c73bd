/* A listening address as text: HOST:PORT or SCHEME://REST. */
#ifndef WEFT_CORE_WHERE_H
#define WEFT_CORE_WHERE_H

#include "link/table.h"

enum { WHERE_ADDRESSES = 4, WHERE_TEXT_SIZE = 288 };

struct where {
    char text[WHERE_TEXT_SIZE]; /* without the white space around it */
    unsigned rank;              /* of the transport that serves the scheme */
    bool has_scheme;            /* one that is not the default */
    unsigned count;
    struct net_address addresses[WHERE_ADDRESSES];
};

/* On failure the cause does not repeat the text. */
weft_status where_parse(const char *text, bool listening, struct where *where, struct cause *cause);

void where_format(unsigned rank, const struct net_address *address, char *text, size_t size);

#endif
