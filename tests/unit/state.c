/* A connection's life: each step of the table, and every way in which two sides can meet. */
#include "unit.h"

#include "connection/state.h"

#include <stdio.h>

static const char *const state_names[CONNECTION_STATES] = {[CONNECTION_CONNECTING] = "connecting",
                                                           [CONNECTION_GREETED] = "greeted",
                                                           [CONNECTION_OPEN] = "open",
                                                           [CONNECTION_CLOSE_RECEIVED] =
                                                               "close-received",
                                                           [CONNECTION_CLOSE_SENT] = "close-sent",
                                                           [CONNECTION_CLOSED_SENT] = "closed-sent",
                                                           [CONNECTION_CLOSED] = "closed",
                                                           [CONNECTION_RESTARTING] = "restarting",
                                                           [CONNECTION_FAILED] = "failed"};

/* ---- One step ---- */

static bool has_link(enum connection_state state)
{
    return state != CONNECTION_CONNECTING && state != CONNECTION_RESTARTING &&
           state != CONNECTION_FAILED;
}

/* The rules by event, where the library has them by state. NULL if the event is refused. */
static const char *expected_step(enum connection_state state, enum connection_event event)
{
    switch (event) {
    case EVENT_WELCOMED:
        return state == CONNECTION_CONNECTING ? "greeted" : NULL;
    case EVENT_CONNECTED:
        return state == CONNECTION_CONNECTING ? "open" : NULL;
    case EVENT_GOT_CREDIT:
        return state == CONNECTION_GREETED ? "open" : has_link(state) ? state_names[state] : NULL;
    case EVENT_GOT_CLOSE:
        return state == CONNECTION_OPEN         ? "close-received"
               : state == CONNECTION_CLOSE_SENT ? "closed-sent CLOSED"
                                                : NULL;
    case EVENT_GOT_KEEP:
        return state == CONNECTION_CLOSE_SENT ? "open" : NULL;
    case EVENT_GOT_CLOSED:
        return state == CONNECTION_CLOSED_SENT ? "closed" : NULL;
    case EVENT_DRAINED:
        return state == CONNECTION_OPEN             ? "close-sent CLOSE"
               : state == CONNECTION_CLOSE_RECEIVED ? "closed-sent CLOSE CLOSED"
                                                    : NULL;
    case EVENT_NEEDED:
        return state == CONNECTION_CLOSE_RECEIVED ? "open KEEP" : NULL;
    case EVENT_ENDED: /* only where no message can be on its way */
        return state == CONNECTION_CONNECTING || state == CONNECTION_GREETED ||
                       state == CONNECTION_CLOSED
                   ? "restarting"
                   : NULL;
    case EVENT_RESTARTED:
        return state == CONNECTION_RESTARTING ? "connecting" : NULL;
    case EVENT_FAILED:
        return state != CONNECTION_FAILED ? "failed" : NULL;
    case CONNECTION_EVENTS:
        break;
    }
    return NULL;
}

static void every_event_in_every_state_does_what_the_rules_say(void **unused)
{
    (void)unused;
    for (enum connection_state state = 0; state < CONNECTION_STATES; state++) {
        assert_non_null(state_names[state]);
        for (enum connection_event event = 0; event < CONNECTION_EVENTS; event++) {
            struct transition step = state_step(state, event);
            const char *expected = expected_step(state, event);
            char actual[64];
            snprintf(actual, sizeof actual, "%s%s%s%s", state_names[step.next],
                     step.frames & SEND_CLOSE ? " CLOSE" : "",
                     step.frames & SEND_KEEP ? " KEEP" : "",
                     step.frames & SEND_CLOSED ? " CLOSED" : "");
            if (step.allowed != (expected != NULL) ||
                strcmp(actual, expected ?: state_names[state]) != 0)
                fail_msg("event %d in %s is %s and gives \"%s\", not \"%s\"", event,
                         state_names[state], step.allowed ? "allowed" : "refused", actual,
                         expected ?: "refused");
        }
    }
}

/* ---- Two sides ---- */

enum { QUEUE_MAX = 8, WORLDS_MAX = 4096, STEPS_TO_END = 24 };

/* A frame is stored as the event that it causes. Unused places are zero, so worlds compare. */
struct machine {
    uint8_t state, waiting, inbox[QUEUE_MAX];
};

struct world {
    struct machine sides[2];
};

enum move { RECEIVE, AGREE, REFUSE, OWED_MOVES, START_CLOSE = OWED_MOVES, GRANT, MOVES };

static void post(struct machine *to, enum connection_event event)
{
    assert_true(to->waiting < QUEUE_MAX);
    to->inbox[to->waiting++] = (uint8_t)event;
}

static void apply(struct world *world, int side, enum connection_event event)
{
    struct machine *own = &world->sides[side], *other = &world->sides[!side];
    struct transition step = state_step(own->state, event);
    if (!step.allowed)
        fail_msg("event %d is refused in %s, with the peer in %s", event, state_names[own->state],
                 state_names[other->state]);
    own->state = (uint8_t)step.next;
    if (step.frames & SEND_CLOSE)
        post(other, EVENT_GOT_CLOSE);
    if (step.frames & SEND_KEEP)
        post(other, EVENT_GOT_KEEP);
    if (step.frames & SEND_CLOSED)
        post(other, EVENT_GOT_CLOSED);
    if (event == EVENT_CONNECTED) /* the first frame each way */
        post(other, EVENT_GOT_CREDIT);
}

/* Returns false if the side cannot make this move now. */
static bool make_move(struct world *world, int side, enum move move)
{
    struct machine *own = &world->sides[side], *other = &world->sides[!side];
    if (move == RECEIVE && own->waiting) {
        enum connection_event event = own->inbox[0];
        memmove(own->inbox, own->inbox + 1, --own->waiting);
        own->inbox[own->waiting] = 0;
        apply(world, side, event);
    } else if ((move == AGREE || move == REFUSE) && own->state == CONNECTION_CLOSE_RECEIVED) {
        apply(world, side, move == AGREE ? EVENT_DRAINED : EVENT_NEEDED);
    } else if (move == START_CLOSE && own->state == CONNECTION_OPEN) {
        apply(world, side, EVENT_DRAINED);
    } else if (move == GRANT && has_link(own->state) &&
               !memchr(other->inbox, EVENT_GOT_CREDIT, other->waiting)) {
        post(other, EVENT_GOT_CREDIT);
    } else {
        return false;
    }
    return true;
}

/* With no new wish, whatever order and answers the sides choose, they soon agree. */
static void check_that_it_ends(struct world world, unsigned steps)
{
    bool moved = false;
    assert_true(steps < STEPS_TO_END);
    for (int choice = 0; choice < 2 * OWED_MOVES; choice++) {
        struct world next = world;
        if (make_move(&next, choice % 2, choice / 2)) {
            moved = true;
            check_that_it_ends(next, steps + 1);
        }
    }
    uint8_t first = world.sides[0].state, second = world.sides[1].state;
    if (!moved && (first != second || (first != CONNECTION_OPEN && first != CONNECTION_CLOSED)))
        fail_msg("stuck in %s and %s", state_names[first], state_names[second]);
}

static void explore(enum connection_event servers_greeting)
{
    static struct world worlds[WORLDS_MAX];
    size_t count = 1;
    unsigned reached = 0;
    worlds[0] =
        (struct world){{{.state = CONNECTION_CONNECTING}, {.state = CONNECTION_CONNECTING}}};
    post(&worlds[0].sides[1], EVENT_CONNECTED); /* the verdict */
    apply(&worlds[0], 0, servers_greeting);

    for (size_t at = 0; at < count; at++) {
        check_that_it_ends(worlds[at], 0);
        reached |= 1U << worlds[at].sides[0].state;
        for (int choice = 0; choice < 2 * MOVES; choice++) {
            struct world next = worlds[at];
            bool is_new = make_move(&next, choice % 2, choice / 2);
            for (size_t i = 0; is_new && i < count; i++)
                is_new = memcmp(&worlds[i], &next, sizeof next) != 0;
            assert_true(count < WORLDS_MAX);
            if (is_new)
                worlds[count++] = next;
        }
    }
    for (int state = CONNECTION_OPEN; state <= CONNECTION_CLOSED; state++)
        assert_true(reached >> state & 1);
}

static void no_frame_is_ever_refused_and_every_close_ends(void **unused)
{
    (void)unused;
    explore(EVENT_WELCOMED);
    explore(EVENT_CONNECTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_event_in_every_state_does_what_the_rules_say),
        cmocka_unit_test(no_frame_is_ever_refused_and_every_close_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
