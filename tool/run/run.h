/* The parts of `weft run`. Each function returns an exit status, and has complained if it failed.
 */
#ifndef WEFT_RUN_H
#define WEFT_RUN_H

#include "job.h"
#include "tool.h"

/* ---- environment.c ---- */

int set_variable(const char *name, const char *value);

/* Leads the command to the doors that `via` allows, which is a value of --via. */
int open_doors(const char *via);

/* Has Open MPI's launchers pass the environment to other hosts. It may replace a word. */
int forward_environment(char **command);

/* ---- supervise.c ---- */

struct watch {
    int sockets[SIGHTINGS];
};

/* Names the job in the environment, and listens for its sightings. */
int watch_open(struct watch *watch);

/* Runs the command to its end, and judges whether it used Weft. */
int supervise(const struct watch *watch, char **command);

#endif
