/* Whether this thread outlives process_vm_readv() and process_vm_writev(). A seccomp filter may
 * answer a call by killing the process, and nothing but a try can tell. So a child tries, once for
 * each number of filters. */
#ifndef WEFT_BASE_SANDBOX_H
#define WEFT_BASE_SANDBOX_H

#include <stdbool.h>

/* Zeroed, it knows of no filter. */
struct sandbox {
    long filters;
    bool kills;
};

/* It takes one cheap system call without a filter, and some microseconds with one. */
bool sandbox_kills_copies(struct sandbox *known);

#endif
