/* The command line of weft-scale, and what its measurements share. */
#include "scale.h"

#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "weft-scale: %s\n", what);
    exit(EXIT_FAILURE);
}

void check(weft_status status)
{
    if (status < 0)
        require(false, weft_last_error());
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    require(memory, "out of memory");
    return memory;
}

void *allocate_shared(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "out of memory");
    return memory;
}

weft_worker *open_worker(const char *transports)
{
    weft_worker *worker;
    check(weft_worker_open(&(weft_worker_options){.transports = transports}, &worker));
    return worker;
}

pid_t spawn(void)
{
    pid_t child = fork();
    require(child >= 0, "cannot fork");
    if (!child)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

void reap(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

unsigned open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    require(folder, "cannot list descriptors");
    unsigned count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

size_t status_bytes(const char *name)
{
    FILE *file = fopen("/proc/self/status", "re");
    require(file, "cannot read /proc/self/status");
    size_t kibibytes = 0;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, name, strlen(name)) == 0)
            kibibytes = strtoul(line + strlen(name), NULL, 10);
    fclose(file);
    return kibibytes * 1024;
}

static const struct {
    const char *name, *prints;
    void (*run)(unsigned count);
} measurements[] = {
    {"start", "ns and bytes to open a worker and reach a local peer", measure_start},
    {"known", "bytes and descriptors for each peer known by address", measure_known},
    {"addressed", "heap bytes and descriptors for each of COUNT idle peers, connected by address",
     measure_addressed},
    {"idle", "bytes and descriptors for each idle peer on WEFT_TRANSPORTS", measure_idle},
    {"all-talking", "shared bytes that a process touches with COUNT peers", measure_all_talking},
    {"ping-pong", "ns one way, beside COUNT idle tcp peers and 64 on shm", measure_ping_pong},
    {"blocking", "ns one way with weft_wait(), on COUNT CPUs", measure_blocking},
    {"posted-exact", "ns for a message to match among COUNT receives", measure_posted_exact},
    {"posted-masked", "the same with masked receives", measure_posted_masked},
    {"unexpected", "ns for a masked receive to match among COUNT messages", measure_unexpected},
    {"cancel", "ns to cancel one of COUNT receives and post it again", measure_cancel},
    {"withdraw", "ns to withdraw one of COUNT long sends and offer it again", measure_withdraw},
    {"close", "ns to connect to a worker and close, beside COUNT receives", measure_close},
};

int main(int argc, char **argv)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    size_t known = sizeof measurements / sizeof *measurements;
    for (size_t i = 0; argc == 3 && i < known; i++) {
        if (strcmp(argv[1], measurements[i].name) == 0) {
            measurements[i].run((unsigned)strtoul(argv[2], NULL, 10));
            return EXIT_SUCCESS;
        }
    }
    fputs("usage: weft-scale MEASUREMENT COUNT\n", stderr);
    for (size_t i = 0; i < known; i++)
        fprintf(stderr, "  %-14s %s\n", measurements[i].name, measurements[i].prints);
    return 2;
}
