/* Lets a worker sleep although uGNI has no descriptor to wait on.
 *
 * uGNI can block on one completion queue or on datagrams, so each of the three has a thread, which
 * starts when the worker first sleeps. Arming hands the source over; the thread waits for one
 * event, hands the source back with it, and writes an eventfd. It touches nothing else. */
#ifndef WEFT_LINK_UGNI_WATCHER_H
#define WEFT_LINK_UGNI_WATCHER_H

#include "link/ugni/ugni.h"

weft_status watchers_open(struct ugni *ugni, struct cause *cause);
/* First set `stopping`, interrupt the queues and cancel the wildcards. */
void watchers_close(struct ugni *ugni);

/* Returns false if a watcher has found work already. */
bool watchers_arm(struct ugni *ugni);

/* GNI_CqGetEvent(), for a queue that the watcher may have taken over. */
gni_return_t watcher_next(struct watcher *watcher, gni_cq_entry_t *event);

#endif
