/* FI_PROGRESS_AUTO: one thread for the domain, which waits on all its endpoints as a blocking read
 * would. Weft's own progress thread would run our callbacks outside the domain's lock. */
#include "provider.h"

#include <stdlib.h>

struct driver {
    struct waiter waiter;
    pthread_t thread;
    bool stopping;
};

static bool is_stopping(struct waiter *waiter)
{
    return ((struct driver *)waiter)->stopping;
}

static void *drive(void *argument)
{
    struct driver *driver = argument;
    domain_enter(driver->waiter.domain);
    while (!driver->stopping) {
        waiter_progress(&driver->waiter);
        waiter_sleep(&driver->waiter, -1, NULL);
    }
    domain_leave(driver->waiter.domain);
    return NULL;
}

/* The program's signals are for its own threads. */
static int start_thread(struct driver *driver)
{
    sigset_t mask;
    signals_defer(&mask);
    int error = -pthread_create(&driver->thread, NULL, drive, driver);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return error;
}

int driver_start(struct domain *domain)
{
    struct driver *driver = calloc(1, sizeof *driver);
    if (!driver)
        return -FI_ENOMEM;
    int error = waiter_open(&driver->waiter, domain, FI_WAIT_FD, is_stopping);
    if (!error && (error = start_thread(driver)))
        waiter_close(&driver->waiter);
    if (error) {
        free(driver);
        return error;
    }
    domain->users--; /* its waiter does not keep the domain open */
    domain->driver = driver;
    return 0;
}

void driver_stop(struct domain *domain)
{
    struct driver *driver = domain->driver;
    if (!driver)
        return;
    domain_enter(domain);
    driver->stopping = true;
    domain_leave(domain);
    pthread_join(driver->thread, NULL);
    domain->users++;
    waiter_close(&driver->waiter);
    free(driver);
}

int driver_attach(struct endpoint *endpoint)
{
    struct driver *driver = endpoint->domain->driver;
    return driver ? waiter_attach(&driver->waiter, endpoint) : 0;
}

void driver_detach(struct endpoint *endpoint)
{
    if (endpoint->domain->driver)
        waiter_detach(&endpoint->domain->driver->waiter, endpoint);
}
