/* Empties the two completion queues, and schedules the links that they concern. Sends no event. */
#ifndef WEFT_LINK_UGNI_COMPLETION_H
#define WEFT_LINK_UGNI_COMPLETION_H

#include "link/ugni/ugni.h"

unsigned completions_local(struct ugni *ugni);
unsigned completions_remote(struct ugni *ugni);
/* Sleeps a moment, then takes local completions. */
void completions_pause(struct ugni *ugni);
/* Ends the watchers' waits on both queues. */
void completions_interrupt(struct ugni *ugni);

#endif
