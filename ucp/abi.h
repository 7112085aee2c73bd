/* The functions of UCX's UCP interface, by the file that defines them. They are all that libucp
 * exports. UCX's manual says what each does, and docs/ucx.md where Weft differs. */
#ifndef WEFT_UCP_ABI_H
#define WEFT_UCP_ABI_H

#include "abi_types.h"

#include <stdio.h>
#include <sys/types.h>

#pragma GCC visibility push(default)

/* config.c */
ucs_status_t ucp_config_read(const char *prefix, const char *file, ucp_config_t **result);
ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value);
void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t flags);
void ucp_config_release(ucp_config_t *config);

/* context.c */
void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release);
const char *ucp_get_version_string(void);
ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr);
ucs_status_t ucp_init_version(unsigned major, unsigned minor, const ucp_params_t *params,
                              const ucp_config_t *config, ucp_context_h *result);
ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr);
void ucp_cleanup(ucp_context_h context);

/* worker.c */
ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *result);
void ucp_worker_destroy(ucp_worker_h worker);
ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr);
void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address);
ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr);
unsigned ucp_worker_progress(ucp_worker_h worker);
ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd);
ucs_status_t ucp_worker_arm(ucp_worker_h worker);
ucs_status_t ucp_worker_wait(ucp_worker_h worker);
void ucp_worker_wait_mem(ucp_worker_h worker, void *address);
ucs_status_t ucp_worker_signal(ucp_worker_h worker);

/* connect.c */
ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *result);
ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *params,
                                 ucp_listener_h *result);
ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr);
ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h request);
void ucp_listener_destroy(ucp_listener_h listener);
ucs_status_t ucp_conn_request_query(ucp_conn_request_h request, ucp_conn_request_attr_t *attr);

/* flush.c */
ucs_status_t ucp_worker_fence(ucp_worker_h worker);
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param);
ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param);
ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

/* describe.c */
ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr);
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr);
void ucp_context_print_info(ucp_context_h context, FILE *stream);
void ucp_worker_print_info(ucp_worker_h worker, FILE *stream);
void ucp_ep_print_info(ucp_ep_h ep, FILE *stream);
void ucp_mem_print_info(const char *size, ucp_context_h context, FILE *stream);

/* request.c */
ucs_status_t ucp_request_check_status(void *request);
ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info);
ucs_status_t ucp_request_test(void *request, ucp_tag_recv_info_t *info);
ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length);
ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr);
void ucp_request_free(void *request);
void ucp_request_release(void *request);

/* datatype.c */
ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *result);
ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr);
void ucp_dt_destroy(ucp_datatype_t datatype);

/* tag.c */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param);
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param);
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t mask, const ucp_request_param_t *param);
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t mask, int claim,
                                   ucp_tag_recv_info_t *info);
ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param);
void ucp_request_cancel(ucp_worker_h worker, void *request);

/* active.c */
ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param);
ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t callback,
                                       void *argument, uint32_t flags);
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count,
                                 const ucp_request_param_t *param);
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data, void *buffer, size_t count,
                                      const ucp_request_param_t *param);
void ucp_am_data_release(ucp_worker_h worker, void *data);

/* stream.c */
ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param);
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param);
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length);
void ucp_stream_data_release(ucp_ep_h ep, void *data);
ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *ready, size_t most,
                               unsigned flags);

/* memory.c */
ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                         ucp_mem_h *result);
ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memory);
ucs_status_t ucp_mem_query(ucp_mem_h memory, ucp_mem_attr_t *attr);
ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h memory,
                            ucp_mem_advise_params_t *params);
ucs_status_t ucp_memh_pack(ucp_mem_h memory, const ucp_memh_pack_params_t *params, void **buffer,
                           size_t *length);
void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *params);
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *buffer, ucp_rkey_h *result);
ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t address, void **result);
ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h first, ucp_rkey_h second,
                              const ucp_rkey_compare_params_t *params, int *result);
void ucp_rkey_destroy(ucp_rkey_h rkey);

/* access.c */
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t address,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t address,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t kind, const void *operand,
                                   size_t count, uint64_t address, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param);

/* older_messages.c */
ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address, size_t *length);
int ucp_request_is_completed(void *request);
ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag,
                                 ucp_send_callback_t callback);
ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *request);
ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t callback);
ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t mask,
                                 ucp_tag_recv_callback_t callback);
ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t mask,
                              void *request);
ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t callback);
ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t callback,
                                unsigned flags);
ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t callback,
                                    unsigned flags);
ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t callback,
                                    size_t *length, unsigned flags);

/* older_accesses.c */
ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memory, void **buffer, size_t *length);
void ucp_rkey_buffer_release(void *buffer);
ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address,
                            ucp_rkey_h rkey, ucp_send_callback_t callback);
ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address,
                         ucp_rkey_h rkey);
ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address,
                     ucp_rkey_h rkey);
ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t address,
                            ucp_rkey_h rkey, ucp_send_callback_t callback);
ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t address,
                         ucp_rkey_h rkey);
ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t address, ucp_rkey_h rkey);
ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t kind, uint64_t value, size_t width,
                             uint64_t address, ucp_rkey_h rkey);
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t kind, uint64_t value,
                                     void *result, size_t width, uint64_t address, ucp_rkey_h rkey,
                                     ucp_send_callback_t callback);
ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h rkey);
ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h rkey);
ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h rkey,
                               uint32_t *old);
ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h rkey,
                               uint64_t *old);
ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t value, uint64_t address, ucp_rkey_h rkey,
                               uint32_t *old);
ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t value, uint64_t address, ucp_rkey_h rkey,
                               uint64_t *old);
ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t value, uint64_t address,
                                ucp_rkey_h rkey, uint32_t *old);
ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t value, uint64_t address,
                                ucp_rkey_h rkey, uint64_t *old);
ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t callback);
ucs_status_t ucp_ep_flush(ucp_ep_h ep);
ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags,
                                     ucp_send_callback_t callback);
ucs_status_t ucp_worker_flush(ucp_worker_h worker);
ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode);
ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep);
void ucp_ep_destroy(ucp_ep_h ep);

/* unsupported.c */
ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params);
void *ucp_request_alloc(ucp_worker_h worker);
ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t *params,
                                              ucp_device_local_mem_list_h *result);
ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t *params,
                                               ucp_device_remote_mem_list_h *result);
uint32_t ucp_device_get_mem_list_length(const void *list);
void ucp_device_mem_list_release(void *list);
ucs_status_t ucp_device_counter_init(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                     void *counter);
uint64_t ucp_device_counter_read(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                 void *counter);

#pragma GCC visibility pop

#endif
