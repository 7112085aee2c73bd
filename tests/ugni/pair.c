/* Two NICs of the model in one process. */
#include "pair.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

struct node a, b;

gni_mem_handle_t register_memory(struct node *node, void *base, size_t length,
                                 gni_cq_handle_t queue, uint32_t flags)
{
    gni_mem_handle_t handle;
    assert_ok(
        GNI_MemRegister(node->nic, (uintptr_t)base, length, queue, flags, UINT32_MAX, &handle));
    return handle;
}

gni_ep_handle_t new_endpoint(struct node *node, const struct node *peer)
{
    gni_ep_handle_t endpoint;
    assert_ok(GNI_EpCreate(node->nic, node->local, &endpoint));
    if (peer)
        assert_ok(GNI_EpBind(endpoint, peer->address, peer->instance));
    return endpoint;
}

static void node_open(struct node *node)
{
    memset(node, 0, sizeof *node);
    assert_int_equal(getrandom(&node->instance, sizeof node->instance, 0), sizeof node->instance);
    assert_ok(GNI_CdmCreate(node->instance, PTAG, COOKIE, GNI_CDM_MODE_ERR_NO_KILL, &node->domain));
    assert_ok(GNI_CdmAttach(node->domain, 0, &node->address, &node->nic));
    assert_ok(GNI_CqCreate(node->nic, ENTRIES, 0, GNI_CQ_BLOCKING, NULL, NULL, &node->local));
    assert_ok(GNI_CqCreate(node->nic, ENTRIES, 0, GNI_CQ_BLOCKING, NULL, NULL, &node->remote));
    node->handle = register_memory(node, node->memory, MEMORY_SIZE, node->remote, 0);
    node->attributes = (gni_smsg_attr_t){
        .msg_type = GNI_SMSG_TYPE_MBOX_AUTO_RETRANSMIT,
        .msg_buffer = node->mailbox,
        .mem_hndl = register_memory(node, node->mailbox, MEMORY_SIZE, node->remote, 0),
        .mbox_offset = 64,
        .mbox_maxcredit = CREDITS,
        .msg_maxsize = MESSAGE_MAX,
    };
    assert_ok(GNI_SmsgBufferSizeNeeded(&node->attributes, &node->attributes.buff_size));
}

void pair_open(const char *switches)
{
    setenv("GNI_MODEL_SWITCHES", switches, 1);
    node_open(&a);
    node_open(&b);
    a.endpoint = new_endpoint(&a, &b);
    b.endpoint = new_endpoint(&b, &a);
}

void pair_join(void)
{
    assert_ok(GNI_SmsgInit(a.endpoint, &a.attributes, &b.attributes));
    assert_ok(GNI_SmsgInit(b.endpoint, &b.attributes, &a.attributes));
}

void node_close(struct node *node)
{
    if (node->domain)
        assert_ok(GNI_CdmDestroy(node->domain));
    node->domain = NULL;
}

int pair_close(void **state)
{
    (void)state;
    node_close(&a);
    node_close(&b);
    return (int)gni_model_count(GNI_MODEL_OBJECTS);
}

gni_post_descriptor_t descriptor_for(gni_post_type_t type, uint64_t length)
{
    return (gni_post_descriptor_t){
        .type = type,
        .cq_mode = GNI_CQMODE_GLOBAL_EVENT,
        .local_addr = (uintptr_t)a.memory,
        .local_mem_hndl = a.handle,
        .remote_addr = (uintptr_t)b.memory,
        .remote_mem_hndl = b.handle,
        .length = length,
    };
}

gni_return_t post(gni_post_descriptor_t *descriptor)
{
    bool bte = descriptor->type == GNI_POST_RDMA_PUT || descriptor->type == GNI_POST_RDMA_GET;
    return bte ? GNI_PostRdma(a.endpoint, descriptor) : GNI_PostFma(a.endpoint, descriptor);
}

gni_return_t await_post(gni_post_descriptor_t **descriptor, gni_cq_entry_t *event)
{
    gni_return_t code = GNI_CqWaitEvent(a.local, PATIENCE_MS, event);
    assert_int_equal(GNI_GetCompleted(a.local, *event, descriptor), code);
    return code;
}

gni_return_t run_post(gni_post_descriptor_t *descriptor)
{
    gni_post_descriptor_t *completed;
    gni_cq_entry_t event;
    gni_return_t code = post(descriptor);
    if (code != GNI_RC_SUCCESS)
        return code;
    code = await_post(&completed, &event);
    assert_ptr_equal(completed, descriptor);
    return code;
}

gni_return_t send_text(const char *text, uint8_t tag)
{
    gni_cq_entry_t event;
    gni_return_t code =
        GNI_SmsgSendWTag(a.endpoint, NULL, 0, (char *)text, (uint32_t)strlen(text) + 1, 77, tag);
    if (code != GNI_RC_SUCCESS)
        return code;
    code = GNI_CqWaitEvent(a.local, PATIENCE_MS, &event);
    assert_int_equal(GNI_CQ_GET_TYPE(event), GNI_CQ_EVENT_TYPE_SMSG);
    assert_int_equal(GNI_CQ_GET_MSG_ID(event), 77);
    return code;
}
