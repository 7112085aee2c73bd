/* The protocol of src/worker/threads.c and block.c.
 *
 * Each of two threads waits for an operation of its own, in any of the ways that a program has:
 * weft_wait(); a look at the status and then weft_worker_wait(); or a look, weft_progress(),
 * weft_worker_arm() and a sleep on the descriptor. Either may also call weft_progress() at any time,
 * and so take the other's event. With -DPROGRESS_THREAD a third makes progress throughout. The
 * events come at any time. A lost wake-up leaves a thread asleep for good, which spin reports as an
 * invalid end state.
 *
 * It assumes that a notice is held for as long as an armed thread needs to wake. After that time the
 * code notifies again.
 *
 * -DWITHOUT=STEP takes one of the steps below out. */

#define KICK 1     /* a call wakes the leader through its own descriptor */
#define ROUSE 2    /* a call, or a round of the leader's, wakes the followers that are done */
#define HANDOVER 3 /* a leader that leaves wakes a follower to lead */
#define VIEWERS 4  /* each thread has its own count of news */
#define NOTICE 5   /* news makes the program's descriptor readable */
#define HOLD 6     /* until every thread that armed it is back */
#ifndef WITHOUT
#define WITHOUT 0
#endif

#define THREADS 2
#define HELPER THREADS /* the progress thread's number */
#ifdef PROGRESS_THREAD
#define HAS_THREAD true
#else
#define HAS_THREAD false
#endif

/* What a blocked thread waits for. */
#define OPERATION 0
#define NEWS 1
#define STOP 2

bool arrived[THREADS]; /* the event that will end a thread's operation waits in the loop */
bool ended[THREADS];
byte news, finished;
byte seen[THREADS];

bool locked, led, leader_sleeps, leader_fd;
bool following[THREADS + 1];
byte wants[THREADS + 1];

bool watched, notice_fd;
byte watched_news;
bool armed[THREADS];

#define ALL_DONE (finished == THREADS)
#define LOOP_FD (arrived[0] || arrived[1])
#define VIEWER(t) (WITHOUT == VIEWERS -> 0 : (t) % THREADS)
#define DONE(t)                                                                                    \
    (wants[t] == STOP -> false : (wants[t] == NEWS -> seen[VIEWER(t)] != news : ended[(t) % THREADS]))

inline enter()
{
    atomic { !locked; locked = true }
}

inline round()
{
    d_step {
        news = news + (LOOP_FD -> 1 : 0);
        ended[0] = ended[0] || arrived[0];
        ended[1] = ended[1] || arrived[1];
        arrived[0] = false;
        arrived[1] = false
    }
}

inline tell_others()
{
    d_step {
        following[0] = following[0] && (WITHOUT == ROUSE || !DONE(0));
        following[1] = following[1] && (WITHOUT == ROUSE || !DONE(1));
        following[2] = following[2] && !DONE(2);
        if
        :: watched && news != watched_news && WITHOUT != NOTICE -> notice_fd = true; watched = false
        :: else
        fi
    }
}

inline publish()
{
    d_step {
        leader_fd = leader_fd || (leader_sleeps && WITHOUT != KICK);
        leader_sleeps = false
    }
    tell_others();
    if
    :: atomic { !led && WITHOUT != HANDOVER && following[0]; following[0] = false }
    :: atomic { !led && WITHOUT != HANDOVER && following[1]; following[1] = false }
    :: atomic { !led && following[2]; following[2] = false }
    :: else
    fi
}

inline leave()
{
    publish();
    locked = false
}

inline lead(t)
{
    do
    :: round();
       tell_others();
       if
       :: locked = false; enter() /* it gives way */
       :: skip
       fi;
       if
       :: DONE(t) -> break
       :: else
       fi;
       leader_sleeps = true;
       locked = false;
       (LOOP_FD || leader_fd || (t == HELPER && ALL_DONE));
       if
       :: t == HELPER && ALL_DONE -> goto stop
       :: else
       fi;
       enter();
       d_step {
           leader_fd = leader_fd && leader_sleeps;
           leader_sleeps = false
       }
       if
       :: DONE(t) -> break
       :: else
       fi
    od
}

inline block(t)
{
    do
    :: DONE(t) -> break
    :: !DONE(t) && led ->
       publish();
       following[t] = true;
       locked = false;
       !following[t];
       enter()
    :: !DONE(t) && !led ->
       led = true;
       lead(t);
       led = false;
       break
    od
}

inline arm(t, idle)
{
    d_step {
        armed[t] = false;
        watched = watched && armed[1 - t];
        idle = !(notice_fd && armed[1 - t] && WITHOUT != HOLD);
        notice_fd = notice_fd && !idle;
        idle = idle && seen[VIEWER(t)] == news;
        seen[VIEWER(t)] = news
    }
    if
    :: idle ->
       d_step {
           armed[t] = true;
           watched_news = (watched -> watched_news : news);
           watched = true;
           locked = false
       }
    :: else -> leave()
    fi
}

proctype program(byte t)
{
    bool idle;
    do
    :: ended[t] -> break
    :: !ended[t] ->
       enter();
       if
       :: wants[t] = OPERATION; block(t); leave()
       :: wants[t] = NEWS; block(t); seen[VIEWER(t)] = news; leave()
       :: round(); leave()
       :: round(); leave();
          if
          :: ended[t] -> break
          :: else
          fi;
          enter();
          arm(t, idle);
          (!idle || notice_fd || (!HAS_THREAD && LOOP_FD));
          idle = false
       fi
    od;

    armed[t] = false; /* the hold runs out */
    finished++;
stop:
    skip
}

proctype progress_thread()
{
    enter();
    wants[HELPER] = STOP;
    block(HELPER);
stop:
    skip
}

proctype event(byte t)
{
    arrived[t] = true
}

init
{
    atomic {
        run program(0);
        run program(1);
        run event(0);
        run event(1);
#ifdef PROGRESS_THREAD
        run progress_thread()
#endif
    }
}
