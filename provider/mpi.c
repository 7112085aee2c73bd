/* What the provider does for particular MPIs, when it finds itself in one of their ranks. */
#include "provider.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION_TEXT_SIZE = 8192 }; /* the most that any MPI writes */

static bool mpi_version_is(const char *pattern)
{
    int (*get_version)(char *text, int *length) = dlsym(RTLD_DEFAULT, "PMPI_Get_library_version");
    char text[VERSION_TEXT_SIZE];
    int length;
    return get_version && get_version(text, &length) == 0 && fnmatch(pattern, text, 0) == 0;
}

bool mpi_insists_on_injects(void)
{
    return mpi_version_is("*MPICH*");
}

/* Unless its `osc_rdma_acc_use_amo` is off, as under `weft run`, Open MPI asks for the minimum and
 * maximum of signed integers as unsigned. */
bool mpi_may_drop_signs(void)
{
    const char *setting = getenv("OMPI_MCA_osc_rdma_acc_use_amo");
    return !(setting && (!strcmp(setting, "0") || !strcasecmp(setting, "false"))) &&
           mpi_version_is("Open MPI*");
}

/* The one choice of `weft run` that only a rank can make. In Open MPI 4.1.1 to 4.1.4, osc/rdma
 * crashes in a rank's compare-and-swap on its own memory, and deadlocks on a dynamic window between
 * hosts. osc/pt2pt does neither, but refuses MPI_THREAD_MULTIPLE. These versions load the provider
 * after they have noted the thread level, and before they read which components to open. */
void mpi_choose_windows(void)
{
    /* They differ if the launcher's command line has made a choice of its own. */
    const char *proposed = getenv("FI_WEFT_PROPOSED_OSC"), *chosen = getenv("OMPI_MCA_osc");
    if (!proposed || !chosen || strcmp(proposed, chosen) != 0)
        return;
    const bool *threaded = dlsym(RTLD_DEFAULT, "ompi_mpi_thread_multiple");
    if (threaded && !*threaded && mpi_version_is("Open MPI v4.1.[1-4][!0-9]*"))
        setenv("OMPI_MCA_osc", "sm,pt2pt", 1);
}
