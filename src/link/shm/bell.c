#include "link/shm/bell.h"

#include "base/shared_memory.h"
#include "link/shm/passing.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    FEW_PEERS = 4,
    SLOTS = 64 * BELL_WORDS,
    ANSWERS = 64, /* after so many links in one round, the others wait for the next */
};

/* ---- Our own ---- */

static bool open_bell(struct shm_transport *shm)
{
    int fd;
    struct cause cause;
    struct shm_bell *bell = calloc(1, sizeof *bell);
    if (!bell || !(bell->page = shared_memory_create(sizeof *bell->page, &fd, &cause))) {
        free(bell);
        return false;
    }
    shared_memory_keep_from_children(bell->page, sizeof *bell->page);
    forks_withhold(fd);
    bell->reference = passing_refer(fd);
    bell->ring.link.transport = &shm->transport;
    bell->ring.reader.bytes = (uint8_t *)bell->page;
    bell->ring.receive = shm->answer;
    shm->bell = bell;
    return true;
}

static void offer(struct shm_link *link)
{
    uint32_t slot_plus_1 = (uint32_t)link->id;
    if (link->state != SHM_RUNNING || !link->same_user || slot_plus_1 > SLOTS)
        return;
    link->ours->bell = transport_of(link)->bell->reference;
    /* Pairs with the acquire in shm_bell_find(). */
    atomic_store_explicit(&link->ours->bell_slot, slot_plus_1, memory_order_release);
    shm_say(link, SHM_LOOK);
}

void shm_bell_add_peer(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    if (!(link->id = ids_add(&shm->peers, link)))
        return;
    shm->peer_count++;
    if (shm->bell) {
        offer(link);
    } else if (shm->peer_count > FEW_PEERS && open_bell(shm)) {
        for (uint32_t slot = 0; slot < shm->peers.used; slot++)
            if (shm->peers.slots[slot].value)
                offer(shm->peers.slots[slot].value);
    }
    shm_bell_find(link);
}

void shm_bell_remove_peer(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    if (!link->id)
        return;
    if (link->their_bell)
        shared_memory_unmap(link->their_bell, sizeof *link->their_bell);
    ids_remove(&shm->peers, link->id);
    if (--shm->peer_count || !shm->bell)
        return;
    shared_memory_unmap(shm->bell->page, sizeof *shm->bell->page);
    close((int)shm->bell->reference.fd);
    free(shm->bell);
    shm->bell = NULL;
}

unsigned shm_bell_answer(struct shm_transport *shm, unsigned (*serve)(struct shm_link *link))
{
    struct shm_bell *bell = shm->bell;
    unsigned words = (unsigned)min_size((shm->peers.used + 63) / 64, BELL_WORDS);
    unsigned work = 0, answers = 0;
    atomic_exchange(&bell->page->rung, 0);
    for (unsigned left = words; left; left--) {
        if (answers >= ANSWERS) {
            shm_bell_set_rung(bell->page);
            break;
        }
        unsigned index = bell->next_word < words ? bell->next_word : 0;
        bell->next_word = index + 1;
        _Atomic uint64_t *word = &bell->page->words[index];
        for (uint64_t bits = atomic_load(word) ? atomic_exchange(word, 0) : 0; bits;
             bits &= bits - 1, answers++) {
            uint32_t slot = 64 * index + (uint32_t)__builtin_ctzll(bits);
            struct shm_link *link = slot < shm->peers.used ? shm->peers.slots[slot].value : NULL;
            if (link && link->state == SHM_RUNNING)
                work += serve(link);
        }
    }
    return work;
}

/* ---- The peer's ---- */

void shm_bell_find(struct shm_link *link)
{
    if (!link->id || link->tried_bell)
        return;
    unsigned slot = atomic_load_explicit(&link->theirs->bell_slot, memory_order_acquire) - 1;
    if (slot >= SLOTS)
        return;
    link->tried_bell = true;
    link->their_slot = slot;
    struct cause cause;
    int fd = passing_fetch(link, link->theirs->bell);
    if (fd < 0 || !(link->their_bell = passing_map(fd, sizeof *link->their_bell, &cause)))
        return;
    shm_bell_ring(link); /* so that no message waits for the page fault */
    atomic_store_explicit(&link->ours->rings_bell, 1, memory_order_relaxed);
    shm_say(link, SHM_LOOK);
}
