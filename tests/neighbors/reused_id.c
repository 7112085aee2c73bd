/* The owner is killed just before each of its peer's system calls in turn, and its process id goes
 * to an innocent twin, which has run the same code from the same state. */
#include "neighbors.h"

#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KEY = 5 };
enum sign { LISTENING, AWAY, PAUSED, RESUMED, ENDED, SIGNS };

static struct scene {
    sem_t signs[SIGNS];
    atomic_bool is_held;
} * scene;

static enum errand errand;
static unsigned call;
static bool is_twin;
static uint8_t memory[ERRAND_MAX];

static void own(struct side *side)
{
    weft_region *region;
    weft_op send = {0};
    if (is_twin)
        memset(memory, SECRET, sizeof memory);
    else
        fill(memory, sizeof memory, ERRAND_SEED);
    side_open(side, NULL);
    CHECK_OK(weft_region_register(side->worker, memory, sizeof memory, WEFT_ACCESS_ALL,
                                  &(weft_region_options){.key = KEY, .has_key = true}, &region));
    if (!is_twin) {
        sem_post(&scene->signs[LISTENING]);
        weft_endpoint *peer = await_message(side, 1).sender;
        CHECK_OK(flush_endpoint(side, peer));
        if (errand == RECEIVE)
            CHECK_STATUS(weft_send(peer, ERRAND_SEED, memory, sizeof memory, &send), WEFT_PENDING);
    }
    sem_post(is_twin ? &scene->signs[RESUMED] : &scene->signs[AWAY]);
    sem_wait(&scene->signs[ENDED]);
    CHECK_ALL(memory, sizeof memory, SECRET);
}

static void hold(struct side *side)
{
    (void)side;
    scene->is_held = true;
    sem_post(&scene->signs[PAUSED]);
    sem_wait(&scene->signs[RESUMED]);
}

static void copy(struct side *side)
{
    struct transfer transfer;
    sem_wait(&scene->signs[LISTENING]);
    weft_address owner = *side_address(0);
    side_open(side, NULL);
    CHECK_OK(weft_connect(side->worker, &owner, &side->peer));
    CHECK_OK(send_message(side, side->peer, 1, 8));
    while (sem_trywait(&scene->signs[AWAY]) != 0)
        weft_worker_wait(side->worker, 1);
    copies = (struct copies){.trap_at = call, .trap = hold};
    errand_start(&transfer, side, errand, KEY);
    weft_status status = errand_settle(side, &transfer);
    CHECK_STATUS(status, scene->is_held ? WEFT_ERR_PEER_LOST : WEFT_OK);
    side_audit(side);
    if (!scene->is_held)
        sem_post(&scene->signs[PAUSED]);
}

/* Returns false if the errand ended before that call. */
static bool replace_owner(struct side *side)
{
    *scene = (struct scene){0};
    for (size_t i = 0; i < SIGNS; i++)
        sem_init(&scene->signs[i], true, 0);
    is_twin = false;
    pid_t owner = spawn(side, own), copier = spawn(side, copy);
    sem_wait(&scene->signs[PAUSED]);
    CHECK(kill(owner, SIGKILL) == 0 && waitpid(owner, NULL, 0) == owner);
    if (scene->is_held) {
        FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "we");
        CHECK(last && fprintf(last, "%d", owner - 1) > 0 && fclose(last) == 0);
        is_twin = true;
        CHECK_EQUAL(spawn(side, own), owner);
    }
    await_success(copier);
    sem_post(&scene->signs[ENDED]);
    if (scene->is_held)
        await_success(owner);
    return scene->is_held;
}

static void play_as_process_one(struct side *side)
{
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    CHECK(mount("proc", "/proc", "proc", 0, NULL) == 0);
    scene = mmap(NULL, sizeof *scene, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(scene != MAP_FAILED);
    for (errand = SHORT_PUT; errand < ERRANDS; errand++) {
        call = 0;
        do
            note("errand %d, call %u", errand, ++call);
        while (replace_owner(side));
        CHECK(call > 2);
    }
}

static void enter_pid_namespace(struct side *side)
{
    CHECK(unshare(CLONE_NEWPID) == 0);
    await_success(spawn(side, play_as_process_one));
}

TEST(a_process_that_gets_the_owners_id_is_neither_written_nor_read, .manual = true, .sides = 1,
     .needs = OWN_NAMESPACE)
{
    await_success(spawn(side, enter_pid_namespace));
}
