/* What `weft run` and its guard both know: the variables of each door, and how a process of the
 * job tells `weft run` what it has seen. */
#ifndef WEFT_RUN_JOB_H
#define WEFT_RUN_JOB_H

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#define JOB_NAME "WEFT_RUN_JOB" /* a random name */
#define JOB_VIA "WEFT_RUN_VIA"  /* "auto" if each rank may choose its door */

enum door { DOOR_UCX, DOOR_OFI, DOORS };

struct variable {
    const char *name;
    const char *values[DOORS]; /* NULL leaves it alone */
};

/* Each names the only choice, so an MPI that cannot use it stops instead of taking another. The
 * last has no name. */
extern const struct variable door_variables[];

/* Changes from the ucx door to the other, but keeps what the launcher's command line has set.
 * Returns false for want of memory. */
bool door_change_to_ofi(void);

enum sighting {
    SAW_WEFT,      /* a process used Weft */
    SAW_DEPARTURE, /* a process may have started others that cannot reach `weft run` */
    SIGHTINGS
};

/* Where `weft run` takes datagrams about a sighting. It is no file, so none is left behind. */
socklen_t sighting_address(const char *job, enum sighting sighting, struct sockaddr_un *address);

#endif
