/* The types of UCX's ABI, as of 1.22. Its structs only grow, and an older program's are shorter: so
 * a field is touched only if its bit is set in the struct's mask. */
#ifndef WEFT_UCP_ABI_TYPES_H
#define WEFT_UCP_ABI_TYPES_H

#include "abi_constants.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#define UCP_ENTITY_NAME_MAX 32

typedef void *ucs_status_ptr_t;
typedef uint64_t ucp_tag_t;
typedef uint64_t ucp_datatype_t;
typedef struct ucp_config ucp_config_t;
typedef struct ucp_address ucp_address_t;
typedef struct ucp_context *ucp_context_h;
typedef struct ucp_worker *ucp_worker_h;
typedef struct ucp_ep *ucp_ep_h;
typedef struct ucp_listener *ucp_listener_h;
typedef struct ucp_conn_request *ucp_conn_request_h;
typedef struct ucp_recv_desc *ucp_tag_message_h;
typedef struct ucp_mem *ucp_mem_h;
typedef struct ucp_rkey *ucp_rkey_h;

/* Structs of which libucp reads nothing. */
typedef struct ucp_mem_advise_params ucp_mem_advise_params_t;
typedef struct ucp_rkey_compare_params ucp_rkey_compare_params_t;
typedef struct ucp_memh_buffer_release_params ucp_memh_buffer_release_params_t;
typedef struct ucp_device_mem_list_params ucp_device_mem_list_params_t;
typedef struct ucp_device_counter_params ucp_device_counter_params_t;
typedef struct ucp_device_local_mem_list *ucp_device_local_mem_list_h;
typedef struct ucp_device_remote_mem_list *ucp_device_remote_mem_list_h;

/* ---- Contexts and workers ---- */

typedef struct {
    uint64_t field_mask, features;
    size_t request_size;
    void (*request_init)(void *request);
    void (*request_cleanup)(void *request);
    uint64_t tag_sender_mask;
    int mt_workers_shared;
    size_t estimated_num_eps, estimated_num_ppn;
    const char *name;
    size_t node_local_id;
} ucp_params_t;

typedef struct {
    uint64_t field_mask;
    ucs_thread_mode_t max_thread_level;
} ucp_lib_attr_t;

typedef struct {
    uint64_t field_mask;
    size_t request_size;
    ucs_thread_mode_t thread_mode;
    uint64_t memory_types;
    char name[UCP_ENTITY_NAME_MAX];
    size_t device_counter_size;
} ucp_context_attr_t;

typedef struct {
    unsigned long ucs_bits[1024 / (8 * sizeof(long))];
} ucs_cpu_set_t;

typedef struct {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    ucs_cpu_set_t cpu_mask;
    unsigned events;
    void *user_data;
    int event_fd;
    uint64_t flags;
    const char *name;
    size_t am_alignment;
    uint64_t client_id;
} ucp_worker_params_t;

typedef struct {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    uint32_t address_flags;
    ucp_address_t *address;
    size_t address_length, max_am_header;
    char name[UCP_ENTITY_NAME_MAX];
    size_t max_debug_string;
} ucp_worker_attr_t;

typedef struct {
    uint64_t field_mask, worker_uid;
} ucp_worker_address_attr_t;

/* ---- Endpoints and listeners ---- */

typedef struct {
    const struct sockaddr *addr;
    socklen_t addrlen;
} ucs_sock_addr_t;

typedef struct {
    void (*cb)(void *argument, ucp_ep_h ep, ucs_status_t status);
    void *arg;
} ucp_err_handler_t;

typedef struct {
    uint64_t field_mask;
    const ucp_address_t *address;
    ucp_err_handling_mode_t err_mode;
    ucp_err_handler_t err_handler;
    void *user_data;
    unsigned flags;
    ucs_sock_addr_t sockaddr;
    ucp_conn_request_h conn_request;
    const char *name;
    ucs_sock_addr_t local_sockaddr;
} ucp_ep_params_t;

typedef struct {
    const char *transport_name, *device_name;
} ucp_transport_entry_t;

typedef struct {
    ucp_transport_entry_t *entries;
    unsigned num_entries;
    size_t entry_size;
} ucp_transports_t;

typedef struct {
    uint64_t field_mask;
    char name[UCP_ENTITY_NAME_MAX];
    struct sockaddr_storage local_sockaddr, remote_sockaddr;
    ucp_transports_t transports;
    void *user_data;
} ucp_ep_attr_t;

typedef struct {
    uint64_t field_mask;
    size_t message_size;
} ucp_ep_evaluate_perf_param_t;

typedef struct {
    uint64_t field_mask;
    double estimated_time;
} ucp_ep_evaluate_perf_attr_t;

typedef struct {
    void (*cb)(ucp_ep_h ep, void *argument);
    void *arg;
} ucp_listener_accept_handler_t;

typedef struct {
    void (*cb)(ucp_conn_request_h request, void *argument);
    void *arg;
} ucp_listener_conn_handler_t;

typedef struct {
    uint64_t field_mask;
    ucs_sock_addr_t sockaddr;
    ucp_listener_accept_handler_t accept_handler;
    ucp_listener_conn_handler_t conn_handler;
} ucp_listener_params_t;

typedef struct {
    uint64_t field_mask;
    struct sockaddr_storage sockaddr;
} ucp_listener_attr_t;

typedef struct {
    uint64_t field_mask;
    struct sockaddr_storage client_address;
    uint64_t client_id;
} ucp_conn_request_attr_t;

/* ---- Operations ---- */

typedef struct {
    ucp_tag_t sender_tag;
    size_t length;
} ucp_tag_recv_info_t;

typedef void (*ucp_send_nbx_callback_t)(void *request, ucs_status_t status, void *user_data);
typedef void (*ucp_tag_recv_nbx_callback_t)(void *request, ucs_status_t status,
                                            const ucp_tag_recv_info_t *info, void *user_data);
typedef void (*ucp_stream_recv_nbx_callback_t)(void *request, ucs_status_t status, size_t length,
                                               void *user_data);

/* The older forms lack the last argument. */
typedef void (*ucp_send_callback_t)(void *request, ucs_status_t status);
typedef void (*ucp_tag_recv_callback_t)(void *request, ucs_status_t status,
                                        ucp_tag_recv_info_t *info);
typedef void (*ucp_stream_recv_callback_t)(void *request, ucs_status_t status, size_t length);

typedef struct {
    uint32_t op_attr_mask, flags;
    void *request;
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t recv;
        ucp_stream_recv_nbx_callback_t recv_stream, recv_am;
    } cb;
    ucp_datatype_t datatype;
    void *user_data, *reply_buffer;
    ucs_memory_type_t memory_type;
    union {
        size_t *length;
        ucp_tag_recv_info_t *tag_info;
    } recv_info;
    ucp_mem_h memh;
    ucp_datatype_t remote_datatype;
    const void *remote;
    size_t remote_count;
} ucp_request_param_t;

typedef struct {
    uint64_t field_mask;
    char *debug_string;
    size_t debug_string_size;
    ucs_status_t status;
    ucs_memory_type_t mem_type;
} ucp_request_attr_t;

typedef struct {
    void *buffer;
    size_t length;
} ucp_dt_iov_t;

typedef struct {
    void *(*start_pack)(void *context, const void *buffer, size_t count);
    void *(*start_unpack)(void *context, void *buffer, size_t count);
    size_t (*packed_size)(void *state);
    size_t (*pack)(void *state, size_t offset, void *to, size_t most);
    ucs_status_t (*unpack)(void *state, size_t offset, const void *from, size_t length);
    void (*finish)(void *state);
} ucp_generic_dt_ops_t;

typedef struct {
    uint64_t field_mask;
    size_t packed_size;
    const void *buffer;
    size_t count;
} ucp_datatype_attr_t;

typedef struct {
    ucp_ep_h ep;
    void *user_data;
    unsigned flags;
    uint8_t reserved[16];
} ucp_stream_poll_ep_t;

/* ---- Active messages ---- */

typedef struct {
    uint64_t recv_attr;
    ucp_ep_h reply_ep;
} ucp_am_recv_param_t;

typedef ucs_status_t (*ucp_am_recv_callback_t)(void *argument, const void *header,
                                               size_t header_length, void *data, size_t length,
                                               const ucp_am_recv_param_t *param);
typedef ucs_status_t (*ucp_am_callback_t)(void *argument, void *data, size_t length,
                                          ucp_ep_h reply_ep, unsigned flags);

typedef struct {
    uint64_t field_mask;
    unsigned id;
    uint32_t flags;
    ucp_am_recv_callback_t cb;
    void *arg;
} ucp_am_handler_param_t;

/* ---- Memory ---- */

typedef struct {
    uint64_t field_mask;
    void *address;
    size_t length;
    unsigned flags, prot;
    ucs_memory_type_t memory_type;
    const void *exported_memh_buffer;
} ucp_mem_map_params_t;

typedef struct {
    uint64_t field_mask;
    void *address;
    size_t length;
    ucs_memory_type_t mem_type;
} ucp_mem_attr_t;

typedef struct {
    uint64_t field_mask, flags;
} ucp_memh_pack_params_t;

#endif
