#include "link/shm/pool.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    /* A worker's shared memory: the pool, and its half of the first page of each link. */
    TOTAL = 1056 << 10,
    LINK_SHARE = 2 << 10,
    POOL_MIN = 512 << 10,

    PAGE = 4096,       /* and the smallest ring that is not tiny */
    NARROW = 32 << 10, /* enough for short frames and a reader that keeps up */
    BULK = 1024,       /* a frame that is worth more */
    WIDE = 228 << 10,  /* what the longest frames can fill of the largest ring */

    PERIOD_SHIFT = 23, /* of nanoseconds, so 8 ms */
    MARGIN = 4,        /* a ring takes from one that makes less than this part of its laps */
    SHRINKS_AT_ONCE = 4,

    /* Moving a page costs as much as sending several through a tiny ring. So bytes move only as
     * they are earned: a few in each period, and one for so many sent by a ring that is too small.
     * A search for a giver is paid for likewise. */
    EARNED_IN_PERIOD = 1024,
    SENT_PER_EARNED = 256,
    COST_OF_LOOK = 32,
};

static struct shm_pool *pool_of(const struct shm_link *link)
{
    return &transport_of(link)->pool;
}

static uint64_t this_period(void)
{
    return clock_coarse() >> PERIOD_SHIFT;
}

static uint64_t load_of(const struct shm_link *link, uint64_t now)
{
    return link->holding.load >> min_size(now - link->holding.load_at, 63);
}

/* How often it goes round its ring, as a number to compare. */
static uint64_t pace_of(const struct shm_link *link, uint64_t now)
{
    return load_of(link, now) * PAGE / link->ring.writer.size;
}

/* ---- Accounts ----
 *
 * Half of the pool is kept so that each link can have its fair size, and the rest is extra. */

static size_t capacity(const struct shm_pool *pool)
{
    return TOTAL - min_size(pool->links * LINK_SHARE, TOTAL - POOL_MIN);
}

static size_t extra_capacity(const struct shm_pool *pool)
{
    return capacity(pool) - min_size(pool->links * pool->fair, capacity(pool) / 2);
}

static size_t extra_part(const struct shm_pool *pool, size_t bytes)
{
    return bytes > pool->fair ? bytes - pool->fair : 0;
}

static struct shm_link *holder_at(struct list *node)
{
    return container_of(node, struct shm_link, holding.node);
}

static void count_links(struct shm_pool *pool, size_t links)
{
    size_t fair = NARROW;
    pool->links = links;
    while (fair > PAGE && links * fair > capacity(pool) / 2)
        fair /= 2;
    if (fair == pool->fair)
        return;
    pool->fair = fair;
    pool->extra = 0;
    for (struct list *at = pool->holders.next; at != &pool->holders; at = at->next)
        pool->extra += extra_part(pool, holder_at(at)->holding.bytes);
}

static void hold(struct shm_link *link, size_t bytes)
{
    struct shm_pool *pool = pool_of(link);
    struct shm_holding *holding = &link->holding;
    pool->bytes += bytes - holding->bytes;
    pool->extra += extra_part(pool, bytes) - extra_part(pool, holding->bytes);
    holding->bytes = bytes;
    if (!bytes)
        list_remove(&holding->node);
    else if (!list_linked(&holding->node))
        list_append(&pool->holders, &holding->node);
}

/* ---- One ring ---- */

static bool is_tiny(const struct shm_link *link)
{
    return link->ring.writer.size == SHM_TINY;
}

static size_t large_size(const struct shm_link *link)
{
    return is_tiny(link) ? 0 : link->ring.writer.size;
}

static uint64_t reported(const struct shm_link *link)
{
    /* Pairs with the release in ring_report(). */
    return atomic_load_explicit(link->ring.writer.reported, memory_order_acquire);
}

/* A lap has at least two frames, so that both sides can copy at once. */
static void set_frame_limit(struct shm_link *link)
{
    size_t size = link->ring.writer.size, half = (size - RING_LINE) / 2 / RING_LINE * RING_LINE;
    size_t footprint = size >= WIDE    ? RING_HEAD + SHM_WIDE_FRAME
                       : size > NARROW ? size / 8 + RING_LINE
                                       : min_size(half, NARROW / 4);
    link->ring.link.frame_limit = footprint - RING_HEAD;
}

/* Gives the kernel the whole pages in that part of the large place. */
static void give_back(struct shm_link *link, size_t from, size_t to)
{
    const struct ring_writer *writer = &link->ring.writer;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    from = (from + page - 1) / page * page;
    to = to / page * page;
    if (from < to)
        madvise((is_tiny(link) ? writer->other : writer->bytes) + from, to - from, MADV_REMOVE);
}

static void trim(struct shm_link *link)
{
    if (!link->holding.trim_at || reported(link) < link->holding.trim_at)
        return;
    link->holding.trim_at = 0;
    give_back(link, large_size(link), RING_SIZE);
    hold(link, large_size(link));
}

static bool may_shrink(const struct shm_link *link, uint64_t read)
{
    uint64_t position = link->ring.writer.position;
    return !link->wanted && !link->holding.trim_at && read <= position &&
           read / RING_SIZE == position / RING_SIZE;
}

/* The reader may be computing, so all goes back at once but the pages that it has yet to pass. */
static void shrink(struct shm_link *link, uint64_t read, size_t size)
{
    struct ring_writer *writer = &link->ring.writer;
    size_t unread = max_size(size, read % RING_SIZE / PAGE * PAGE);
    size_t end = max_size(size, (writer->position % RING_SIZE / PAGE + 1) * PAGE);
    give_back(link, size, unread);
    give_back(link, end, RING_SIZE);
    hold(link, size + end - unread);

    writer->limit = writer->position;
    if (size)
        writer->size = size;
    else
        ring_move(writer, SHM_TINY);
    set_frame_limit(link);
    if (end == size)
        return;
    if (size)
        ring_wrap(writer);
    link->holding.trim_at = writer->position;
    link->ring.wake(&link->ring, SLEEP_FOR_DATA);
}

/* ---- Taking from others ---- */

struct claim {
    const struct shm_link *link; /* or NULL */
    size_t bytes, extra;
    uint64_t pace, now;
};

static bool is_overdrawn(const struct shm_pool *pool)
{
    return pool->bytes > capacity(pool);
}

static bool lacks_extra(const struct shm_pool *pool, const struct claim *claim)
{
    return claim->extra && pool->extra + claim->extra > extra_capacity(pool);
}

static bool fits(const struct shm_pool *pool, const struct claim *claim)
{
    return pool->bytes + claim->bytes <= capacity(pool) && !lacks_extra(pool, claim);
}

static void earn(struct shm_pool *pool, uint64_t bytes)
{
    pool->earned += (int64_t)min_size(bytes, (size_t)(RING_SIZE - pool->earned));
}

struct giver {
    struct shm_link *link;
    uint64_t read, pace;
};

/* Finds the slowest ring that is larger than `floor`, and trims all on its way. */
static struct giver find_giver(struct shm_pool *pool, const struct claim *claim, size_t floor)
{
    struct giver slowest = {.pace = UINT64_MAX / MARGIN};
    for (struct list *at = pool->holders.next; at != &pool->holders;) {
        struct shm_link *link = holder_at(at);
        at = at->next;
        trim(link);
        pool->earned -= COST_OF_LOOK;
        if (link == claim->link || large_size(link) <= floor)
            continue;
        uint64_t pace = pace_of(link, claim->now);
        uint64_t read = pace < slowest.pace ? reported(link) : UINT64_MAX;
        if (may_shrink(link, read))
            slowest = (struct giver){link, read, pace};
    }
    return slowest;
}

/* A ring that is in use is halved, and an idle one gives up all that is more than fair. */
static void take_from(struct shm_pool *pool, struct giver giver)
{
    size_t before = large_size(giver.link),
           after = before >= WIDE ? RING_SIZE / 2 : before / 2 / PAGE * PAGE;
    if (!giver.pace)
        after = before > pool->fair ? pool->fair : 0;
    shrink(giver.link, giver.read, after);
    pool->earned -= (int64_t)(before - after);
}

/* Returns the pace that a claim must beat, if that is why this one got too little. */
static uint64_t take_for(struct shm_pool *pool, const struct claim *claim)
{
    earn(pool, EARNED_IN_PERIOD * (claim->now - pool->earned_at));
    pool->earned_at = claim->now;
    /* What is overdrawn, or lacks for a fair size, comes from the extras whatever their pace. */
    bool is_due = is_overdrawn(pool) || (!claim->extra && pool->extra > extra_capacity(pool));
    size_t floor = lacks_extra(pool, claim) || pool->extra > extra_capacity(pool) ? pool->fair : 0;
    for (unsigned i = 0; i < SHRINKS_AT_ONCE && !fits(pool, claim) && (is_due || pool->earned > 0);
         i++) {
        struct giver giver = find_giver(pool, claim, floor);
        if (!giver.link || fits(pool, claim))
            break;
        if (!is_due && giver.pace * MARGIN >= claim->pace)
            return giver.pace * MARGIN;
        take_from(pool, giver);
    }
    return UINT64_MAX;
}

static bool make_room(struct shm_pool *pool, const struct claim *claim)
{
    struct shm_refusal *refusal = &pool->refusals[claim->extra != 0];
    if (fits(pool, claim) || (refusal->period == claim->now && claim->pace <= refusal->pace))
        return fits(pool, claim);
    uint64_t pace = take_for(pool, claim);
    if (!fits(pool, claim))
        *refusal = (struct shm_refusal){claim->now, pace};
    return fits(pool, claim);
}

/* ---- What links ask ---- */

/* Returns the present size if no more is worth having. */
static size_t next_size(const struct shm_link *link, size_t length)
{
    size_t size = link->ring.writer.size;
    if (size >= NARROW && length < BULK && !link->holding.lagged)
        return size;
    size_t most = length > NARROW / 4 ? max_size(size, WIDE) : RING_SIZE;
    return is_tiny(link) ? PAGE : min_size(2 * size, most);
}

void shm_pool_end_lap(struct shm_link *link, size_t length)
{
    struct ring_writer *writer = &link->ring.writer;
    struct shm_holding *holding = &link->holding;
    uint64_t now = this_period();
    holding->load = load_of(link, now) + writer->size;
    holding->load_at = now;
    trim(link);
    size_t size = next_size(link, length);
    if (size == writer->size || holding->trim_at || !ring_has_room(writer, length))
        return;

    struct shm_pool *pool = pool_of(link);
    struct claim claim = {.link = link,
                          .bytes = size - holding->bytes,
                          .extra = extra_part(pool, size) - extra_part(pool, holding->bytes),
                          .pace = pace_of(link, now),
                          .now = now};
    /* A few links all get their fair size, even if peers that have stopped reading hold the pool.
     */
    bool granted = make_room(pool, &claim) || (!claim.extra && pool->fair == NARROW);
    link->ring.link.is_cramped = !granted;
    if (!granted) {
        earn(pool, writer->size / SENT_PER_EARNED);
        return;
    }
    if (is_tiny(link))
        ring_move(writer, size);
    writer->size = size;
    set_frame_limit(link);
    hold(link, size);
    holding->lagged = false;
}

void shm_pool_join(struct shm_link *link)
{
    struct shm_pool *pool = pool_of(link);
    count_links(pool, pool->links + 1);
    make_room(pool, &(struct claim){.now = this_period()});
    set_frame_limit(link);
    hold(link, large_size(link));
}

void shm_pool_leave(struct shm_link *link)
{
    hold(link, 0);
    count_links(pool_of(link), pool_of(link)->links - 1);
}
