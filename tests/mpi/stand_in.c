/* A library that poses as an MPICH with the ch3 device, of which Debian has none. */
#include <mpi.h>
#include <stdio.h>

int MPI_Init(int *argc, char ***argv) /* NOLINT(readability-non-const-parameter) */
{
    (void)argc;
    (void)argv;
    return MPI_SUCCESS;
}

int PMPI_Get_library_version(char *version, int *resultlen)
{
    *resultlen = sprintf(version, "MPICH Version:\t3.3.2\nMPICH Device:\tch3:nemesis\n");
    return MPI_SUCCESS;
}
