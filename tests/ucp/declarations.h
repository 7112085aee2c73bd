/* libucp's declarations, and those of UCX's that the tests use and libucp has no need of. The ABI
 * test checks all of them. With REAL_UCX defined, UCX's own headers take their place. */
#ifndef WEFT_TESTS_UCP_DECLARATIONS_H
#define WEFT_TESTS_UCP_DECLARATIONS_H

#ifdef REAL_UCX

#include <ucp/api/ucp.h>
#if __has_include(<ucp/api/device/ucp_host.h>)
#include <ucp/api/device/ucp_host.h>
#endif

#else

#include "ucp/abi.h"

#define UCS_PTR_IS_ERR(result) ((intptr_t)(result) < 0)
#define UCS_PTR_IS_PTR(result) ((intptr_t)(result) > 0)

enum {
    UCP_AM_SEND_FLAG_COPY_HEADER = 1 << 3,
    UCP_DATATYPE_SGL = 4,
    UCP_MADV_WILLNEED = 1,
    UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS = 1 << 0,
    UCP_MEM_ADVISE_PARAM_FIELD_LENGTH = 1 << 1,
    UCP_MEM_ADVISE_PARAM_FIELD_ADVICE = 1 << 2,
    UCP_MEM_MAP_NONBLOCK = 1 << 0,
    UCP_OP_ATTR_FIELD_MEMH = 1 << 8,
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY = 1 << 0,
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS = 1 << 2,
};

struct ucp_mem_advise_params {
    uint64_t field_mask;
    void *address;
    size_t length;
    unsigned advice;
};

#endif
#endif
