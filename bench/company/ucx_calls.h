/* The calls that the programs make, through UCX, with the flags and callbacks that ucx_perftest
 * uses. */
#ifndef WEFT_BENCH_COMPANY_UCX_CALLS_H
#define WEFT_BENCH_COMPANY_UCX_CALLS_H

#include "company.h"

#include <string.h>
#include <ucp/api/ucp.h>

#ifndef FEATURES
#define FEATURES UCP_FEATURE_TAG
#endif

typedef struct ucp_worker worker_t;
typedef struct ucp_ep endpoint_t;

typedef struct {
    char bytes[4096];
} address_t;

typedef struct {
    bool open;
} op_t;

static inline void check(ucs_status_t status)
{
    if (status != UCS_OK)
        fail(ucs_status_string(status));
}

/* UCX chooses transports for a context, which is slow to make, so workers share them. */
static inline ucp_context_h context_for(enum transports transports)
{
    static const char *const names[] = {[SHM] = "sm", [TCP] = "tcp", [SHM | TCP] = "sm,tcp"};
    static ucp_context_h contexts[(SHM | TCP) + 1];
    if (contexts[transports])
        return contexts[transports];

    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = FEATURES};
    ucp_config_t *config;
    check(ucp_config_read(NULL, NULL, &config));
    check(ucp_config_modify(config, "TLS", names[transports]));
    if (transports & TCP)
        check(ucp_config_modify(config, "NET_DEVICES", "lo"));
    check(ucp_init(&features, config, &contexts[transports]));
    ucp_config_release(config);
    return contexts[transports];
}

static inline worker_t *open_worker(enum transports transports, bool thread_safe,
                                    address_t *address)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode =
                                      thread_safe ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE};
    ucp_worker_attr_t granted = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE |
                                               UCP_WORKER_ATTR_FIELD_ADDRESS};
    worker_t *worker;
    check(ucp_worker_create(context_for(transports), &params, &worker));
    check(ucp_worker_query(worker, &granted));
    if (thread_safe && granted.thread_mode != UCS_THREAD_MODE_MULTI)
        fail("this UCX was built without thread-safe workers");
    if (granted.address_length > sizeof address->bytes)
        fail("a worker's address is too long");
    memcpy(address->bytes, granted.address, granted.address_length);
    ucp_worker_release_address(worker, granted.address);
    return worker;
}

static inline endpoint_t *reach(worker_t *worker, const address_t *address)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (const ucp_address_t *)address->bytes};
    endpoint_t *endpoint;
    check(ucp_ep_create(worker, &params, &endpoint));
    return endpoint;
}

static void end_request(void *request, ucs_status_t status, void *op)
{
    check(status);
    ((op_t *)op)->open = false;
    ucp_request_free(request);
}

static void end_receive(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *op)
{
    (void)info;
    end_request(request, status, op);
}

static inline void note_result(op_t *op, ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_ERR(result))
        check(UCS_PTR_STATUS(result));
    if (!result)
        op->open = false;
}

enum { WITH_CALLBACK = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA };

/* The parameters are static, so that no call pays for clearing them. */
static inline void start_send(endpoint_t *endpoint, uint64_t tag, const void *buffer, size_t length,
                              bool in_stream, op_t *op)
{
    static ucp_request_param_t params = {.cb.send = end_request};
    params.op_attr_mask = WITH_CALLBACK | (in_stream ? UCP_OP_ATTR_FLAG_MULTI_SEND : 0);
    params.user_data = op;
    op->open = true;
    note_result(op, ucp_tag_send_nbx(endpoint, buffer, length, tag, &params));
}

static inline void start_receive(worker_t *worker, uint64_t tag, void *buffer, size_t length,
                                 op_t *op)
{
    static ucp_request_param_t params = {.op_attr_mask = WITH_CALLBACK, .cb.recv = end_receive};
    params.user_data = op;
    op->open = true;
    note_result(op, ucp_tag_recv_nbx(worker, buffer, length, tag, UINT64_MAX, &params));
}

static inline void progress(worker_t *worker)
{
    ucp_worker_progress(worker);
}

static inline bool is_open(const op_t *op)
{
    return op->open;
}

#endif
