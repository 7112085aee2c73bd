/* The entry point that libfabric looks for, the fabric object, and the translation of errors. */
#include "provider.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

ssize_t unsupported(void)
{
    return -FI_ENOSYS;
}

int error_number(weft_status status)
{
    static const int numbers[] = {
        [-WEFT_ERR_AGAIN] = FI_EAGAIN,
        [-WEFT_ERR_INVALID] = FI_EINVAL,
        [-WEFT_ERR_NO_MEMORY] = FI_ENOMEM,
        [-WEFT_ERR_SYSTEM] = FI_EIO,
        [-WEFT_ERR_LIMIT] = FI_ENOSPC,
        [-WEFT_ERR_UNSUPPORTED] = FI_EOPNOTSUPP,
        [-WEFT_ERR_IN_USE] = FI_EADDRINUSE,
        [-WEFT_ERR_NO_MESSAGE] = FI_ENOMSG,
        [-WEFT_ERR_TRUNCATED] = FI_ETRUNC,
        [-WEFT_ERR_CANCELED] = FI_ECANCELED,
        [-WEFT_ERR_TIMEOUT] = FI_ETIMEDOUT,
        [-WEFT_ERR_ACCESS] = FI_EACCES,
        [-WEFT_ERR_UNREACHABLE] = FI_EHOSTUNREACH,
        [-WEFT_ERR_REFUSED] = FI_ECONNREFUSED,
        [-WEFT_ERR_REJECTED] = FI_ECONNREFUSED,
        [-WEFT_ERR_DENIED] = FI_EACCES,
        [-WEFT_ERR_VERSION] = FI_ECONNABORTED,
        [-WEFT_ERR_PROTOCOL] = FI_ECONNABORTED,
        [-WEFT_ERR_CLOSED] = FI_ESHUTDOWN,
        [-WEFT_ERR_PEER_LOST] = FI_ECONNRESET,
    };
    size_t index = (size_t)-status;
    return index < sizeof numbers / sizeof *numbers ? numbers[index] : FI_EOTHER;
}

void error_print(const char *text)
{
    const char *level = getenv("WEFT_LOG");
    if (!level || strcasecmp(level, "off") != 0)
        fprintf(stderr, "weft: pid %d: %s\n", getpid(), text);
}

int error_logged(weft_status status)
{
    error_print(weft_last_error());
    return -error_number(status);
}

const char *error_describe(int status, const void *detail, char *buffer, size_t size)
{
    const char *text = detail ? detail : weft_status_text((weft_status)status);
    if (!buffer || size == 0)
        return text;
    snprintf(buffer, size, "%s", text);
    return buffer;
}

static int try_wait_one(struct fid *handle)
{
    struct waiter *waiter;
    if (handle->fclass == FI_CLASS_EQ)
        return events_try_wait(handle);
    if (handle->fclass == FI_CLASS_CQ)
        waiter = &((struct queue *)handle)->waiter;
    else if (handle->fclass == FI_CLASS_CNTR)
        waiter = &((struct counter *)handle)->waiter;
    else
        return -FI_EINVAL;
    if (waiter->epoll_fd < 0)
        return -FI_EINVAL;

    domain_enter(waiter->domain);
    waiter_progress(waiter);
    int result = waiter_arm(waiter);
    /* A program that sleeps on the descriptor has now been told of fi_cq_signal(). */
    if (result && handle->fclass == FI_CLASS_CQ && waiter->sleepers == 0)
        ((struct queue *)handle)->signals_seen = ((struct queue *)handle)->signals;
    domain_leave(waiter->domain);
    return result;
}

static int fabric_try_wait(struct fid_fabric *fabric UNUSED, struct fid **handles, int count)
{
    int result = 0;
    for (int i = 0; i < count && result == 0; i++)
        result = try_wait_one(handles[i]);
    return result;
}

static int fabric_close(struct fid *handle)
{
    struct fabric *fabric = (struct fabric *)handle;
    if (fabric->users > 0)
        return -FI_EBUSY;
    free(fabric);
    return 0;
}

static int fabric_open(struct fi_fabric_attr *attributes, struct fid_fabric **result, void *context)
{
    static struct fi_ops object = OBJECT_OPERATIONS(fabric_close, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_fabric operations = {
        .size = sizeof operations,
        .domain = domain_open,
        .passive_ep = UNSUPPORTED,
        .eq_open = events_open,
        .wait_open = UNSUPPORTED,
        .trywait = fabric_try_wait,
        .domain2 = UNSUPPORTED,
    };
    struct fabric *fabric = calloc(1, sizeof *fabric);
    if (!fabric)
        return -FI_ENOMEM;
    fabric->handle = (struct fid_fabric){.fid = {FI_CLASS_FABRIC, context, &object},
                                         .ops = &operations,
                                         .api_version = attributes->api_version};
    *result = &fabric->handle;
    return 0;
}

static void provider_cleanup(void)
{
}

struct fi_provider provider = {
    .version = PROVIDER_VERSION,
    .name = PROVIDER_NAME,
    .getinfo = info_get,
    .fabric = fabric_open,
    .cleanup = provider_cleanup,
};

struct fi_provider *fi_prov_ini(void);

FI_EXT_INI
{
    /* libfabric skips a provider that is older than the version a program asks for. Claiming the
     * library's own is safe because we refuse every capability and flag that we do not know. */
    provider.fi_version = fi_version();
    /* MPICH may have loaded us from a newer copy of its own. Up to 1.19 the structs are alike. */
    if (FI_VERSION_LT(provider.fi_version, FI_VERSION(1, 19)))
        provider.fi_version = FI_VERSION(1, 19);
    fi_param_define(&provider, "counters", FI_PARAM_BOOL,
                    "Print the traffic of each transport when an endpoint closes (default: no)");
    mpi_choose_windows();
    return &provider;
}
