#include "connection/state.h"

#define TO(state, frames)                                                                          \
    {                                                                                              \
        true, CONNECTION_##state, frames                                                           \
    }
#define MAY_FAIL [EVENT_FAILED] = TO(FAILED, 0)
#define MAY_END [EVENT_ENDED] = TO(RESTARTING, 0), MAY_FAIL

/* clang-format off */
static const struct transition table[CONNECTION_STATES][CONNECTION_EVENTS] = {
    [CONNECTION_CONNECTING] = {
        [EVENT_WELCOMED] = TO(GREETED, 0),
        [EVENT_CONNECTED] = TO(OPEN, 0),
        MAY_END},
    [CONNECTION_GREETED] = {
        [EVENT_GOT_CREDIT] = TO(OPEN, 0),
        MAY_END},
    [CONNECTION_OPEN] = {
        [EVENT_GOT_CREDIT] = TO(OPEN, 0),
        [EVENT_GOT_CLOSE] = TO(CLOSE_RECEIVED, 0),
        [EVENT_DRAINED] = TO(CLOSE_SENT, SEND_CLOSE),
        MAY_FAIL},
    [CONNECTION_CLOSE_RECEIVED] = {
        [EVENT_GOT_CREDIT] = TO(CLOSE_RECEIVED, 0),
        [EVENT_NEEDED] = TO(OPEN, SEND_KEEP),
        [EVENT_DRAINED] = TO(CLOSED_SENT, SEND_CLOSE | SEND_CLOSED),
        MAY_FAIL},
    [CONNECTION_CLOSE_SENT] = {
        [EVENT_GOT_CREDIT] = TO(CLOSE_SENT, 0),
        [EVENT_GOT_KEEP] = TO(OPEN, 0),
        [EVENT_GOT_CLOSE] = TO(CLOSED_SENT, SEND_CLOSED),
        MAY_FAIL},
    [CONNECTION_CLOSED_SENT] = {
        [EVENT_GOT_CREDIT] = TO(CLOSED_SENT, 0),
        [EVENT_GOT_CLOSED] = TO(CLOSED, 0),
        MAY_FAIL},
    [CONNECTION_CLOSED] = {
        [EVENT_GOT_CREDIT] = TO(CLOSED, 0),
        MAY_END},
    [CONNECTION_RESTARTING] = {
        [EVENT_RESTARTED] = TO(CONNECTING, 0),
        MAY_FAIL},
};
/* clang-format on */

struct transition state_step(enum connection_state state, enum connection_event event)
{
    return table[state][event].allowed ? table[state][event] : (struct transition){false, state, 0};
}
