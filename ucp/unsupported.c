/* What exists only so that programs load. UCX itself no longer does the first two, and the rest are
 * for operations that a GPU's kernels start. */
#include "status.h"

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep UNUSED, const ucp_ep_params_t *params UNUSED)
{
    return status_pointer(UCS_ERR_UNSUPPORTED);
}

void *ucp_request_alloc(ucp_worker_h worker UNUSED)
{
    return NULL;
}

ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t *params UNUSED,
                                              ucp_device_local_mem_list_h *result UNUSED)
{
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t *params UNUSED,
                                               ucp_device_remote_mem_list_h *result UNUSED)
{
    return UCS_ERR_UNSUPPORTED;
}

uint32_t ucp_device_get_mem_list_length(const void *list UNUSED)
{
    return 0;
}

void ucp_device_mem_list_release(void *list UNUSED)
{
}

ucs_status_t ucp_device_counter_init(ucp_worker_h worker UNUSED,
                                     const ucp_device_counter_params_t *params UNUSED,
                                     void *counter UNUSED)
{
    return UCS_ERR_UNSUPPORTED;
}

uint64_t ucp_device_counter_read(ucp_worker_h worker UNUSED,
                                 const ucp_device_counter_params_t *params UNUSED,
                                 void *counter UNUSED)
{
    return 0;
}
