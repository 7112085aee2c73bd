/* Tagged messages on shm in the company that real programs keep. Built once for Weft and once, with
 * WITH_UCX, for UCX, so that the same code times both.
 *
 *   the client's process                  the server's process
 *   client    <--- the test, on shm --->  server, the measured worker
 *   visitors  <--- 8 B and back -------->
 *
 * Visitors are further workers, on tcp or shm. The client's thread drives them between its own
 * calls, since a third process on two CPUs would measure the scheduler. They take turns at a fixed
 * rate, so both libraries get the same load. The client polls a visitor for as long as its answer
 * is due, so a server gains nothing by keeping it waiting. */
#ifdef WITH_UCX
#include "ucx_calls.h"
#else
#include "weft_calls.h"
#endif

#include <getopt.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

static const char usage[] =
    "Usage: weft-company [OPTION...] COMPANY TEST BYTES\n"
    "\n"
    "Prints the nanoseconds for a message of TEST on shm, then for one of the visitors' if there\n"
    "are any. A ping-pong's time is one way.\n"
    "\n"
    "COMPANY  alone\n"
    "         standing      a receive that never matches is posted first\n"
    "         tcp           a visitor on tcp sends 8 bytes every 50 us, and gets them back\n"
    "         crowd         100 visitors on shm do so in turn, one every 20 us\n"
    "         thread-safe   both workers are thread-safe\n"
    "TEST     lat, stream, or idle for the visitors alone\n"
    "\n"
    "  -s SECONDS        how long to measure (0.2)\n"
    "  -c CPU, -C CPU    where the client (0) and the server (1) run\n"
    "  -p MICROSECONDS   the time from one visit to the next; 0 for no pause\n";

enum { WINDOW = 32, VISITORS_MAX = 100, BYTES_MAX = 1 << 20, PAGE = 4096, PATIENCE_SECONDS = 60 };
enum tag { TAG_TEST = 1, TAG_VISIT, TAG_NEVER };
enum test { LAT, STREAM, IDLE };
enum role { CLIENT, SERVER };

/* A turn is one message or one round of progress. A clock read, or a system call for a visitor, in
 * each turn would slow the client so much that the server was no longer busy. */
enum { TURNS_PER_CLOCK_READ = 64, TURNS_PER_VISITOR_POLL = 16 };

struct company {
    const char *name;
    bool standing_receive, thread_safe;
    unsigned visitors;
    enum transports visitor_transport;
    double visit_period; /* nanoseconds */
};

static const struct company companies[] = {
    {.name = "alone"},
    {.name = "standing", .standing_receive = true},
    {.name = "tcp", .visitors = 1, .visitor_transport = TCP, .visit_period = 50e3},
    {.name = "crowd", .visitors = VISITORS_MAX, .visitor_transport = SHM, .visit_period = 20e3},
    {.name = "thread-safe", .thread_safe = true},
};

struct plan {
    struct company company;
    enum test test;
    size_t size;
    double duration; /* nanoseconds */
    int cpus[2];     /* by role */
};

/* Memory that the two processes share. A store to a counter publishes the fields before it. */
struct board {
    address_t workers[2], visitors[VISITORS_MAX];
    atomic_uint workers_open;
    uint64_t count;
    atomic_uint rounds_started, rounds_served;
};

/* Each process has one for each visitor. A visit's message is the visitor's number. */
struct visitor {
    worker_t *worker;     /* in the client only */
    endpoint_t *endpoint; /* the visitor's to the server, or the reverse */
    op_t send, receive;
    uint64_t number, answer;
    double started; /* 0 between visits */
};

/* The client's account. A late answer holds up no other visitor, or they would not stay warm. */
struct visits {
    unsigned turns_left, next;
    double next_start, total_time;
    uint64_t count;
    uint64_t queued, dequeued;
    struct visitor *waiting[VISITORS_MAX]; /* a ring of those whose answer is due */
};

struct side {
    _Alignas(PAGE) char source[BYTES_MAX], sink[BYTES_MAX];
    struct plan plan;
    enum role role;
    struct board *board;
    worker_t *worker;
    endpoint_t *peer;
    op_t window[WINDOW], standing;
    op_t visit; /* the server's receive */
    uint64_t caller;
    struct visits visits;
    struct visitor visitors[VISITORS_MAX];
};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

/* ---- Visits ---- */

static unsigned answers_due(const struct visits *visits)
{
    return (unsigned)(visits->queued - visits->dequeued);
}

static void poll_visitor(struct visits *visits, struct visitor *visitor)
{
    progress(visitor->worker);
    if (is_open(&visitor->send) || is_open(&visitor->receive)) {
        visits->waiting[visits->queued++ % VISITORS_MAX] = visitor;
        return;
    }
    if (visitor->answer != visitor->number)
        fail("a visitor got another's answer");
    visits->total_time += now() - visitor->started;
    visits->count++;
    visitor->started = 0;
}

static void start_visit_if_due(struct side *side)
{
    struct visits *visits = &side->visits;
    struct visitor *visitor = &side->visitors[visits->next];
    if (visitor->started > 0)
        return;
    double time = now();
    if (time < visits->next_start)
        return;
    visits->next = (visits->next + 1) % side->plan.company.visitors;
    visits->next_start = time + side->plan.company.visit_period;
    visitor->started = time;
    start_send(visitor->endpoint, TAG_VISIT, &visitor->number, sizeof visitor->number, false,
               &visitor->send);
    start_receive(visitor->worker, TAG_VISIT, &visitor->answer, sizeof visitor->answer,
                  &visitor->receive);
    poll_visitor(visits, visitor);
}

static __attribute__((noinline)) void drive_visitors(struct side *side)
{
    struct visits *visits = &side->visits;
    if (answers_due(visits))
        poll_visitor(visits, visits->waiting[visits->dequeued++ % VISITORS_MAX]);
    start_visit_if_due(side);
    visits->turns_left = answers_due(visits) ? TURNS_PER_VISITOR_POLL : TURNS_PER_CLOCK_READ;
}

static void expect_visit(struct side *side)
{
    start_receive(side->worker, TAG_VISIT, &side->caller, sizeof side->caller, &side->visit);
}

static __attribute__((noinline)) void answer_visit(struct side *side)
{
    if (side->caller >= side->plan.company.visitors)
        fail("a visit came from nobody");
    struct visitor *visitor = &side->visitors[side->caller];
    if (is_open(&visitor->send))
        return;
    start_send(visitor->endpoint, TAG_VISIT, &visitor->number, sizeof visitor->number, false,
               &visitor->send);
    expect_visit(side);
}

/* Called in each turn. */
static inline void tend_visits(struct side *side)
{
    if (!side->plan.company.visitors)
        return;
    if (side->role == CLIENT) {
        if (side->visits.turns_left-- == 0)
            drive_visitors(side);
    } else if (!is_open(&side->visit)) {
        answer_visit(side);
    }
}

/* ---- The tests ---- */

static inline void poll_once(struct side *side)
{
    progress(side->worker);
    tend_visits(side);
}

static inline void finish(struct side *side, const op_t *op)
{
    while (is_open(op))
        poll_once(side);
}

static inline void send_next(struct side *side, bool in_stream, op_t *op)
{
    finish(side, op);
    start_send(side->peer, TAG_TEST, side->source, side->plan.size, in_stream, op);
}

static inline void receive_next(struct side *side, op_t *op)
{
    finish(side, op);
    start_receive(side->worker, TAG_TEST, side->sink, side->plan.size, op);
}

static void ping_pong(struct side *side, uint64_t count)
{
    for (; count; count--) {
        if (side->role == CLIENT)
            send_next(side, false, &side->window[0]);
        receive_next(side, &side->window[1]);
        finish(side, &side->window[1]);
        if (side->role == SERVER)
            send_next(side, false, &side->window[0]);
    }
}

static void stream(struct side *side, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        if (side->role == CLIENT)
            send_next(side, true, &side->window[i % WINDOW]);
        else
            receive_next(side, &side->window[i % WINDOW]);
        tend_visits(side);
    }
}

static void run_test(struct side *side, uint64_t count)
{
    if (side->plan.test == LAT)
        ping_pong(side, count);
    else if (side->plan.test == STREAM)
        stream(side, count);
    else
        for (; count; count--)
            poll_once(side);
    for (unsigned i = 0; i < WINDOW; i++)
        finish(side, &side->window[i]);
}

/* ---- Rounds ---- */

static _Noreturn void serve(struct side *side)
{
    for (unsigned round = 1;; round++) {
        while (side->board->rounds_started < round)
            poll_once(side);
        run_test(side, side->board->count);
        side->board->rounds_served = round;
    }
}

/* Returns the time until the server has everything. */
static double time_round(struct side *side, uint64_t count)
{
    side->board->count = count;
    double start = now();
    unsigned round = ++side->board->rounds_started;
    run_test(side, count);
    while (side->board->rounds_served < round)
        poll_once(side);
    return now() - start;
}

/* Connects everyone, and returns a count for which a round lasts about a tenth of the whole. */
static uint64_t warm_up(struct side *side)
{
    time_round(side, 1);
    while (side->visits.count < 2 * side->plan.company.visitors)
        poll_once(side);
    uint64_t count = 1;
    while (time_round(side, count) < side->plan.duration / 10)
        count *= 2;
    return count;
}

static void measure(struct side *side)
{
    struct visits *visits = &side->visits;
    uint64_t count = warm_up(side), total = 0;
    double elapsed = 0;
    visits->count = 0;
    visits->total_time = 0;
    while (elapsed < side->plan.duration || (side->plan.company.visitors && !visits->count)) {
        double time = time_round(side, count);
        elapsed += time;
        total += count;
        if (time < side->plan.duration / 20) /* a stall ended the warm-up early */
            count *= 2;
    }
    printf("%.2f", elapsed / (double)total / (side->plan.test == LAT ? 2 : 1));
    if (visits->count)
        printf(" %.2f", visits->total_time / (double)visits->count / 2);
    putchar('\n');
}

/* ---- Setting up ---- */

static void pin(int cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        fail("cannot run on that CPU");
}

static void open_workers(struct side *side)
{
    const struct company *company = &side->plan.company;
    enum transports transports = side->role == SERVER ? SHM | company->visitor_transport : SHM;
    side->worker = open_worker(transports, company->thread_safe, &side->board->workers[side->role]);
    for (unsigned i = 0; side->role == CLIENT && i < company->visitors; i++)
        side->visitors[i].worker =
            open_worker(company->visitor_transport, false, &side->board->visitors[i]);
    side->board->workers_open++;
    while (side->board->workers_open < 2)
        usleep(100);
}

static void set_up(struct side *side)
{
    const struct company *company = &side->plan.company;
    const struct board *board = side->board;
    alarm(PATIENCE_SECONDS + (unsigned)(2 * side->plan.duration / 1e9));
    pin(side->plan.cpus[side->role]);
    memset(side->source, 1, side->plan.size);
    open_workers(side);

    side->peer = reach(side->worker, &board->workers[side->role == CLIENT ? SERVER : CLIENT]);
    for (unsigned i = 0; i < company->visitors; i++) {
        struct visitor *visitor = &side->visitors[i];
        visitor->number = i;
        visitor->endpoint = side->role == CLIENT ? reach(visitor->worker, &board->workers[SERVER])
                                                 : reach(side->worker, &board->visitors[i]);
    }
    if (company->standing_receive)
        start_receive(side->worker, TAG_NEVER, side->sink, side->plan.size, &side->standing);
    if (company->visitors && side->role == SERVER)
        expect_visit(side);
}

static _Noreturn void refuse(void)
{
    fputs(usage, stderr);
    exit(2);
}

static double read_number(const char *text, double least, double most)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= least && value <= most))
        refuse();
    return value;
}

static struct company read_company(const char *name)
{
    for (size_t i = 0; i < sizeof companies / sizeof *companies; i++)
        if (!strcmp(name, companies[i].name))
            return companies[i];
    refuse();
}

static enum test read_test(const char *name)
{
    static const char *const names[] = {[LAT] = "lat", [STREAM] = "stream", [IDLE] = "idle"};
    for (enum test test = LAT; test <= IDLE; test++)
        if (!strcmp(name, names[test]))
            return test;
    refuse();
}

static struct plan read_plan(int argc, char **argv)
{
    struct plan plan = {.duration = 0.2e9, .cpus = {0, 1}};
    double period = -1;
    for (int option; (option = getopt(argc, argv, "s:c:C:p:")) != -1;) {
        if (option == 's')
            plan.duration = read_number(optarg, 1e-6, 3600) * 1e9;
        else if (option == 'c' || option == 'C')
            plan.cpus[option == 'C'] = (int)read_number(optarg, 0, CPU_SETSIZE - 1);
        else if (option == 'p')
            period = read_number(optarg, 0, 1e5) * 1e3;
        else
            refuse();
    }
    if (argc - optind != 3)
        refuse();
    plan.company = read_company(argv[optind]);
    plan.test = read_test(argv[optind + 1]);
    plan.size = (size_t)read_number(argv[optind + 2], 0, BYTES_MAX);
    if (period >= 0)
        plan.company.visit_period = period;
    return plan;
}

/* The server never ends by itself unless it fails, and the client would spin on. */
static void follow_server(int signal_number)
{
    (void)signal_number;
    _exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    static struct side side;
    side.plan = read_plan(argc, argv);
    side.board =
        mmap(NULL, sizeof *side.board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (side.board == MAP_FAILED)
        fail("cannot map memory");

    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = follow_server, .sa_flags = SA_NOCLDSTOP},
              NULL);
    pid_t server = fork();
    if (server < 0)
        fail("cannot fork");
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        side.role = SERVER;
        set_up(&side);
        serve(&side);
    }
    set_up(&side);
    measure(&side);

    signal(SIGCHLD, SIG_DFL);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    /* A library's exit handlers would complain of the workers that are still open. */
    _exit(fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
