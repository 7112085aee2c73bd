/* The environment of the command: it leads to Weft's doors, on this host and on others. */
#include "run.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A file in the folder of the library that this program runs with. */
struct part {
    const char *folder, *name;
    const char *if_missing;
};

static const struct part guard = {"weft", "libweft-run.so", "it is installed with the tool"};
static const struct part ucp = {"weft/ucx", "libucp.so.0", "Weft was built without WEFT_UCP"};
static const struct part ucp_alias = {
    "weft/ucx", "libucp-weft.so", "under a path with a space, this link to libucp.so.0 is needed"};
static const struct part provider = {"libfabric", "libweft-fi.so",
                                     "Weft builds it only where libfabric's headers are installed"};

struct place {
    char folder[PATH_MAX + 32], path[PATH_MAX + 64];
};

int set_variable(const char *name, const char *value)
{
    return setenv(name, value, 1) == 0 ? EXIT_SUCCESS
                                       : complain("cannot set %s: %s", name, strerror(errno));
}

/* Returns a new list with `first` in front of `rest`, which may be NULL. */
static char *joined(const char *first, const char *separator, const char *rest)
{
    char *list;
    bool more = rest && *rest;
    return asprintf(&list, "%s%s%s", first, more ? separator : "", more ? rest : "") < 0 ? NULL
                                                                                         : list;
}

static int prepend(const char *name, const char *first, const char *separator)
{
    char *list = joined(first, separator, getenv(name));
    int status = list ? set_variable(name, list) : complain("out of memory");
    free(list);
    return status;
}

static bool find(const char *libraries, const struct part *part, struct place *place)
{
    snprintf(place->folder, sizeof place->folder, "%s/%s", libraries, part->folder);
    snprintf(place->path, sizeof place->path, "%s/%s", place->folder, part->name);
    return access(place->path, R_OK) == 0;
}

static int demand(const char *libraries, const struct part *part, struct place *place)
{
    return find(libraries, part, place)
               ? EXIT_SUCCESS
               : complain("%s: %s (%s)", place->path, strerror(errno), part->if_missing);
}

/* LD_PRELOAD has no way to quote a space, so such a part is left to the loader's search. That
 * starts at the program's own DT_RPATH, and so needs a name that only we have. */
static int preload(const char *libraries, const struct part *part, const struct part *to_search)
{
    struct place place;
    int status = demand(libraries, part, &place);
    if (status || !strchr(place.path, ' '))
        return status ? status : prepend("LD_PRELOAD", place.path, ":");
    status = demand(libraries, to_search, &place);
    if (!status)
        status = prepend("LD_LIBRARY_PATH", place.folder, ":");
    return status ? status : prepend("LD_PRELOAD", to_search->name, ":");
}

/* For a variable in which the user's own value would lead past Weft. */
static int overrule(const char *name, const char *value)
{
    const char *exported = getenv(name);
    if (exported && strcmp(exported, value) != 0)
        complain("note: %s=%s is replaced by %s", name, exported, value);
    return set_variable(name, value);
}

static int force(enum door door)
{
    int status = EXIT_SUCCESS;
    for (const struct variable *variable = door_variables; !status && variable->name; variable++)
        if (variable->values[door])
            status = overrule(variable->name, variable->values[door]);
    return status;
}

static int point_to_provider(const char *libraries)
{
    struct place place;
    int status = demand(libraries, &provider, &place);
    return status ? status : overrule("FI_PROVIDER_PATH", place.folder);
}

static int find_libraries(char *folder)
{
    Dl_info library;
    if (!dladdr(weft_version(), &library) || !realpath(library.dli_fname, folder))
        return complain("cannot tell where libweft is");
    *strrchr(folder, '/') = '\0';
    return strchr(folder, ':')
               ? complain("%s: a search path cannot hold a folder with a colon in it", folder)
               : EXIT_SUCCESS;
}

int open_doors(const char *via)
{
    char libraries[PATH_MAX];
    int status = find_libraries(libraries);
    if (status)
        return status;
    bool by_ucx = !strcmp(via, "ucx"), by_ofi = !strcmp(via, "ofi");
    if (!by_ucx && !by_ofi) {
        struct place place;
        by_ofi = find(libraries, &provider, &place);
        by_ucx = !by_ofi || find(libraries, &ucp, &place);
    }
    if (by_ofi)
        status = point_to_provider(libraries);
    if (!status && by_ucx)
        status = preload(libraries, &ucp, &ucp_alias);
    if (!status)
        status = preload(libraries, &guard, &guard);
    /* AddressSanitizer refuses to start behind any preloaded library. Ours replace nothing of its.
     */
    if (!status)
        status = prepend("ASAN_OPTIONS", "verify_asan_link_order=0", ":");
    if (!status)
        status = force(by_ucx ? DOOR_UCX : DOOR_OFI);
    return status ? status : set_variable(JOB_VIA, by_ucx && by_ofi ? "auto" : via);
}

static bool ranks_need(const char *entry)
{
    static const char *const starts[] = {"WEFT_", "FI_", "UCX_", "LD_PRELOAD=", "ASAN_OPTIONS="};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (!strncmp(entry, starts[i], strlen(starts[i])))
            return true;
    const char *preloads = getenv("LD_PRELOAD");
    bool searched = preloads && *preloads != '/';
    return searched && !strncmp(entry, "LD_LIBRARY_PATH=", strlen("LD_LIBRARY_PATH="));
}

/* Returns a new list: `earlier`, which may be NULL, and the variables that ranks need. */
static char *with_needed_names(const char *earlier, const char *separator)
{
    char *list = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&list, &length);
    if (!stream)
        return NULL;
    fputs(earlier ? earlier : "", stream);
    for (char **entry = environ; *entry; entry++)
        if (ranks_need(*entry))
            fprintf(stream, "%s%.*s", ftell(stream) ? separator : "", (int)strcspn(*entry, "="),
                    *entry);
    if (fclose(stream) == 0)
        return list;
    free(list);
    return NULL;
}

static int extend(const char *name, const char *fallback, const char *separator)
{
    const char *earlier = getenv(name);
    char *list = with_needed_names(earlier ? earlier : fallback, separator);
    int status = list ? set_variable(name, list) : complain("out of memory");
    free(list);
    return status;
}

/* Open MPI 4 refuses its public list beside -x, which a script may hide from us, and beside the
 * list that it keeps for tuning files. That one goes with -x, so it serves unless the user has a
 * public list. */
static int forward_for_open_mpi_4(char **command)
{
    const char *separator = getenv("OMPI_MCA_mca_base_env_list_delimiter");
    if (!separator)
        separator = ";";
    for (char **word = command; word[0] && word[1]; word++) {
        if (!strcmp(word[0], "mca_base_env_list")) {
            word[1] = with_needed_names(word[1], separator);
            return word[1] ? EXIT_SUCCESS : complain("out of memory");
        }
    }
    return getenv("OMPI_MCA_mca_base_env_list")
               ? extend("OMPI_MCA_mca_base_env_list", NULL, separator)
               : extend("OMPI_MCA_mca_base_env_list_internal", NULL, ";");
}

/* MPICH and Slurm give ranks on other hosts the whole environment. Open MPI gives them OMPI_* and
 * what it is told to, which version 5 leaves to PMIx. */
int forward_environment(char **command)
{
    int status = extend("PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*", ",");
    return status ? status : forward_for_open_mpi_4(command);
}
