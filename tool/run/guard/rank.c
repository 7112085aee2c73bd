/* Wraps MPI_Init. Only a rank knows which MPI it has, and afterwards what that has chosen. */
#include "guard.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { VERSION_TEXT_SIZE = 8192 }; /* the most that any MPI writes */

/* How each component of Open MPI starts, since its version 2. */
struct component {
    int mca_version[3];
    char project[16];
    int project_version[3];
    char framework[32];
    int framework_version[3];
    char name[64];
};

/* An interpreter loads MPI out of RTLD_NEXT's sight. */
void *hidden(const char *name)
{
    void *found = dlsym(RTLD_NEXT, name);
    struct link_map *map;
    if (!dladdr1(__func__, &(Dl_info){0}, (void **)&map, RTLD_DL_LINKMAP))
        return found;
    while (!found && (map = map->l_next)) {
        void *library = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (library) {
            found = dlsym(library, name);
            dlclose(library);
        }
    }
    return found;
}

/* A program that names one has its own copy, which is then the one in use. */
handle open_mpi_handle(void *library, const char *name)
{
    void *object = dlsym(RTLD_DEFAULT, name);
    return (handle)(object ? object : dlsym(library, name));
}

struct mpi {
    void *library; /* NULL for a serial stand-in, which has nothing to send */
    const char *path;
    char version[VERSION_TEXT_SIZE];
};

static void find_mpi(struct mpi *mpi)
{
    void *get_version = hidden("PMPI_Get_library_version");
    Dl_info where;
    int length;
    *mpi = (struct mpi){0};
    if (!get_version || !dladdr(get_version, &where))
        return;
    mpi->library = dlopen(where.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    mpi->path = where.dli_fname;
    ((int (*)(char *, int *))get_version)(mpi->version, &length);
}

/* NULL unless this is Open MPI. */
static const struct component *chosen_pml(const struct mpi *mpi)
{
    return dlsym(mpi->library, "mca_pml_base_selected_component");
}

static bool exists(const char *folder, int length, const char *below, const char *component)
{
    char pattern[2 * PATH_MAX];
    glob_t matches;
    snprintf(pattern, sizeof pattern, "%.*s/%s/mca_%s.so", length, folder, below, component);
    bool found = glob(pattern, GLOB_BRACE, NULL, &matches) == 0;
    globfree(&matches);
    return found;
}

/* A component is linked in, or a file: where the user says, where Open MPI installs it, or where
 * Debian does. */
static bool has_component(const struct mpi *mpi, const char *component)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "mca_%s_component", component);
    if (dlsym(mpi->library, text))
        return true;
    const char *folders = getenv("OMPI_MCA_mca_base_component_path");
    if (!folders)
        return realpath(mpi->path, text) &&
               exists(text, (int)(strrchr(text, '/') - text), "openmpi{,/lib/openmpi*}", component);
    for (size_t length; *folders; folders += length + (folders[length] == ':')) {
        length = strcspn(folders, ":");
        if (exists(folders, (int)length, ".", component))
            return true;
    }
    return false;
}

bool is_set_to(const char *name, const char *value)
{
    const char *found = getenv(name);
    return found && !strcmp(found, value);
}

/* A wrong guess costs no more than a failure in MPI_Init, after which --via helps. */
static bool needs_ofi(const struct mpi *mpi)
{
    if (!chosen_pml(mpi))
        return !dlsym(mpi->library, "ucp_init_version");
    return is_set_to("OMPI_MCA_pml", "cm") ||
           (!has_component(mpi, "pml_ucx") && has_component(mpi, "mtl_ofi"));
}

void explain(const char *what, const char *way_out)
{
    fprintf(stderr, "weft run: pid %d: %s (%s)\n", getpid(), what, way_out);
}

static _Noreturn void quit(const char *what, const char *way_out)
{
    explain(what, way_out);
    fflush(NULL);
    _exit(EXIT_FAILURE);
}

void *required(const char *name)
{
    char what[100];
    void *found = hidden(name);
    if (found)
        return found;
    snprintf(what, sizeof what, "%s was called, but no MPI that has it is loaded", name);
    quit(what, "link the program with one");
}

void *allocate(size_t length)
{
    void *memory = calloc(1, length);
    if (!memory)
        quit("cannot keep track of the ranks", "out of memory");
    return memory;
}

static void check_choice(const struct mpi *mpi)
{
    char what[PATH_MAX + 100];
    const struct component *pml = chosen_pml(mpi);
    if (pml && strcmp(pml->name, "ucx") != 0 && strcmp(pml->name, "cm") != 0) {
        snprintf(what, sizeof what, "Open MPI chose pml %.63s, which is not Weft", pml->name);
        quit(what, "take --mca pml off the launcher's command line");
    }
    if (!has_opened_worker()) {
        snprintf(what, sizeof what, "%s started without Weft", mpi->path);
        quit(what, strstr(mpi->version, "ch3:")
                       ? "this MPICH has the ch3 device; use one built with ch4:ucx or ch4:ofi"
                       : "it needs a shared libucp or libfabric, as --via allows, and Weft at the "
                         "same path on every host");
    }
    bool through_ucx = pml && !strcmp(pml->name, "ucx");
    if (through_ucx)
        fetch_distrust_open_mpi(mpi->library);
    if (pml)
        neighbors_note_open_mpi(mpi->library, through_ucx);
}

/* `wanted` and `level` count only for the calls that take them. */
static int initialize(const char *name, int *argc, char ***argv, int wanted, int *level)
{
    struct mpi mpi;
    void *next = required(name);
    find_mpi(&mpi);
    if (mpi.library && is_set_to(JOB_VIA, "auto") && needs_ofi(&mpi) && !door_change_to_ofi())
        quit("cannot set the variables for libfabric", "out of memory");
    int error = strstr(name, "_thread")
                    ? ((int (*)(int *, char ***, int, int *))next)(argc, argv, wanted, level)
                    : ((int (*)(int *, char ***))next)(argc, argv);
    if (mpi.library && !error)
        check_choice(&mpi);
    return error;
}

/* Fortran's bindings and profilers call the names with a P. */
EXPORTED int MPI_Init(int *argc, char ***argv);
EXPORTED int PMPI_Init(int *argc, char ***argv);
EXPORTED int MPI_Init_thread(int *argc, char ***argv, int wanted, int *level);
EXPORTED int PMPI_Init_thread(int *argc, char ***argv, int wanted, int *level);

int MPI_Init(int *argc, char ***argv)
{
    return initialize(__func__, argc, argv, 0, NULL);
}

int PMPI_Init(int *argc, char ***argv)
{
    return initialize(__func__, argc, argv, 0, NULL);
}

int MPI_Init_thread(int *argc, char ***argv, int wanted, int *level)
{
    return initialize(__func__, argc, argv, wanted, level);
}

int PMPI_Init_thread(int *argc, char ***argv, int wanted, int *level)
{
    return initialize(__func__, argc, argv, wanted, level);
}
