/* Puts, gets, atomics and keys. */
#include "random/actor.h"

#include <inttypes.h>
#include <string.h>

enum { FICKLE_SIZE = 96 << 10 };

static struct region_model *region_of(const struct job *job)
{
    return &model->hosts[job->rank].regions[job->region];
}

static struct lane_model *lane_of(const struct job *job)
{
    return &region_of(job)->lanes[job->actor->number];
}

static uint64_t lane_offset(const struct job *job)
{
    return offsetof(struct region_layout, lanes) + (size_t)job->actor->number * sizeof(struct lane);
}

static uint64_t slot_offset(const struct job *job)
{
    return lane_offset(job) + offsetof(struct lane, slots) + (size_t)job->slot * SLOT_SIZE;
}

/* Accesses pass messages that wait, so each is certain to end. */
static struct job *access_new(struct actor *actor, const char *name, int rank, bool firm,
                              enum region_kind region, void (*end)(struct job *, weft_status))
{
    struct job *job = job_new(actor, name, rank, firm, end);
    job->region = region;
    job->certain = true;
    return job;
}

/* ---- The owner ---- */

static void note_put(void *context, const weft_envelope *put, uint64_t offset)
{
    const struct home *home = context;
    enum region_kind kind = (enum region_kind)(put->data % REGION_KINDS);
    EXPECT(weft_endpoint_worker(put->sender) == home->worker, "a put came to another worker");
    size_t within = offset - offsetof(struct region_layout, lanes);
    struct lane_model *lane =
        &model->hosts[home->rank].regions[kind].lanes[within / sizeof(struct lane)];
    struct slot *slot = &lane->slots[within % sizeof(struct lane) / SLOT_SIZE];
    check_filled((uint8_t *)weft_region_base(home->regions[kind]) + offset, put->length, put->data);
    EXPECT(atomic_exchange(&slot->notice_due, false), "on_put ran for no put, or twice");
    pulse();
}

/* Shows ThreadSanitizer an order that otherwise only another process knows of. */
static void pass_through_worker(struct home *home)
{
    EXPECT_OK(weft_worker_counters(home->worker, NULL, &(weft_counters){0}));
}

static void issue_fickle_key(struct home *home)
{
    struct host_model *host = &model->hosts[home->rank];
    unsigned number = host->fickle_issued + 1;
    EXPECT(number < COUNT_OF(host->fickle_keys), "there is no room for more keys");
    host->fickle_keys[number] = weft_region_key(home->fickle);
    host->fickle_issued = number;
}

static void allocate_region(struct home *home, size_t length, const weft_region_options *options,
                            weft_region **region)
{
    EXPECT_OK(home->domain
                  ? weft_domain_allocate(home->domain, length, WEFT_ACCESS_ALL, options, region)
                  : weft_region_allocate(home->worker, length, WEFT_ACCESS_ALL, options, region));
}

static void allocate_fickle(struct home *home)
{
    allocate_region(home, FICKLE_SIZE, NULL, &home->fickle);
}

void regions_open(struct home *home)
{
    struct host_model *host = &model->hosts[home->rank];
    weft_region_options options = {.on_put = note_put, .context = home};
    size_t length = sizeof host->registered;
    weft_region **registered = &home->regions[REGISTERED];
    EXPECT_OK(home->domain ? weft_domain_register(home->domain, &host->registered, length,
                                                  WEFT_ACCESS_ALL, &options, registered)
                           : weft_region_register(home->worker, &host->registered, length,
                                                  WEFT_ACCESS_ALL, &options, registered));
    allocate_region(home, length, &options, &home->regions[ALLOCATED]);
    for (int kind = 0; kind < REGION_KINDS; kind++)
        host->regions[kind].key = weft_region_key(home->regions[kind]);
    allocate_fickle(home);
    issue_fickle_key(home);
}

static bool is_noticed(void *slot)
{
    return !((const struct slot *)slot)->notice_due;
}

void await_notices(struct actor *actor)
{
    for (int kind = 0; kind < REGION_KINDS; kind++) {
        struct lane_model *lanes = model->hosts[actor->home->rank].regions[kind].lanes;
        for (struct lane_model *lane = lanes; lane < lanes + ACTORS; lane++)
            for (struct slot *slot = lane->slots; slot < lane->slots + SLOTS; slot++)
                if (slot->notice_due && slot->notice_owed)
                    wait_until(actor, "on_put", is_noticed, slot);
    }
}

/* After the last round, a region holds all that was confirmed. */
void regions_check(struct home *home)
{
    doing("checks its regions");
    pass_through_worker(home);
    for (int kind = 0; kind < REGION_KINDS; kind++) {
        const struct region_model *region = &model->hosts[home->rank].regions[kind];
        const struct region_layout *memory = weft_region_base(home->regions[kind]);
        uint64_t tickets = __atomic_load_n(&memory->tickets, __ATOMIC_RELAXED);
        EXPECT(tickets >= region->tickets_given && tickets <= region->tickets_asked,
               "%u to %u additions have made %" PRIu64, region->tickets_given,
               region->tickets_asked, tickets);
        for (int number = 0; number < ACTORS; number++) {
            const struct lane_model *lane = &region->lanes[number];
            const struct lane *real = &memory->lanes[number];
            EXPECT(lane->unconfirmed || !memcmp(lane->words, real->words, sizeof lane->words),
                   "the atomics of actor %d have left other words", number);
            for (const struct slot *slot = lane->slots; slot < lane->slots + SLOTS; slot++)
                if (!slot->spoiled && !slot->unconfirmed)
                    check_filled(real->slots[slot - lane->slots], slot->length, slot->pattern);
        }
    }
}

/* ---- Puts and gets ---- */

static void check_landed(int rank, enum region_kind kind, int number, size_t index)
{
    const struct host_model *host = &model->hosts[rank];
    const struct slot *slot = &host->regions[kind].lanes[number].slots[index];
    if (kind == REGISTERED)
        check_filled(host->registered.lanes[number].slots[index], slot->length, slot->pattern);
}

/* A flush or close has succeeded, which was started at the time `before`. */
void slots_confirm(struct actor *actor, int rank, unsigned before)
{
    for (int kind = 0; kind < REGION_KINDS; kind++) {
        struct lane_model *lane = &model->hosts[rank].regions[kind].lanes[actor->number];
        if (lane->unconfirmed < before)
            lane->unconfirmed = 0;
        for (size_t i = 0; i < SLOTS; i++) {
            if (!lane->slots[i].unconfirmed || lane->slots[i].unconfirmed > before)
                continue;
            lane->slots[i].unconfirmed = 0;
            check_landed(rank, kind, actor->number, i);
        }
    }
}

/* Returns an access to a slot that nothing else is using, or NULL. */
static struct job *slot_access_new(struct actor *actor, const char *name, bool writes,
                                   void (*end)(struct job *, weft_status))
{
    int rank = pick_rank(actor);
    enum region_kind kind = pick(actor, REGION_KINDS);
    unsigned index = pick(actor, SLOTS);
    struct slot *slot = &model->hosts[rank].regions[kind].lanes[actor->number].slots[index];
    if (slot->busy || slot->spoiled || (writes && (slot->unconfirmed || slot->notice_due)))
        return NULL;
    slot->busy = true;
    route_to(actor, rank);
    struct job *job = access_new(actor, name, rank, choose_firm(actor, rank), kind, end);
    job->slot = index;
    return job;
}

static void put_ended(struct job *job, weft_status status)
{
    struct slot *slot = &lane_of(job)->slots[job->slot];
    slot->busy = false;
    if (job->unstarted || status == WEFT_ERR_AGAIN) {
        slot->notice_due = false;
        return;
    }
    slot->spoiled = status != WEFT_OK;
    slot->pattern = job->pattern;
    slot->length = job->length;
    if (status != WEFT_OK)
        return;
    slot->notice_owed = route_is_steady(job->actor, job->rank) && !(job->flags & WEFT_LOCAL);
    if (job->flags & WEFT_LOCAL)
        slot->unconfirmed = ++job->actor->clock;
    else
        check_landed(job->rank, job->region, job->actor->number, job->slot);
}

void call_put(struct actor *actor)
{
    struct job *job = slot_access_new(actor, "put", true, put_ended);
    if (!job)
        return;
    struct slot *slot = &lane_of(job)->slots[job->slot];
    bool local = route_is_steady(actor, job->rank) && one_in(actor, 3);
    bool opless = local && one_in(actor, 2);
    job->flags = (local ? WEFT_LOCAL : 0) | (one_in(actor, 4) ? WEFT_WITH_DATA : 0);
    job->pattern = (uint64_t)pick(actor, UINT32_MAX) * REGION_KINDS + job->region;
    job->length = pick_size(actor, opless ? WEFT_TRY_MAX : SLOT_SIZE);
    job->buffer = buffer_filled(job->length, job->pattern);
    slot->notice_owed = false;
    slot->notice_due = job->flags & WEFT_WITH_DATA;

    weft_endpoint *endpoint = route_to(actor, job->rank);
    weft_key key = region_of(job)->key;
    weft_op *op = job_op_or_null(job, opless);
    weft_send_options options = {.data = job->pattern, .flags = job->flags};
    if (job->flags == (opless ? WEFT_LOCAL : 0))
        job_start(job, weft_put(endpoint, key, slot_offset(job), job->buffer, job->length, op));
    else
        job_start(job, weft_put_with(endpoint, key, slot_offset(job), job->buffer, job->length,
                                     &options, op));
}

static void get_ended(struct job *job, weft_status status)
{
    struct slot *slot = &lane_of(job)->slots[job->slot];
    slot->busy = false;
    if (status == WEFT_OK)
        check_filled(job->buffer, job->length, slot->pattern);
}

/* A fence lets it see a put that is not yet confirmed. */
void call_get(struct actor *actor)
{
    struct job *job = slot_access_new(actor, "get", false, get_ended);
    if (!job)
        return;
    const struct slot *slot = &lane_of(job)->slots[job->slot];
    weft_endpoint *endpoint = route_to(actor, job->rank);
    if (slot->unconfirmed || one_in(actor, 8))
        EXPECT_OK(weft_fence(endpoint));
    job->length = slot->length;
    job->buffer = buffer_new(job->length);
    job_start(job, weft_get(endpoint, region_of(job)->key, slot_offset(job), job->buffer,
                            job->length, &job->op));
}

/* ---- Atomics ---- */

/* An actor's own words follow its atomics in the order started, so none is ever given up. */
static void change_ended(struct job *job, weft_status status)
{
    EXPECT(status != WEFT_OK || memcmp(job->old, job->expected, job->fetched) == 0,
           "an atomic fetched %#" PRIx64 "..., not %#" PRIx64 "...", job->old[0], job->expected[0]);
}

static struct job *change_new(struct actor *actor, const char *name)
{
    int rank = pick_rank(actor);
    if (!route_is_steady(actor, rank))
        return NULL;
    return access_new(actor, name, rank, true, pick(actor, REGION_KINDS), change_ended);
}

static uint64_t apply_atomic(weft_atomic kind, uint64_t word, uint64_t operand, uint64_t compare)
{
    const uint64_t results[] = {[WEFT_ATOMIC_ADD] = word + operand,
                                [WEFT_ATOMIC_AND] = word & operand,
                                [WEFT_ATOMIC_OR] = word | operand,
                                [WEFT_ATOMIC_XOR] = word ^ operand,
                                [WEFT_ATOMIC_SWAP] = operand,
                                [WEFT_ATOMIC_COMPARE_SWAP] = word == compare ? operand : word};
    return results[kind];
}

/* Weft's hosts are little-endian, so a 32-bit word is the start of a 64-bit one. */
void call_atomic(struct actor *actor)
{
    struct job *job = change_new(actor, "atomic");
    if (!job)
        return;
    struct lane_model *lane = lane_of(job);
    size_t width = one_in(actor, 2) ? 8 : 4, at = pick(actor, 16 / width) * width;
    uint64_t word = 0, operand = data_of(pick(actor, UINT32_MAX));
    memcpy(&word, (uint8_t *)lane->words + at, width);
    uint64_t compare = word + pick(actor, 2), offset = lane_offset(job) + at;
    weft_atomic kind = pick(actor, WEFT_ATOMIC_COMPARE_SWAP + 1);
    job->expected[0] = word;
    job->fetched = one_in(actor, 3) ? 0 : width;

    weft_endpoint *endpoint = route_to(actor, job->rank);
    weft_key key = region_of(job)->key;
    void *old = job->fetched ? job->old : NULL;
    weft_op *op = job_op_or_null(job, !old && one_in(actor, 2));
    weft_status status = width == 8
                             ? weft_atomic64(endpoint, key, offset, kind, operand, compare, old, op)
                             : weft_atomic32(endpoint, key, offset, kind, (uint32_t)operand,
                                             (uint32_t)compare, old, op);
    word = apply_atomic(kind, word, operand, compare);
    if (status != WEFT_ERR_AGAIN)
        memcpy((uint8_t *)lane->words + at, &word, width);
    if (!op)
        lane->unconfirmed = ++actor->clock;
    job_start(job, status);
}

void call_accumulate(struct actor *actor)
{
    static const weft_reduction reductions[] = {WEFT_REDUCE_SUM, WEFT_REDUCE_MAX, WEFT_REDUCE_XOR,
                                                WEFT_REDUCE_WRITE, WEFT_REDUCE_READ};
    struct job *job = change_new(actor, "accumulate");
    if (!job)
        return;
    unsigned kind = pick(actor, COUNT_OF(reductions));
    size_t count = 1 + pick(actor, WORDS);
    job->length = count * weft_accumulate_width(WEFT_TYPE_UINT64, reductions[kind]);
    job->buffer = buffer_filled(job->length, pick(actor, UINT32_MAX));
    job->fetched = reductions[kind] == WEFT_REDUCE_READ || pick(actor, 3) ? job->length : 0;
    uint64_t *words = lane_of(job)->words;
    for (size_t i = 0; i < count; i++) {
        uint64_t word = job->expected[i] = words[i], operand;
        memcpy(&operand, job->buffer + i * sizeof operand, sizeof operand);
        const uint64_t results[] = {word + operand, word > operand ? word : operand, word ^ operand,
                                    operand, word};
        words[i] = results[kind];
    }
    weft_accumulation accumulation = {.type = WEFT_TYPE_UINT64,
                                      .reduction = reductions[kind],
                                      .count = count,
                                      .operands = job->buffer,
                                      .old = job->fetched ? job->old : NULL};
    job_start(job, weft_accumulate(route_to(actor, job->rank), region_of(job)->key,
                                   lane_offset(job), &accumulation, &job->op));
}

static void ticket_ended(struct job *job, weft_status status)
{
    struct region_model *region = region_of(job);
    if (job->unstarted)
        region->tickets_asked--;
    if (status != WEFT_OK)
        return;
    EXPECT(job->old[0] < region->tickets_asked, "an addition has run twice");
    EXPECT(!atomic_exchange(&region->ticket_seen[job->old[0]], true), "an addition was lost");
    region->tickets_given++;
}

/* Adds 1 to the word that all actors share. */
void call_ticket(struct actor *actor)
{
    static const uint64_t one = 1;
    int rank = pick_rank(actor);
    weft_endpoint *endpoint = route_to(actor, rank);
    struct job *job = access_new(actor, "addition", rank, choose_firm(actor, rank),
                                 pick(actor, REGION_KINDS), ticket_ended);
    weft_key key = region_of(job)->key;
    weft_accumulation sum = {WEFT_TYPE_UINT64, WEFT_REDUCE_SUM, 1, &one, .old = job->old};
    region_of(job)->tickets_asked++;
    if (one_in(actor, 3) && !left_out("accumulate"))
        job_start(job, weft_accumulate(endpoint, key, 0, &sum, &job->op));
    else
        job_start(job, weft_atomic64(endpoint, key, 0, WEFT_ATOMIC_ADD, 1, 0, job->old, &job->op));
}

/* ---- Keys ---- */

static void import_ended(struct job *job, weft_status status)
{
    EXPECT(status != WEFT_OK || job->op.received.length == sizeof(struct region_layout),
           "an import gave a length of %zu", job->op.received.length);
}

void call_import(struct actor *actor)
{
    int rank = pick_rank(actor);
    weft_endpoint *endpoint = route_to(actor, rank);
    struct job *job = access_new(actor, "key import", rank, choose_firm(actor, rank),
                                 pick(actor, REGION_KINDS), import_ended);
    job_start(job, weft_key_import(endpoint, region_of(job)->key, &job->op));
}

/* Returns NULL if the key is not mapped, as before its first use on this connection. */
static uint8_t *map_key(struct actor *actor, int rank, weft_key key, size_t expected)
{
    void *base;
    size_t length;
    weft_status status = weft_key_map(route_to(actor, rank), key, &base, &length);
    if (status == WEFT_ERR_UNREACHABLE)
        return NULL;
    expect_status("weft_key_map()", status, transport_is("shm") ? WEFT_OK : WEFT_ERR_UNREACHABLE);
    EXPECT(length == expected, "a mapping has %zu bytes", length);
    return base;
}

void call_map(struct actor *actor)
{
    int rank = pick_rank(actor);
    const struct region_model *region = &model->hosts[rank].regions[ALLOCATED];
    struct region_layout *memory =
        (struct region_layout *)map_key(actor, rank, region->key, sizeof *memory);
    if (!memory)
        return;
    if (one_in(actor, 3))
        call_reconnect(actor);
    unsigned index = pick(actor, SLOTS);
    const struct slot *slot = &region->lanes[actor->number].slots[index];
    if (!slot->busy && !slot->spoiled && !slot->unconfirmed)
        check_filled(memory->lanes[actor->number].slots[index], slot->length, slot->pattern);
    weft_key_unmap(memory, sizeof *memory);
}

/* The key may be revoked meanwhile, and then its owner must not see the stores. */
void call_fickle_map(struct actor *actor)
{
    int rank = pick_rank(actor);
    const struct host_model *host = &model->hosts[rank];
    unsigned number = host->fickle_issued;
    number -= number > 1 && one_in(actor, 3);
    bool revoked = number <= host->fickle_revoked;
    uint8_t *bytes = map_key(actor, rank, host->fickle_keys[number], FICKLE_SIZE);
    if (!bytes)
        return;
    EXPECT(!revoked, "a key that was revoked has been mapped");
    call_progress(actor);
    weft_worker_lock(actor->home->worker); /* other threads put to the same bytes */
    memset(bytes, 0, FICKLE_SIZE);
    weft_worker_unlock(actor->home->worker);
    weft_key_unmap(bytes, FICKLE_SIZE);
}

static void fickle_put_ended(struct job *job, weft_status status)
{
    EXPECT(status != WEFT_OK || !job->revoked, "a put succeeded with a key that was revoked");
    if (job->key_number <= model->hosts[job->rank].fickle_doomed)
        job->allowed |= ERROR_BIT(WEFT_ERR_ACCESS);
}

void call_fickle_put(struct actor *actor)
{
    int rank = pick_rank(actor);
    const struct host_model *host = &model->hosts[rank];
    weft_endpoint *endpoint = route_to(actor, rank);
    struct job *job = access_new(actor, "put with a fickle key", rank, choose_firm(actor, rank),
                                 ALLOCATED, fickle_put_ended);
    job->key_number = host->fickle_issued;
    job->key_number -= job->key_number > 1 && one_in(actor, 3);
    job->revoked = job->key_number <= host->fickle_revoked;
    job->length = 1 + pick_size(actor, FICKLE_SIZE - 1);
    job->buffer = buffer_filled(job->length, 0);
    job_start(job, weft_put(endpoint, host->fickle_keys[job->key_number], 0, job->buffer,
                            job->length, &job->op));
}

void call_revoke(struct actor *actor)
{
    struct home *home = actor->home;
    struct host_model *host = &model->hosts[home->rank];
    if (actor->thread != 0)
        return;
    host->fickle_doomed++;
    if (one_in(actor, 3)) {
        weft_region_close(home->fickle);
        allocate_fickle(home);
    } else {
        EXPECT_OK(weft_region_revoke(home->fickle));
    }
    host->fickle_revoked++;
    memset(weft_region_base(home->fickle), BLANK, FICKLE_SIZE);
    call_progress(actor);
    doing("checks that no put by an old key has landed");
    check_all(weft_region_base(home->fickle), FICKLE_SIZE, BLANK);
    pass_through_worker(home);
    issue_fickle_key(home);
}
