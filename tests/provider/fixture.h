/* Endpoints for the provider's tests, each with a fabric and a domain of its own, in one thread. */
#ifndef WEFT_TESTS_PROVIDER_FIXTURE_H
#define WEFT_TESTS_PROVIDER_FIXTURE_H

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <cmocka.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define VERSION FI_VERSION(1, 17)
#define USUAL_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV)
#define OK(call) assert_int_equal((call), 0)

enum { PATIENCE_MS = 30000, LARGE = 1 << 20 };

/* Defines and registers a test. Its nodes are closed after it. */
#define TEST(name)                                                                                 \
    static void name(void **state);                                                                \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        test_register(#name, name);                                                                \
    }                                                                                              \
    static void name(void **state __attribute__((unused)))
void test_register(const char *name, void (*run)(void **state));

struct setup {
    uint64_t caps; /* USUAL_CAPS if 0 */
    uint64_t transmit_flags;
    enum fi_threading threading; /* FI_THREAD_DOMAIN if 0 */
    enum fi_av_type av_type;
    enum fi_cq_format format; /* FI_CQ_FORMAT_TAGGED if 0 */
    bool selective, disabled, automatic;
    const char *service; /* to listen on, on loopback unless `everywhere` */
    bool everywhere;
    uint32_t version; /* that the fabric is told; VERSION if 0 */
};

struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *sent, *received, *accessed;
    struct fid_ep *ep;
    struct fid_mr *mr;
    char name[FI_NAME_MAX];
};

/* After pair(), each is the other's address 0, and they are connected. */
extern struct node *a, *b;
void pair(struct setup setup);

struct fi_info *hints_for(struct setup setup);

/* The context of its endpoint is the node. */
struct node *node_open(struct setup setup);
void node_close_endpoint(struct node *node);
fi_addr_t node_insert(struct node *node, const char *name);

/* Registers memory under KEY. */
enum { KEY = 77 };
void node_expose(struct node *node, void *memory, size_t length, uint64_t access);

/* Makes progress on every node, and gives up the CPU for a moment. */
void progress(void);

/* These make progress until the node's next completion, which must be of that kind. */
struct fi_cq_tagged_entry expect_success(struct node *node, const void *context);
struct fi_cq_err_entry expect_failure(struct node *node, const void *context, int error);
struct fi_cq_err_entry next_completion(struct node *node);

/* Makes progress for a while, and checks that no completion came. */
void expect_nothing(struct node *node);
void expect_count(struct fid_cntr *counter, uint64_t count);

/* Sends a small tagged message, trying again as long as needed. */
void inject(struct node *node, fi_addr_t to, uint64_t tag, const void *buffer, size_t length);

/* Returns LARGE bytes that depend on their place, and a zeroed buffer of twice that for each test.
 */
const char *pattern(void);
char *scratch(void);

int64_t now_ms(void);
int64_t cpu_ms(clockid_t clock);

pthread_t start(void *(*run)(void *), intptr_t argument);
intptr_t join(pthread_t thread);

/* What is written to standard error between these two calls. */
void capture_errors(void);
const char *captured_errors(void);

#endif
