/* weft-scale: what peers and queue entries cost as their number grows. */
#ifndef WEFT_BENCH_SCALE_H
#define WEFT_BENCH_SCALE_H

#include <sys/types.h>
#include <weft.h>

enum { PATIENCE_MS = 60000 };

/* Each prints one line of figures. */
void measure_start(unsigned count);
void measure_known(unsigned count);
void measure_idle(unsigned count);
void measure_addressed(unsigned count);
void measure_all_talking(unsigned count);
void measure_ping_pong(unsigned count);
void measure_blocking(unsigned count);
void measure_posted_exact(unsigned count);
void measure_posted_masked(unsigned count);
void measure_unexpected(unsigned count);
void measure_cancel(unsigned count);
void measure_withdraw(unsigned count);
void measure_close(unsigned count);

/* Each ends the program on failure. */
void require(bool condition, const char *what);
void check(weft_status status);
void *allocate(size_t count, size_t size);
weft_worker *open_worker(const char *transports);

/* Forks a child that dies with us, and returns 0 in it. */
pid_t spawn(void);
void reap(pid_t child);

/* Memory that children forked later share with us. */
void *allocate_shared(size_t size);

double now_ns(void);
size_t heap_bytes(void);
unsigned open_descriptors(void);

/* A line of /proc/self/status, such as "RssAnon:", in bytes. */
size_t status_bytes(const char *name);

#endif
