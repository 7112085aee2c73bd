/* weft run: starts a command in an environment that leaves Open MPI and MPICH no way but Weft. */
#include "tool.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

static const char help[] =
    "Usage: weft run [--transport LIST] [--counters] [--] COMMAND [ARGUMENT...]\n"
    "\n"
    "Runs an MPI launcher so that Open MPI or MPICH sends everything through Weft, or else fails\n"
    "in MPI_Init. The exit status is the command's.\n"
    "\n"
    "  --transport LIST  use only these transports, such as shm,tcp\n"
    "  --counters        have each rank print its traffic on each transport when it ends\n"
    "\n"
    "Example: weft run -- mpirun -np 4 ./app\n";

/* Each names the only choice, so an MPI that cannot use it stops instead of taking another. */
static const char *const forced[][2] = {
    {"FI_PROVIDER", "weft"},
    {"OMPI_MCA_pml", "cm"},
    {"OMPI_MCA_mtl", "ofi"},
    {"OMPI_MCA_btl", "self,ofi"},
    {"OMPI_MCA_osc", "sm,rdma"},
    {"FI_WEFT_PROPOSED_OSC", "sm,rdma"},  /* see provider/mpi.c */
    {"OMPI_MCA_osc_rdma_priority", "50"}, /* below osc/sm, for the windows that it can serve */
    /* btl/ofi aborts on most operations in 4.1, and takes every integer as unsigned in 5. So one
     * element changes by compare-and-swap, and more by a read and a write under a lock. */
    {"OMPI_MCA_osc_rdma_acc_use_amo", "0"},
    {"OMPI_MCA_osc_rdma_network_max_amo", "1"},
    {"OMPI_MCA_mtl_ofi_provider_include", "weft"},
    {"MPIR_CVAR_CH4_NETMOD", "ofi"},
    {"MPIR_CVAR_NOLOCAL", "1"},
    /* An MPICH that was built for UCX alone ignores the netmod. UCX quotes this as it gives up. */
    {"UCX_TLS", "none-because-weft-run-needs-an-mpi-built-with-libfabric"},
};

#define FORWARD_LIST "OMPI_MCA_mca_base_env_list"

static int set_variable(const char *name, const char *value)
{
    return setenv(name, value, 1) == 0 ? EXIT_SUCCESS
                                       : complain("cannot set %s: %s", name, strerror(errno));
}

/* The provider is in a folder beside the library that this program runs with. */
static int point_to_provider(void)
{
    Dl_info library;
    char folder[PATH_MAX], provider[PATH_MAX + 32];
    if (!dladdr(weft_version(), &library) || !realpath(library.dli_fname, folder))
        return complain("cannot tell where libweft is");
    *strrchr(folder, '/') = '\0';
    snprintf(provider, sizeof provider, "%s/libfabric/libweft-fi.so", folder);
    if (access(provider, R_OK) != 0)
        return complain("%s: %s (Weft builds it only where libfabric's headers are installed)",
                        provider, strerror(errno));
    if (strchr(provider, ':'))
        return complain("%s: libfabric cannot search a path that has a colon in it", provider);
    *strrchr(provider, '/') = '\0';
    return set_variable("FI_PROVIDER_PATH", provider);
}

/* A bad setting is better named once here than lost in the failure of every rank. */
static int check_settings(void)
{
    weft_worker *worker;
    int status = open_worker(NULL, &worker);
    if (status == EXIT_SUCCESS)
        weft_worker_close(worker);
    return status;
}

/* Returns the length of the name if this entry of the environment is one that ranks need. */
static int needed_name(const char *entry)
{
    bool needed = !strncmp(entry, "WEFT_", 5) || !strncmp(entry, "FI_", 3);
    return needed ? (int)strcspn(entry, "=") : 0;
}

static int forward_by_list(void)
{
    const char *earlier = getenv(FORWARD_LIST), *delimiter = getenv(FORWARD_LIST "_delimiter");
    char *list = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&list, &length);
    if (!stream)
        return complain("out of memory");
    fputs(earlier ? earlier : "", stream);
    for (char **entry = environ; *entry; entry++) {
        const char *before = ftell(stream) == 0 ? "" : delimiter ? delimiter : ";";
        if (needed_name(*entry))
            fprintf(stream, "%s%.*s", before, needed_name(*entry), *entry);
    }
    int status = fclose(stream) == 0 ? set_variable(FORWARD_LIST, list) : complain("out of memory");
    free(list);
    return status;
}

static int execute(char **command)
{
    execvp(command[0], command);
    int error = errno;
    complain("cannot run %s: %s", command[0], strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

static int execute_with_flags(char **command, size_t count)
{
    size_t variables = 0, used = 0;
    while (environ[variables])
        variables++;
    char **longer = calloc(count + 2 * variables + 1, sizeof(char *));
    if (!longer)
        return complain("out of memory");
    longer[used++] = command[0];
    for (char **entry = environ; *entry; entry++) {
        if (needed_name(*entry)) {
            longer[used++] = "-x";
            longer[used++] = *entry;
        }
    }
    memcpy(longer + used, command + 1, (count - 1) * sizeof(char *));
    int status = execute(longer);
    free(longer);
    return status;
}

/* Open MPI's launchers alone have this option, under these names. */
static bool exports_by_flag(char **command)
{
    const char *slash = strrchr(command[0], '/'), *name = slash ? slash + 1 : command[0];
    if (strncmp(name, "mpirun", 6) != 0 && strncmp(name, "mpiexec", 7) != 0 &&
        strcmp(name, "orterun") != 0)
        return false;
    for (char **word = command + 1; *word; word++)
        if (!strcmp(*word, "-x"))
            return true;
    return false;
}

/* MPICH and Slurm give ranks on other hosts the whole environment. Open MPI gives them OMPI_* and
 * what it is told to, by a list or by -x, and it refuses to be told in both ways. */
static int launch(char **command, size_t count)
{
    if (exports_by_flag(command))
        return execute_with_flags(command, count);
    int status = forward_by_list();
    return status == EXIT_SUCCESS ? execute(command) : status;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"transport", required_argument, NULL, 't'},
                                            {"counters", no_argument, NULL, 'c'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    int status = EXIT_SUCCESS;
    for (int option; !status && (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        status = option == 't'   ? set_variable("WEFT_TRANSPORTS", optarg)
                 : option == 'c' ? set_variable("WEFT_COUNTERS", "1")
                                 : option_error(option, argv);
    }
    if (!status && optind == argc)
        return usage_error("name a command to run, such as: weft run -- mpirun -np 4 ./app");
    for (size_t i = 0; !status && i < sizeof forced / sizeof *forced; i++)
        status = set_variable(forced[i][0], forced[i][1]);
    if (!status)
        status = point_to_provider();
    if (!status)
        status = check_settings();
    return status ? status : launch(argv + optind, (size_t)(argc - optind));
}

const struct command run_command = {"run", "run an MPI job on Weft", run};
