/* The protocol of src/link/sleep_flag.h, on CPUs with store buffers.
 *
 * A writer sends frames through a ring with room for one, so the reader sleeps for data and the
 * writer for room. Either may at any time clear its sleep flag, which spares the other its fence.
 * A lost wake-up leaves a side asleep for good, which spin reports as an invalid end state.
 *
 * The recheck rests on one assumption: the stores that the other CPU held when the sleeper fenced
 * have drained before the timer fires.
 *
 * -DNO_SLEEPER_FENCE=SIDE, -DNO_WAKER_FENCE=SIDE and -DNO_RECHECK=SIDE take that step out. */

#define WRITER 0
#define READER 1
#define NEITHER 2
#ifndef NO_SLEEPER_FENCE
#define NO_SLEEPER_FENCE NEITHER
#endif
#ifndef NO_WAKER_FENCE
#define NO_WAKER_FENCE NEITHER
#endif
#ifndef NO_RECHECK
#define NO_RECHECK NEITHER
#endif

#define FRAMES 4
#define BUFFER 3

#define SLEEPS 1
#define FOR_DATA 2
#define FOR_ROOM 4

/* Shared memory: how many frames each side has written or read, and its sleep flag. */
#define COUNT(side) (side)
#define FLAG(side) (2 + (side))
byte memory[4];

chan buffer[2] = [BUFFER] of { byte, byte };
byte own_flag[2];    /* the last that a side stored in its word */
byte flag_stores[2]; /* how many of those are in its buffer */
byte owed[2];        /* stores that must drain before the other side's timer fires */
bool woken[2];       /* a byte waits on the side's socket */

#define other (1 - me)
#define has_work (memory[COUNT(other)] + (me == WRITER) > done)
#define waits_for (me == WRITER -> FOR_DATA | FOR_ROOM : FOR_DATA)
#define publishes (me == WRITER -> FOR_DATA : FOR_ROOM)

proctype drain(byte me)
{
    byte address, value;
end:
    do
    :: atomic {
           buffer[me] ? address, value;
           memory[address] = value;
           flag_stores[me] = flag_stores[me] - (address == FLAG(me));
           owed[me] = owed[me] - (owed[me] > 0);
           address = 0;
           value = 0
       }
    od
}

inline store_flag(value)
{
    atomic { buffer[me] ! FLAG(me), value; own_flag[me] = value; flag_stores[me]++ }
}

inline fence()
{
    empty(buffer[me])
}

/* sleep_flag_must_wake() and shm_wake_peer(). */
inline wake_if_needed()
{
    if
    :: memory[FLAG(other)] != 0 ->
       if
       :: NO_WAKER_FENCE != me -> fence()
       :: else
       fi;
       if
       :: memory[FLAG(other)] & publishes ->
          atomic {
              fence();
              word = memory[FLAG(other)];
              memory[FLAG(other)] = word & SLEEPS
          }
          woken[other] = woken[other] || (word & (FOR_DATA | FOR_ROOM));
          word = 0
       :: else
       fi
    :: else
    fi
}

/* shm_arm(), and the sleep on the descriptor. */
inline go_to_sleep()
{
    word = (flag_stores[me] -> own_flag[me] : memory[FLAG(me)]);
    if
    :: word != (SLEEPS | waits_for) -> store_flag(SLEEPS | waits_for)
    :: else
    fi;
    atomic {
        if
        :: NO_SLEEPER_FENCE != me -> fence()
        :: else
        fi
    }
    atomic {
        if
        :: word == 0 && NO_RECHECK != me -> timer = true; owed[other] = len(buffer[other])
        :: else
        fi;
        word = 0
    }
    if
    :: has_work
    :: else ->
       if
       :: woken[me] -> woken[me] = false
       :: timer && !owed[other] -> timer = false
       fi
    fi
}

proctype side(byte me)
{
    byte done, word;
    bool timer;
    do
    :: done == FRAMES -> break
    :: done < FRAMES && has_work ->
       done++;
       buffer[me] ! COUNT(me), done;
       wake_if_needed();
       if
       :: store_flag(0) /* clear_sleep_flag() */
       :: skip
       fi
    :: else -> go_to_sleep()
    od
}

init
{
    atomic { run drain(WRITER); run drain(READER); run side(WRITER); run side(READER) }
}
