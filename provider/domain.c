/* The domain: the scope of the lock, the request pool and registered memory. */
#include "request.h"

#include <stdlib.h>

void domain_progress(struct domain *domain)
{
    for (struct endpoint *each = LIST_FIRST(&domain->endpoints); each; each = LIST_NEXT(each, link))
        weft_progress(each->worker);
}

/* Control operations are all synchronous, so an event queue has nothing to hear from us. */
static int domain_bind(struct fid *domain UNUSED, struct fid *other, uint64_t flags)
{
    if (other->fclass != FI_CLASS_EQ)
        return -FI_EINVAL;
    return flags ? -FI_EBADFLAGS : 0;
}

static int domain_close(struct fid *handle)
{
    struct domain *domain = (struct domain *)handle;
    if (domain->users > 0)
        return -FI_EBUSY;
    while (domain->spare_requests) {
        struct request *request = domain->spare_requests;
        domain->spare_requests = request->next;
        free(request);
    }
    pthread_mutex_destroy(&domain->lock);
    domain->fabric->users--;
    free(domain);
    return 0;
}

int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
                void *context)
{
    static struct fi_ops object = OBJECT_OPERATIONS(domain_close, domain_bind, UNSUPPORTED);
    static struct fi_ops_domain operations = {
        .size = sizeof operations,
        .av_open = vector_open,
        .cq_open = queue_open,
        .endpoint = endpoint_open,
        .scalable_ep = UNSUPPORTED,
        .cntr_open = counter_open,
        .poll_open = UNSUPPORTED,
        .stx_ctx = UNSUPPORTED,
        .srx_ctx = UNSUPPORTED,
        .query_atomic = atomic_query,
        .query_collective = UNSUPPORTED,
        .endpoint2 = UNSUPPORTED,
    };
    if (!info || !info->domain_attr || !info_acceptable(info))
        return -FI_EINVAL;
    struct domain *domain = calloc(1, sizeof *domain);
    if (!domain)
        return -FI_ENOMEM;
    domain->handle = (struct fid_domain){
        .fid = {FI_CLASS_DOMAIN, context, &object}, .ops = &operations, .mr = &memory_operations};
    domain->locking = info->domain_attr->threading != FI_THREAD_DOMAIN;
    pthread_mutex_init(&domain->lock, NULL);
    domain->fabric = (struct fabric *)fabric;
    domain->fabric->users++;
    *result = &domain->handle;
    return 0;
}
