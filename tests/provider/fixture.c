/* The nodes and the main function of the provider's tests. An argument is a pattern of names. */
#include "fixture.h"

#include <sys/mman.h>
#include <unistd.h>

enum { TESTS_MAX = 128, NODES_MAX = 8 };

static struct CMUnitTest tests[TESTS_MAX];
static size_t test_count;
static struct node nodes[NODES_MAX];
static size_t node_count;
static char pattern_bytes[LARGE], scratch_bytes[2 * LARGE];
struct node *a, *b;

int64_t cpu_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t now_ms(void)
{
    return cpu_ms(CLOCK_MONOTONIC);
}

pthread_t start(void *(*run)(void *), intptr_t argument)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, (void *)argument));
    return thread;
}

intptr_t join(pthread_t thread)
{
    void *result;
    OK(pthread_join(thread, &result));
    return (intptr_t)result;
}

static int real_errors = -1;

void capture_errors(void)
{
    int file = memfd_create("errors", 0);
    real_errors = dup(STDERR_FILENO);
    assert_int_equal(dup2(file, STDERR_FILENO), STDERR_FILENO);
    close(file);
}

const char *captured_errors(void)
{
    static char text[1024];
    if (real_errors >= 0) {
        ssize_t length = pread(STDERR_FILENO, text, sizeof text - 1, 0);
        text[length > 0 ? length : 0] = '\0';
        dup2(real_errors, STDERR_FILENO);
        close(real_errors);
        real_errors = -1;
    }
    return text;
}

const char *pattern(void)
{
    return pattern_bytes;
}

char *scratch(void)
{
    return scratch_bytes;
}

struct fi_info *hints_for(struct setup setup)
{
    struct fi_info *hints = fi_allocinfo();
    assert_non_null(hints);
    hints->caps = setup.caps ? setup.caps : USUAL_CAPS;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = setup.transmit_flags;
    hints->domain_attr->threading = setup.threading ? setup.threading : FI_THREAD_DOMAIN;
    hints->domain_attr->av_type = setup.av_type;
    hints->domain_attr->data_progress = setup.automatic ? FI_PROGRESS_AUTO : FI_PROGRESS_UNSPEC;
    return hints;
}

static struct fid_cntr *bound_counter(struct node *node, uint64_t flags)
{
    struct fid_cntr *counter;
    OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_FD}, &counter, NULL));
    OK(fi_ep_bind(node->ep, &counter->fid, flags));
    return counter;
}

struct node *node_open(struct setup setup)
{
    assert_true(node_count < NODES_MAX);
    struct node *node = &nodes[node_count++];
    struct fi_info *hints = hints_for(setup);
    OK(fi_getinfo(VERSION, setup.service && !setup.everywhere ? "127.0.0.1" : NULL, setup.service,
                  setup.service ? FI_SOURCE : 0, hints, &node->info));
    fi_freeinfo(hints);
    if (setup.version)
        node->info->fabric_attr->api_version = setup.version;
    OK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
    OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
    OK(fi_av_open(node->domain, &(struct fi_av_attr){.type = setup.av_type}, &node->av, NULL));
    struct fi_cq_attr queue = {.size = 4, .wait_obj = FI_WAIT_FD};
    queue.format = setup.format ? setup.format : FI_CQ_FORMAT_TAGGED;
    OK(fi_cq_open(node->domain, &queue, &node->cq, NULL));

    OK(fi_endpoint(node->domain, node->info, &node->ep, node));
    OK(fi_ep_bind(node->ep, &node->av->fid, 0));
    OK(fi_ep_bind(node->ep, &node->cq->fid,
                  FI_TRANSMIT | FI_RECV | (setup.selective ? FI_SELECTIVE_COMPLETION : 0)));
    node->sent = bound_counter(node, FI_SEND);
    node->received = bound_counter(node, FI_RECV);
    node->accessed = bound_counter(node, FI_READ | FI_WRITE);
    if (!setup.disabled)
        OK(fi_enable(node->ep));
    OK(fi_getname(&node->ep->fid, node->name, &(size_t){sizeof node->name}));
    return node;
}

void node_close_endpoint(struct node *node)
{
    struct fid_ep *ep = node->ep;
    node->ep = NULL;
    OK(fi_close(&ep->fid));
}

static void node_close(struct node *node)
{
    /* A test may end with work under way, and its peer gone. */
    int error = node->ep ? fi_close(&node->ep->fid) : 0;
    assert_true(error == 0 || error == -FI_ESHUTDOWN || error == -FI_ECONNRESET);
    void *objects[] = {node->mr, node->sent, node->received, node->accessed,
                       node->cq, node->av,   node->domain,   node->fabric};
    for (size_t i = 0; i < sizeof objects / sizeof *objects; i++)
        if (objects[i])
            OK(fi_close(objects[i]));
    fi_freeinfo(node->info);
    *node = (struct node){0};
}

fi_addr_t node_insert(struct node *node, const char *name)
{
    fi_addr_t address;
    assert_int_equal(fi_av_insert(node->av, name, 1, &address, 0, NULL), 1);
    return address;
}

void node_expose(struct node *node, void *memory, size_t length, uint64_t access)
{
    OK(fi_mr_reg(node->domain, memory, length, access, 0, KEY, 0, &node->mr, NULL));
}

void progress(void)
{
    for (size_t i = 0; i < node_count; i++)
        fi_cntr_read(nodes[i].sent);
    usleep(50);
}

static void progress_before(int64_t deadline)
{
    assert_true(now_ms() < deadline);
    progress();
}

void inject(struct node *node, fi_addr_t to, uint64_t tag, const void *buffer, size_t length)
{
    ssize_t result;
    for (int64_t deadline = now_ms() + PATIENCE_MS;
         (result = fi_tinject(node->ep, buffer, length, to, tag)) == -FI_EAGAIN;)
        progress_before(deadline);
    OK(result);
}

void pair(struct setup setup)
{
    a = node_open(setup);
    b = node_open(setup);
    OK(node_insert(a, b->name));
    OK(node_insert(b, a->name));
    struct node *both[] = {a, b};
    for (int i = 0; i < 2; i++) {
        inject(both[i], 0, 0, NULL, 0);
        OK(fi_trecvmsg(both[!i]->ep, &(struct fi_msg_tagged){.addr = FI_ADDR_UNSPEC},
                       FI_COMPLETION));
        expect_success(both[!i], NULL);
    }
    for (int i = 0; i < 2; i++) {
        OK(fi_cntr_set(both[i]->sent, 0));
        OK(fi_cntr_set(both[i]->received, 0));
    }
}

struct fi_cq_err_entry next_completion(struct node *node)
{
    struct fi_cq_err_entry entry = {0};
    ssize_t result;
    for (int64_t deadline = now_ms() + PATIENCE_MS;
         (result = fi_cq_read(node->cq, &entry, 1)) == -FI_EAGAIN;)
        progress_before(deadline);
    if (result == -FI_EAVAIL)
        result = fi_cq_readerr(node->cq, &entry, 0);
    assert_int_equal(result, 1);
    return entry;
}

struct fi_cq_err_entry expect_failure(struct node *node, const void *context, int error)
{
    struct fi_cq_err_entry entry = next_completion(node);
    assert_int_equal(entry.err, error);
    assert_ptr_equal(entry.op_context, context);
    return entry;
}

struct fi_cq_tagged_entry expect_success(struct node *node, const void *context)
{
    struct fi_cq_err_entry entry = expect_failure(node, context, 0);
    return (struct fi_cq_tagged_entry){entry.op_context, entry.flags, entry.len,
                                       entry.buf,        entry.data,  entry.tag};
}

void expect_nothing(struct node *node)
{
    for (int i = 0; i < 100; i++)
        progress();
    assert_int_equal(fi_cq_read(node->cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
}

void expect_count(struct fid_cntr *counter, uint64_t count)
{
    for (int64_t deadline = now_ms() + PATIENCE_MS; fi_cntr_read(counter) < count;)
        progress_before(deadline);
    assert_int_equal(fi_cntr_read(counter), count);
}

static int close_nodes(void **state __attribute__((unused)))
{
    captured_errors();
    while (node_count > 0)
        node_close(&nodes[--node_count]);
    memset(scratch_bytes, 0, sizeof scratch_bytes);
    return 0;
}

void test_register(const char *name, void (*run)(void **state))
{
    if (test_count == TESTS_MAX)
        abort();
    tests[test_count++] =
        (struct CMUnitTest){.name = name, .test_func = run, .teardown_func = close_nodes};
}

int main(int argc, char **argv)
{
    for (uint32_t i = 0; i < LARGE; i++)
        pattern_bytes[i] = (char)((i + 1) * 2654435761U >> 24);
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests("provider", tests, test_count, NULL, NULL) != 0;
}
