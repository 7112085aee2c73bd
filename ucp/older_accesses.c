/* The older calls for keys, accesses, flushes and closes. */
#include "older.h"

static ucp_datatype_t contiguous(size_t width)
{
    return width << UCP_DATATYPE_SHIFT;
}

static ucp_request_param_t bytes_with(ucp_send_callback_t callback)
{
    return older_param(contiguous(1), (any_callback)callback, 0, 0);
}

/* For an operation that only a flush waits for. */
static ucs_status_t let_go(ucs_status_ptr_t result)
{
    if (is_request(result))
        ucp_request_free(result);
    return status_in(result);
}

ucs_status_t ucp_rkey_pack(ucp_context_h context UNUSED, ucp_mem_h memory, void **buffer,
                           size_t *length)
{
    return ucp_memh_pack(memory, &(ucp_memh_pack_params_t){0}, buffer, length);
}

void ucp_rkey_buffer_release(void *buffer)
{
    ucp_memh_buffer_release(buffer, NULL);
}

/* ---- Put and get ---- */

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address,
                            ucp_rkey_h rkey, ucp_send_callback_t callback)
{
    ucp_request_param_t param = bytes_with(callback);
    return ucp_put_nbx(ep, buffer, length, address, rkey, &param);
}

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address,
                         ucp_rkey_h rkey)
{
    return let_go(ucp_put_nbx(ep, buffer, length, address, rkey, &no_param));
}

ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address,
                     ucp_rkey_h rkey)
{
    return request_wait(ep->worker, ucp_put_nbx(ep, buffer, length, address, rkey, &no_param));
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t address,
                            ucp_rkey_h rkey, ucp_send_callback_t callback)
{
    ucp_request_param_t param = bytes_with(callback);
    return ucp_get_nbx(ep, buffer, length, address, rkey, &param);
}

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t address,
                         ucp_rkey_h rkey)
{
    return let_go(ucp_get_nbx(ep, buffer, length, address, rkey, &no_param));
}

ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t address, ucp_rkey_h rkey)
{
    return request_wait(ep->worker, ucp_get_nbx(ep, buffer, length, address, rkey, &no_param));
}

/* ---- Atomics ---- */

static ucs_status_ptr_t atomic(ucp_ep_h ep, ucp_atomic_op_t kind, uint64_t value, void *old,
                               size_t width, uint64_t address, ucp_rkey_h rkey,
                               ucp_send_callback_t callback)
{
    uint32_t narrow = (uint32_t)value;
    ucp_request_param_t param =
        older_param(contiguous(width), (any_callback)callback, 0, UCP_OP_ATTR_FIELD_REPLY_BUFFER);
    param.reply_buffer = old;
    return ucp_atomic_op_nbx(ep, kind, width == sizeof narrow ? (void *)&narrow : &value, 1,
                             address, rkey, &param);
}

ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t kind, uint64_t value, size_t width,
                             uint64_t address, ucp_rkey_h rkey)
{
    static const ucp_atomic_op_t kinds[UCP_ATOMIC_POST_OP_LAST] = {
        UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR, UCP_ATOMIC_OP_XOR};
    ucs_status_t status =
        let_go(atomic(ep, kind < UCP_ATOMIC_POST_OP_LAST ? kinds[kind] : UCP_ATOMIC_OP_LAST, value,
                      NULL, width, address, rkey, NULL));
    return status == UCS_INPROGRESS ? UCS_OK : status;
}

/* The kinds have the numbers of the newer ones. */
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t kind, uint64_t value,
                                     void *result, size_t width, uint64_t address, ucp_rkey_h rkey,
                                     ucp_send_callback_t callback)
{
    return atomic(ep, (ucp_atomic_op_t)kind, value, result, width, address, rkey, callback);
}

static ucs_status_t fetch(ucp_ep_h ep, ucp_atomic_op_t kind, uint64_t value, void *old,
                          size_t width, uint64_t address, ucp_rkey_h rkey)
{
    return request_wait(ep->worker, atomic(ep, kind, value, old, width, address, rkey, NULL));
}

ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, value, sizeof value, address, rkey);
}

ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, value, sizeof value, address, rkey);
}

ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h rkey,
                               uint32_t *old)
{
    return fetch(ep, UCP_ATOMIC_OP_ADD, value, old, sizeof value, address, rkey);
}

ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h rkey,
                               uint64_t *old)
{
    return fetch(ep, UCP_ATOMIC_OP_ADD, value, old, sizeof value, address, rkey);
}

ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h rkey,
                               uint32_t *old)
{
    return fetch(ep, UCP_ATOMIC_OP_SWAP, value, old, sizeof value, address, rkey);
}

ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h rkey,
                               uint64_t *old)
{
    return fetch(ep, UCP_ATOMIC_OP_SWAP, value, old, sizeof value, address, rkey);
}

ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t value, uint64_t address,
                                ucp_rkey_h rkey, uint32_t *old)
{
    *old = value;
    return fetch(ep, UCP_ATOMIC_OP_CSWAP, compare, old, sizeof value, address, rkey);
}

ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t value, uint64_t address,
                                ucp_rkey_h rkey, uint64_t *old)
{
    *old = value;
    return fetch(ep, UCP_ATOMIC_OP_CSWAP, compare, old, sizeof value, address, rkey);
}

/* ---- Flushes and closes ---- */

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags UNUSED, ucp_send_callback_t callback)
{
    ucp_request_param_t param = bytes_with(callback);
    return ucp_ep_flush_nbx(ep, &param);
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    return request_wait(ep->worker, ucp_ep_flush_nbx(ep, &no_param));
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags UNUSED,
                                     ucp_send_callback_t callback)
{
    ucp_request_param_t param = bytes_with(callback);
    return ucp_worker_flush_nbx(worker, &param);
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    return request_wait(worker, ucp_worker_flush_nbx(worker, &no_param));
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    ucp_request_param_t param =
        older_param(0, NULL, mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0, 0);
    return ucp_ep_close_nbx(ep, &param);
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nbx(ep, &no_param);
}

void ucp_ep_destroy(ucp_ep_h ep)
{
    ucp_worker_h worker = ep->worker;
    request_wait(worker, ucp_disconnect_nb(ep));
}
