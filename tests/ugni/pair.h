/* Two NICs of the model in one process, for the model's own tests. */
#ifndef WEFT_TESTS_UGNI_PAIR_H
#define WEFT_TESTS_UGNI_PAIR_H

#include "controls.h"

#include <gni_pub.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#include <cmocka.h>

enum {
    COOKIE = 4242,
    PTAG = 142,
    ENTRIES = 64,
    CREDITS = 8,
    MESSAGE_MAX = 100,
    MEMORY_SIZE = 4096,
    PATIENCE_MS = 30000,
};

#define assert_ok(call) assert_int_equal(call, GNI_RC_SUCCESS)

struct node {
    gni_cdm_handle_t domain;
    gni_nic_handle_t nic;
    uint32_t address, instance;
    gni_cq_handle_t local, remote;
    gni_ep_handle_t endpoint; /* bound to the other node */
    gni_smsg_attr_t attributes;
    gni_mem_handle_t handle; /* of `memory` */
    _Alignas(64) uint8_t mailbox[MEMORY_SIZE];
    _Alignas(64) uint8_t memory[MEMORY_SIZE];
};

extern struct node a, b;

/* Opens both nodes. Their mailboxes are described in `attributes` but not yet set up. */
void pair_open(const char *switches);
void pair_join(void);

/* A cmocka teardown. */
int pair_close(void **state);
void node_close(struct node *node);

gni_mem_handle_t register_memory(struct node *node, void *base, size_t length,
                                 gni_cq_handle_t queue, uint32_t flags);
gni_ep_handle_t new_endpoint(struct node *node, const struct node *peer);

/* From the start of a's memory to the start of b's. */
gni_post_descriptor_t descriptor_for(gni_post_type_t type, uint64_t length);
gni_return_t post(gni_post_descriptor_t *descriptor);

/* Waits for a's next completed post, and returns the code of GNI_GetCompleted(). */
gni_return_t await_post(gni_post_descriptor_t **descriptor, gni_cq_entry_t *event);

/* Posts and waits. Returns the first code that is not success. */
gni_return_t run_post(gni_post_descriptor_t *descriptor);

/* Sends from a to b, and waits for the local event. */
gni_return_t send_text(const char *text, uint8_t tag);

#endif
