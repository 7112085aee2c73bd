/* UCP's older calls are the newer ones with fewer choices. */
#ifndef WEFT_UCP_OLDER_H
#define WEFT_UCP_OLDER_H

#include "request.h"

/* An older callback lacks only the last argument, so UCX too calls it as a newer one. */
typedef void (*any_callback)(void);

static inline ucp_request_param_t older_param(ucp_datatype_t datatype, any_callback callback,
                                              uint32_t flags, uint32_t more)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                                 UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_FLAGS | more,
                                 .flags = flags,
                                 .cb.send = (ucp_send_nbx_callback_t)callback,
                                 .datatype = datatype};
}

#endif
