/* The poller: takes completions, and sends the core the events that follow. */
#ifndef WEFT_LINK_VERBS_RC_PROGRESS_H
#define WEFT_LINK_VERBS_RC_PROGRESS_H

#include "link/verbs/rc/state.h"

unsigned rc_poll(struct poller *poller);
bool rc_arm(struct poller *poller);

#endif
