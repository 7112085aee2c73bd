/* The one choice of `weft run` that only a rank can make.
 *
 * In Open MPI 4.1.1 to 4.1.4, osc/rdma crashes in a rank's compare-and-swap on its own memory, and
 * may deadlock on a dynamic window. osc/pt2pt does neither, but refuses MPI_THREAD_MULTIPLE, and
 * the launcher cannot know the thread level. These versions load the provider from MPI_Init, after
 * they have noted that level and before they read which components to open. */
#include "provider.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION_TEXT_SIZE = 8192 }; /* the most that any MPI writes */

static bool is_faulty_version(void)
{
    int (*get_version)(char *text, int *length) = dlsym(RTLD_DEFAULT, "PMPI_Get_library_version");
    char text[VERSION_TEXT_SIZE];
    int length;
    return get_version && get_version(text, &length) == 0 &&
           fnmatch("Open MPI v4.1.[1-4][!0-9]*", text, 0) == 0;
}

void open_mpi_choose_windows(void)
{
    /* They differ if the launcher's command line has made a choice of its own. */
    const char *proposed = getenv("FI_WEFT_PROPOSED_OSC"), *chosen = getenv("OMPI_MCA_osc");
    if (!proposed || !chosen || strcmp(proposed, chosen) != 0)
        return;
    const bool *threaded = dlsym(RTLD_DEFAULT, "ompi_mpi_thread_multiple");
    if (threaded && !*threaded && is_faulty_version())
        setenv("OMPI_MCA_osc", "sm,pt2pt", 1);
}
