#include "job.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct variable door_variables[] = {
    {"OMPI_MCA_pml", {"ucx", "cm"}},
    {"OMPI_MCA_btl", {"self", "self,ofi"}},
    /* osc/sm takes the windows that it can. In the others a lock waits for its target's progress.
     */
    {"OMPI_MCA_osc", {"sm,ucx", "sm,rdma"}},
    {"MPIR_CVAR_CH4_NETMOD", {"ucx", "ofi"}},
    {"MPIR_CVAR_NOLOCAL", {"1", "1"}}, /* see guard/mpich.h */

    /* Else Open MPI takes UCX only for the adapters of one maker. */
    {"OMPI_MCA_opal_common_ucx_tls", {"any", NULL}},
    {"OMPI_MCA_opal_common_ucx_devices", {"any", NULL}},
    {"OMPI_MCA_spml", {"ucx", NULL}},
    /* Weft's libucp ignores this. A real one quotes it as it gives up. */
    {"UCX_TLS",
     {"none-because-weft-run-could-not-replace-this-ucx",
      "none-because-weft-run-needs-an-mpi-built-with-libfabric"}},

    {"FI_PROVIDER", {"weft", "weft"}},
    {"OMPI_MCA_mtl", {"ofi", "ofi"}},
    {"OMPI_MCA_mtl_ofi_provider_include", {"weft", "weft"}},
    {"FI_WEFT_PROPOSED_OSC", {NULL, "sm,rdma"}},  /* see provider/mpi.c */
    {"OMPI_MCA_osc_rdma_priority", {"50", "50"}}, /* below osc/sm */
    /* btl/ofi aborts on most operations in 4.1, and takes every integer as unsigned in 5. So one
     * element changes by compare-and-swap, and more by a read and a write under a lock. */
    {"OMPI_MCA_osc_rdma_acc_use_amo", {"0", "0"}},
    {"OMPI_MCA_osc_rdma_network_max_amo", {"1", "1"}},
    {0},
};

bool door_change_to_ofi(void)
{
    for (const struct variable *variable = door_variables; variable->name; variable++) {
        const char *now = getenv(variable->name), *forced = variable->values[DOOR_UCX];
        bool is_ours = !now || (forced && !strcmp(now, forced));
        if (is_ours && variable->values[DOOR_OFI] &&
            setenv(variable->name, variable->values[DOOR_OFI], 1) != 0)
            return false;
    }
    return true;
}

socklen_t sighting_address(const char *job, enum sighting sighting, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "weft-run-%.32s-%d",
                          job, (int)sighting);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}
