/* The nodes of the tests, their progress, and the ends of their requests. */
#include "fixture.h"

#include <sched.h>

enum { NODES_MAX = 8, GREETING = 0x6772656574 };

static struct node nodes[NODES_MAX];
struct node *a, *b;
const ucp_request_param_t plain = {0};
struct outcome old;

static ucp_context_h context_open(struct setup setup)
{
    ucp_params_t params = setup.context;
    params.field_mask |= UCP_PARAM_FIELD_FEATURES;
    if (!params.features)
        params.features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM | UCP_FEATURE_RMA |
                          UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
    if (setup.waking)
        params.features |= UCP_FEATURE_WAKEUP;

    ucp_config_t *config;
    ucp_context_h context;
    OK(ucp_config_read(NULL, NULL, &config));
    OK(ucp_init_version(1, 22, &params, config, &context));
    ucp_config_release(config);
    return context;
}

struct node *node_open(struct setup setup)
{
    struct node *node = nodes;
    while (node->worker)
        if (++node == nodes + NODES_MAX)
            abort();
    *node = (struct node){.setup = setup};
    node->context = setup.beside ? setup.beside->context : context_open(setup);
    OK(ucp_worker_create(node->context, &setup.worker, &node->worker));
    OK(ucp_worker_get_address(node->worker, &node->address, &node->address_length));
    return node;
}

void node_close(struct node *node)
{
    ucp_worker_release_address(node->worker, node->address);
    ucp_worker_destroy(node->worker);
    if (!node->setup.beside)
        ucp_cleanup(node->context);
    *node = (struct node){0};
}

void nodes_close(void)
{
    for (size_t i = 0; i < NODES_MAX; i++)
        nodes[i].idle = false;
    settle();
    for (size_t i = NODES_MAX; i-- > 0;)
        if (nodes[i].worker)
            node_close(&nodes[i]);
}

static void on_failure(void *argument, ucp_ep_h ep, ucs_status_t status)
{
    struct failure *failure = argument;
    *failure = (struct failure){failure->calls + 1, status, ep};
}

ucp_ep_h ep_open(struct node *node, ucp_ep_params_t params, struct failure *failure)
{
    if (failure) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = (ucp_err_handler_t){on_failure, failure};
    }
    ucp_ep_h ep;
    OK(ucp_ep_create(node->worker, &params, &ep));
    return ep;
}

ucp_ep_h ep_to(struct node *node, const void *address, struct failure *failure)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    return ep_open(node, params, failure);
}

ucs_status_ptr_t ep_close(ucp_ep_h ep, uint32_t flags)
{
    return ucp_ep_close_nbx(ep, WITH_FLAGS(flags));
}

void greet(ucp_ep_h ep, struct node *receiver)
{
    char word[8] = "";
    void *receive = ucp_tag_recv_nbx(receiver->worker, word, sizeof word, GREETING, EXACT, &plain);
    DONE(ucp_tag_send_nbx(ep, "hello", 6, GREETING, &plain));
    DONE(receive);
    assert_string_equal(word, "hello");
}

static void node_connect(struct node *node, const struct node *peer)
{
    node->ep = ep_to(node, peer->address, node->setup.handles_errors ? &node->failure : NULL);
}

void pair(struct setup setup)
{
    a = node_open(setup);
    b = node_open(setup);
    node_connect(a, b);
    node_connect(b, a);
    greet(a->ep, b);
    greet(b->ep, a);
    settle();
}

struct region region_map(struct node *owner, void *address, size_t length, unsigned flags)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = address,
                                   .length = length,
                                   .flags = flags};
    ucp_mem_h handle;
    OK(ucp_mem_map(owner->context, &params, &handle));
    ucp_mem_attr_t attributes = {.field_mask =
                                     UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
    OK(ucp_mem_query(handle, &attributes));
    assert_true(attributes.length >= length);
    return (struct region){handle, attributes.address, (uintptr_t)attributes.address, NULL};
}

ucp_rkey_h region_key(struct node *owner, const struct region *region, ucp_ep_h ep)
{
    void *packed;
    size_t length;
    ucp_rkey_h key;
    OK(ucp_rkey_pack(owner->context, region->handle, &packed, &length));
    void *copy = memcpy(fresh(length), packed, length);
    ucp_rkey_buffer_release(packed);
    OK(ucp_ep_rkey_unpack(ep, copy, &key));
    memset(copy, 0xff, length);
    return key;
}

struct region region_open(size_t length, bool allocated)
{
    struct region region = allocated ? region_map(b, NULL, length, UCP_MEM_MAP_ALLOCATE)
                                     : region_map(b, fresh(length), length, 0);
    memset(region.bytes, 0, length);
    region.key = region_key(b, &region, a->ep);
    return region;
}

void region_close(struct region *region)
{
    ucp_rkey_destroy(region->key);
    OK(ucp_mem_unmap(b->context, region->handle));
}

void set_handler(struct node *node, unsigned id, uint32_t flags, ucp_am_recv_callback_t handler,
                 void *argument)
{
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = flags,
        .cb = handler,
        .arg = argument};
    OK(ucp_worker_set_am_recv_handler(node->worker, &param));
}

unsigned progress(void)
{
    unsigned work = 0;
    for (size_t i = 0; i < NODES_MAX; i++)
        if (nodes[i].worker && !nodes[i].idle)
            work += ucp_worker_progress(nodes[i].worker);
    return work;
}

void progress_for(int milliseconds)
{
    for (int64_t end = now_ms() + milliseconds; now_ms() < end;)
        progress();
}

void settle(void)
{
    for (int quiet = 0; quiet < 1000; quiet++)
        if (progress())
            quiet = 0;
}

void progress_before(int64_t deadline, const char *what, const char *file, int line)
{
    static unsigned idle_rounds;
    if (!progress() && ++idle_rounds % 256 == 0)
        sched_yield();
    if (now_ms() < deadline)
        return;
    print_error("waited in vain for %s\n", what);
    _fail(file, line);
}

bool is_open(ucs_status_ptr_t request)
{
    return UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS;
}

static ucs_status_t take_status(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return (ucs_status_t)(intptr_t)request;
    ucs_status_t status = ucp_request_check_status(request);
    ucp_request_free(request);
    return status;
}

ucs_status_t finish(ucs_status_ptr_t request)
{
    for (int64_t deadline = now_ms() + PATIENCE_MS; is_open(request);) {
        if (now_ms() > deadline)
            return UCS_INPROGRESS; /* so that the caller's check names the place */
        progress_before(INT64_MAX, "", __FILE__, __LINE__);
    }
    return take_status(request);
}

ucs_status_t finish_on(ucp_worker_h worker, ucs_status_ptr_t request)
{
    while (is_open(request))
        if (!ucp_worker_progress(worker))
            sched_yield();
    return take_status(request);
}

static void on_sent(void *request, ucs_status_t status, void *argument)
{
    struct outcome *outcome = argument;
    outcome->calls++;
    outcome->request = request;
    outcome->status = status;
    if (outcome->then)
        outcome->then(request);
}

static void on_length(void *request, ucs_status_t status, size_t length, void *argument)
{
    ((struct outcome *)argument)->length = length;
    on_sent(request, status, argument);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *argument)
{
    ((struct outcome *)argument)->tag = info->sender_tag;
    on_length(request, status, info->length, argument);
}

struct outcome *outcome_new(enum callback callback, uint32_t attributes)
{
    struct outcome *outcome = fresh(sizeof *outcome);
    outcome->status = UCS_INPROGRESS;
    outcome->param.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | attributes;
    outcome->param.user_data = outcome;
    if (callback == SENT)
        outcome->param.cb.send = on_sent;
    else if (callback == RECEIVED)
        outcome->param.cb.recv = on_received;
    else
        outcome->param.cb.recv_stream = on_length;
    return outcome;
}

void old_sent(void *request, ucs_status_t status)
{
    on_sent(request, status, &old);
}

void old_received(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    on_received(request, status, info, &old);
}

ucs_status_ptr_t send_tag(size_t length, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(a->ep, pattern(), length, tag, &plain);
}

ucs_status_ptr_t receive_tag(void *buffer, size_t length, ucp_tag_t tag)
{
    return ucp_tag_recv_nbx(b->worker, buffer, length, tag, EXACT, &plain);
}

void await_arrival(ucp_tag_t tag)
{
    UNTIL(ucp_tag_probe_nb(b->worker, tag, EXACT, 0, &(ucp_tag_recv_info_t){0}));
}
