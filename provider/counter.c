/* Completion counters. */
#include "provider.h"

#include <stdlib.h>

static uint64_t read_value(struct counter *counter, const uint64_t *value)
{
    domain_enter(counter->waiter.domain);
    waiter_progress(&counter->waiter);
    uint64_t result = *value;
    /* While a thread sleeps on the counter, a change is its news to take. */
    if (counter->waiter.sleepers == 0)
        counter->changed = false;
    domain_leave(counter->waiter.domain);
    return result;
}

static int change_value(struct counter *counter, uint64_t *value, uint64_t number, bool add)
{
    domain_enter(counter->waiter.domain);
    *value = add ? *value + number : number;
    counter->changed = true;
    domain_leave(counter->waiter.domain);
    return 0;
}

static uint64_t counter_read(struct fid_cntr *handle)
{
    struct counter *counter = (struct counter *)handle;
    return read_value(counter, &counter->successes);
}

static uint64_t counter_read_errors(struct fid_cntr *handle)
{
    struct counter *counter = (struct counter *)handle;
    return read_value(counter, &counter->errors);
}

static int counter_add(struct fid_cntr *handle, uint64_t number)
{
    struct counter *counter = (struct counter *)handle;
    return change_value(counter, &counter->successes, number, true);
}

static int counter_set(struct fid_cntr *handle, uint64_t number)
{
    struct counter *counter = (struct counter *)handle;
    return change_value(counter, &counter->successes, number, false);
}

static int counter_add_errors(struct fid_cntr *handle, uint64_t number)
{
    struct counter *counter = (struct counter *)handle;
    return change_value(counter, &counter->errors, number, true);
}

static int counter_set_errors(struct fid_cntr *handle, uint64_t number)
{
    struct counter *counter = (struct counter *)handle;
    return change_value(counter, &counter->errors, number, false);
}

static bool counter_has_news(struct waiter *waiter)
{
    return ((struct counter *)((char *)waiter - offsetof(struct counter, waiter)))->changed;
}

static int wait_for(struct counter *counter, uint64_t threshold, int64_t deadline)
{
    uint64_t errors = counter->errors;
    do {
        waiter_progress(&counter->waiter);
        waiters_review(counter->waiter.domain); /* others may wait for another threshold */
        counter->changed = false;
        if (counter->successes >= threshold)
            return 0;
        if (counter->errors != errors)
            return -FI_EAVAIL;
    } while (waiter_sleep(&counter->waiter, deadline, NULL));
    return -FI_ETIMEDOUT;
}

static int counter_wait(struct fid_cntr *handle, uint64_t threshold, int timeout)
{
    struct counter *counter = (struct counter *)handle;
    if (counter->waiter.epoll_fd < 0)
        return -FI_EINVAL;
    domain_enter(counter->waiter.domain);
    int result = wait_for(counter, threshold, deadline_after(timeout));
    domain_leave(counter->waiter.domain);
    return result;
}

static int counter_control(struct fid *handle, int command, void *argument)
{
    return waiter_control(&((struct counter *)handle)->waiter, command, argument);
}

static int counter_close(struct fid *handle)
{
    struct counter *counter = (struct counter *)handle;
    domain_enter_control(counter->waiter.domain);
    int error = waiter_close(&counter->waiter);
    domain_leave_control(counter->waiter.domain);
    if (!error)
        free(counter);
    return error;
}

int counter_open(struct fid_domain *domain, struct fi_cntr_attr *attributes,
                 struct fid_cntr **result, void *context)
{
    static struct fi_ops object = OBJECT_OPERATIONS(counter_close, UNSUPPORTED, counter_control);
    static struct fi_ops_cntr operations = {
        .size = sizeof operations,
        .read = counter_read,
        .readerr = counter_read_errors,
        .add = counter_add,
        .set = counter_set,
        .wait = counter_wait,
        .adderr = counter_add_errors,
        .seterr = counter_set_errors,
    };
    if (!attributes)
        return -FI_EINVAL;
    if (attributes->events != FI_CNTR_EVENTS_COMP)
        return -FI_ENOSYS;
    if (attributes->flags)
        return -FI_EBADFLAGS;
    struct counter *counter = calloc(1, sizeof *counter);
    if (!counter)
        return -FI_ENOMEM;
    int error = waiter_open(&counter->waiter, (struct domain *)domain, attributes->wait_obj,
                            counter_has_news);
    if (error) {
        free(counter);
        return error;
    }
    counter->handle =
        (struct fid_cntr){.fid = {FI_CLASS_CNTR, context, &object}, .ops = &operations};
    *result = &counter->handle;
    return 0;
}
