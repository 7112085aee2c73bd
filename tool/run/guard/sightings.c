/* Reports to `weft run`. On another host nobody listens, and nothing is lost by that. */
#include "guard.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Programs that start others on another host, or in a network namespace of their own. */
static const char *const carriers[] = {
    "ssh",       "rsh",     "pdsh",    "srun",    "sbatch", "qsub",  "qrsh",
    "pbs_tmrsh", "pbsdsh",  "bsub",    "blaunch", "jsrun",  "aprun", "docker",
    "podman",    "kubectl", "unshare", "nsenter", "ip",
};

static atomic_bool opened_worker;

static void report(enum sighting sighting)
{
    const char *job = getenv(JOB_NAME);
    int error = errno, sender = job ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    if (sender >= 0) {
        struct sockaddr_un address;
        socklen_t length = sighting_address(job, sighting, &address);
        sendto(sender, "", 1, MSG_DONTWAIT, (struct sockaddr *)&address, length);
        close(sender);
    }
    errno = error;
}

void weft_run_saw_worker(void)
{
    if (!atomic_exchange(&opened_worker, true))
        report(SAW_WEFT);
}

void weft_run_saw_provider(void)
{
    report(SAW_WEFT);
}

bool has_opened_worker(void)
{
    return opened_worker;
}

__attribute__((constructor)) static void look_for_departure(void)
{
    char name[16] = ""; /* that of a script, where argv[0] would name its shell */
    prctl(PR_GET_NAME, name);
    for (size_t i = 0; i < sizeof carriers / sizeof *carriers; i++)
        if (!strcmp(name, carriers[i]))
            report(SAW_DEPARTURE);
}
