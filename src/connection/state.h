/* The life of a connection, as a table. It does no I/O: a step says which frames are due.
 *
 * The side that closes sends CLOSE once its operations have ended. If the other side holds a handle
 * from weft_connect(), it answers KEEP and the connection lives on. Otherwise it drains too and
 * sends its own CLOSE. A side that has sent and received CLOSE sends CLOSED, and is done when it
 * has also received that. */
#ifndef WEFT_CONNECTION_STATE_H
#define WEFT_CONNECTION_STATE_H

#include <stdbool.h>

/* From GREETED to CLOSED it has a link. */
enum connection_state {
    CONNECTION_CONNECTING,
    CONNECTION_GREETED, /* we have welcomed a client, which may yet give up */
    CONNECTION_OPEN,
    CONNECTION_CLOSE_RECEIVED,
    CONNECTION_CLOSE_SENT,
    CONNECTION_CLOSED_SENT,
    CONNECTION_CLOSED,
    CONNECTION_RESTARTING, /* its link has ended with nothing lost, and it will connect again */
    CONNECTION_FAILED,
    CONNECTION_STATES
};

enum connection_event {
    EVENT_WELCOMED,  /* we have sent the welcome to a client by address */
    EVENT_CONNECTED, /* any other greeting has ended */
    EVENT_GOT_CREDIT,
    EVENT_GOT_CLOSE,
    EVENT_GOT_KEEP,
    EVENT_GOT_CLOSED,
    EVENT_DRAINED, /* a close is due, and our operations have ended */
    EVENT_NEEDED,  /* the other side's close does not suit our program */
    EVENT_ENDED,   /* the link is over with nothing lost, and the program still needs the peer */
    EVENT_RESTARTED,
    EVENT_FAILED,
    CONNECTION_EVENTS
};

enum { SEND_CLOSE = 1, SEND_KEEP = 2, SEND_CLOSED = 4 };

struct transition {
    bool allowed; /* if not, the state stays */
    enum connection_state next;
    unsigned frames; /* to send, lowest bit first */
};

struct transition state_step(enum connection_state state, enum connection_event event);

#endif
