/* What `weft perf connect` does, through UCX: dial a listener on loopback, wait until connected,
 * and close in order; one at a time.
 *
 * Usage: ucx_connect COUNT SERVER_CPU CLIENT_CPU. Prints the nanoseconds for each. */
#include <arpa/inet.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { WARM_UP = 10 };

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "ucx_connect: cannot %s\n", what);
    exit(EXIT_FAILURE);
}

static ucp_worker_h open_worker(const char *cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(strtoul(cpu, NULL, 10), &cpus);
    require(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "bind to the CPU");
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    ucp_worker_h worker;
    require(ucp_init(&features, NULL, &context) == UCS_OK, "start UCX");
    require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK,
            "make a worker");
    return worker;
}

static void release(void *context, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)context, (void)status;
    ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_EP_CLOSE_FLAG_FORCE};
    void *request = ucp_ep_close_nbx(endpoint, &force);
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
}

static void accept_client(ucp_conn_request_h request, void *worker)
{
    ucp_ep_params_t params = {.field_mask =
                                  UCP_EP_PARAM_FIELD_CONN_REQUEST | UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .conn_request = request,
                              .err_handler.cb = release};
    ucp_ep_h endpoint;
    require(ucp_ep_create(worker, &params, &endpoint) == UCS_OK, "accept");
}

static _Noreturn void serve(ucp_worker_h worker, ucs_sock_addr_t address, int ready)
{
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = address,
                                    .conn_handler = {accept_client, worker}};
    ucp_listener_h listener;
    ucp_listener_attr_t bound = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    require(ucp_listener_create(worker, &params, &listener) == UCS_OK &&
                ucp_listener_query(listener, &bound) == UCS_OK &&
                write(ready, &bound.sockaddr, address.addrlen) > 0,
            "listen");
    for (;;)
        ucp_worker_progress(worker);
}

static void finish(ucp_worker_h worker, void *request, const char *what)
{
    require(!UCS_PTR_IS_ERR(request), what);
    if (!request)
        return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    require(ucp_request_check_status(request) == UCS_OK, what);
    ucp_request_free(request);
}

static void dial_and_close(ucp_worker_h worker, ucs_sock_addr_t address)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                              .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                              .sockaddr = address};
    ucp_request_param_t plain = {0};
    ucp_ep_h endpoint;
    require(ucp_ep_create(worker, &params, &endpoint) == UCS_OK, "dial");
    finish(worker, ucp_ep_flush_nbx(endpoint, &plain), "connect");
    finish(worker, ucp_ep_close_nbx(endpoint, &plain), "close");
}

int main(int argc, char **argv)
{
    require(argc == 4, "run without COUNT SERVER_CPU CLIENT_CPU");
    long count = strtol(argv[1], NULL, 10);
    struct sockaddr_in loopback = {.sin_family = AF_INET,
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    ucs_sock_addr_t address = {(struct sockaddr *)&loopback, sizeof loopback};
    int ready[2];
    require(pipe(ready) == 0, "make a pipe");
    pid_t server = fork();
    require(server >= 0, "fork");
    if (!server) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        serve(open_worker(argv[2]), address, ready[1]);
    }
    close(ready[1]);
    ucp_worker_h worker = open_worker(argv[3]);
    require(read(ready[0], &loopback, sizeof loopback) > 0, "learn the port");

    struct timespec start = {0}, end;
    for (long i = -WARM_UP; i < count; i++) {
        if (i == 0)
            clock_gettime(CLOCK_MONOTONIC, &start);
        dial_and_close(worker, address);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%.0f\n",
           ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) /
               (double)count);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    return EXIT_SUCCESS;
}
