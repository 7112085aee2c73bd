/* Starts and ends the MPI in the named library, which it loads privately, as Python does. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!library)
        return 2;
    /* A module's calls look in the global scope first. */
    int (*start)(int *, char ***) = dlsym(RTLD_DEFAULT, "MPI_Init");
    int (*end)(void) = dlsym(library, "MPI_Finalize");
    if (!start || start(NULL, NULL) != 0)
        return 3;
    puts("started");
    return end ? end() : 0;
}
