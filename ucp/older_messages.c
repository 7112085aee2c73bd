/* The older calls for addresses, requests and messages. */
#include "older.h"

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address, size_t *length)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_worker_query(worker, &attr);
    *address = attr.address;
    *length = attr.address_length;
    return status;
}

int ucp_request_is_completed(void *request)
{
    return ucp_request_check_status(request) != UCS_INPROGRESS;
}

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag,
                                 ucp_send_callback_t callback)
{
    ucp_request_param_t param = older_param(datatype, (any_callback)callback, 0, 0);
    return ucp_tag_send_nbx(ep, buffer, count, tag, &param);
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *request)
{
    ucp_request_param_t param = older_param(datatype, NULL, 0, UCP_OP_ATTR_FIELD_REQUEST);
    param.request = request;
    return status_in(ucp_tag_send_nbx(ep, buffer, count, tag, &param));
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t callback)
{
    ucp_request_param_t param = older_param(datatype, (any_callback)callback, 0, 0);
    return ucp_tag_send_sync_nbx(ep, buffer, count, tag, &param);
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t mask,
                                 ucp_tag_recv_callback_t callback)
{
    ucp_request_param_t param =
        older_param(datatype, (any_callback)callback, 0, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    return ucp_tag_recv_nbx(worker, buffer, count, tag, mask, &param);
}

ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t mask, void *request)
{
    ucp_request_param_t param =
        older_param(datatype, NULL, 0, UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    param.request = request;
    ucs_status_ptr_t result = ucp_tag_recv_nbx(worker, buffer, count, tag, mask, &param);
    return is_request(result) ? UCS_OK : status_in(result);
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t callback)
{
    ucp_request_param_t param =
        older_param(datatype, (any_callback)callback, 0, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    return ucp_tag_msg_recv_nbx(worker, buffer, count, message, &param);
}

ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t callback,
                                unsigned flags)
{
    ucp_request_param_t param =
        older_param(datatype, (any_callback)callback,
                    (flags & UCP_AM_SEND_FLAG_REPLY) | UCP_AM_SEND_FLAG_EAGER, 0);
    return ucp_am_send_nbx(ep, id, NULL, 0, buffer, count, &param);
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t callback,
                                    unsigned flags)
{
    ucp_request_param_t param = older_param(datatype, (any_callback)callback, flags, 0);
    return ucp_stream_send_nbx(ep, buffer, count, &param);
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t callback,
                                    size_t *length, unsigned flags)
{
    ucp_request_param_t param = older_param(datatype, (any_callback)callback, flags, 0);
    return ucp_stream_recv_nbx(ep, buffer, count, length, &param);
}
