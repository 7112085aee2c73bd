/* The program's calls for listeners and their requests, but for those that block. */
#ifndef WEFT_CONNECT_LISTENER_H
#define WEFT_CONNECT_LISTENER_H

#include "connect/request.h"

void listeners_close_all(weft_worker *worker);

/* Checks the private data of a dial, accept or reject, and sets the last error. */
weft_status private_data_check(const void *data, size_t length);

#endif
