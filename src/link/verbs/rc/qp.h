/* Making a QP, and the steps of its end. */
#ifndef WEFT_LINK_VERBS_RC_QP_H
#define WEFT_LINK_VERBS_RC_QP_H

#include "link/verbs/rc/state.h"

/* Returns a QP in the state RC_ASKING, without an identifier, or NULL. */
struct rc_qp *rc_qp_open(struct rc_transport *rc, struct verbs_port *port, struct cause *cause);

/* On return the device has let go of the caller's memory. Flushing does not involve the peer. */
void rc_qp_halt(struct rc_qp *qp);

/* Parts a QP from its link. With `linger`, committed frames still go out. Sends no event. */
void rc_qp_release(struct rc_qp *qp, bool linger);

void rc_qp_destroy(struct rc_qp *qp);

#endif
