/* weft run: runs a command that was built for UCX or libfabric on Weft, and on nothing else. */
#include "run.h"

#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: weft run [--via DOOR] [--transport LIST] [--counters] [--] COMMAND [ARGUMENT...]\n"
    "\n"
    "Runs a program that was built for UCX or libfabric on Weft, or a launcher or script that\n"
    "starts such programs: Open MPI, MPICH, OpenSHMEM and others. An MPI that does not take Weft\n"
    "fails in MPI_Init. The exit status is the command's, but 1 if it succeeded without Weft.\n"
    "\n"
    "  --via DOOR        ucx, ofi (libfabric), or auto: ucx where the program can use both\n"
    "  --transport LIST  use only these transports, such as shm,tcp\n"
    "  --counters        have each process print its traffic on each transport when it ends\n"
    "\n"
    "Example: weft run -- mpirun -np 4 ./app\n";

/* A bad setting is better named once here than lost in the failure of every rank. */
static int check_settings(void)
{
    weft_worker *worker;
    int status = open_worker(NULL, &worker);
    if (status == EXIT_SUCCESS)
        weft_worker_close(worker);
    return status;
}

static int read_via(const char *text, const char **via)
{
    static const char *const choices[] = {"auto", "ucx", "ofi"};
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
        *via = choices[i];
        if (!strcasecmp(text, *via))
            return EXIT_SUCCESS;
    }
    return usage_error("--via: unknown door \"%s\" (choose from auto, ucx, ofi)", text);
}

static int launch(const char *via, char **command)
{
    struct watch watch;
    int status = open_doors(via);
    if (!status)
        status = check_settings();
    if (!status)
        status = watch_open(&watch);
    if (!status)
        status = forward_environment(command);
    return status ? status : supervise(&watch, command);
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"via", required_argument, NULL, 'v'},
                                            {"transport", required_argument, NULL, 't'},
                                            {"counters", no_argument, NULL, 'c'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *via = "auto";
    int status = EXIT_SUCCESS;
    for (int option; !status && (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        status = option == 'v'   ? read_via(optarg, &via)
                 : option == 't' ? set_variable("WEFT_TRANSPORTS", optarg)
                 : option == 'c' ? set_variable("WEFT_COUNTERS", "on")
                                 : option_error(option, argv);
    }
    if (!status && optind == argc)
        return usage_error("name a command to run, such as: weft run -- mpirun -np 4 ./app");
    return status ? status : launch(via, argv + optind);
}

const struct command run_command = {"run", "run a program for MPI, UCX or libfabric on Weft", run};
