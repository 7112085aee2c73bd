/* A worker's address, format version 1:
 *
 *     'W'  version:1  check:1  secret:16  locator entries:45
 *
 * The worker's id is derived from the secret. `check` catches an address damaged on its way. */
#ifndef WEFT_CONNECT_ADDRESS_H
#define WEFT_CONNECT_ADDRESS_H

#include "greeting/greeting.h"

/* Checks an address and takes it apart. */
weft_status address_read(const weft_address *address, struct secret *secret,
                         struct locator *locator, struct cause *cause);

/* True if the identity was made by the worker at this address. */
bool address_made(const weft_address *address, const struct identity *identity);

#endif
