/* Workers that serve a domain, as companions of a side, and windows in a domain. */
#ifndef WEFT_TESTS_DOMAINS_H
#define WEFT_TESTS_DOMAINS_H

#include "support/company.h"
#include "support/traffic.h"

weft_domain *domain_new(void);

/* A companion that serves the domain, and the side's connected handle to it. Not on `self`. */
struct server {
    struct side *side;
    weft_endpoint *handle;
};

struct server server_open(struct side *side, weft_domain *domain);

/* As window_open(), with all rights. */
struct window domain_window(weft_domain *domain, enum window_kind kind, size_t length,
                            const weft_region_options *options);

/* Imports a key, and returns the outcome. `length` may be NULL. */
weft_status import_key(struct side *side, weft_endpoint *endpoint, weft_key key, size_t *length);

#endif
