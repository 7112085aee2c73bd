/* An MPI program that checks what it receives. It runs with any MPI and any even number of ranks.
 */
#ifndef WEFT_TESTS_MPI_PROGRAM_H
#define WEFT_TESTS_MPI_PROGRAM_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#define WORLD MPI_COMM_WORLD

/* Rank r is paired with r + size / 2, so that a pair spans two hosts when there are two. */
extern int rank, size, partner;
extern bool leader; /* the lower rank of its pair */

/* Ends the job if the condition does not hold. */
#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
void check(bool condition, const char *text, const char *file, int line);

/* Returns zeroed memory, or ends the job. */
void *allocate(size_t length);

/* Bytes that depend on their place and on the seed. */
void fill(void *buffer, size_t length, int seed);
bool holds(const void *buffer, size_t length, int seed);

struct step {
    const char *name;
    void (*run)(void);
};

#define STEP(function)                                                                             \
    {                                                                                              \
#function, function                                                                        \
    }

/* Each list ends with a NULL name. */
extern const struct step message_steps[], collective_steps[], window_steps[], accumulate_steps[],
    progress_steps[], host_steps[], busy_target_steps[];

#endif
