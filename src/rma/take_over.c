#include "rma/take_over.h"

#include "connection/queue.h"
#include "rma/direct.h"

/* ---- Entries ---- */

/* The owner goes from the oldest, so we go from the newest. Returns the first that is ours. */
static uint64_t take_back(struct poster *poster)
{
    uint64_t first = poster->posted;
    for (; first != poster->retired; first--) {
        uint64_t word = work_word(first - 1, WORK_POSTED);
        if (!atomic_compare_exchange_strong(&work_slot(poster->queue, first - 1)->word, &word,
                                            work_word(first - 1, WORK_TAKEN)))
            break;
    }
    return first;
}

static void give_back(struct connection *conn, struct poster *poster, uint64_t first)
{
    for (uint64_t number = first; number != poster->posted; number++)
        atomic_store(&work_slot(poster->queue, number)->word, work_word(number, WORK_POSTED));
    post_ring(conn, poster);
}

static void finish_oldest(struct connection *conn, struct poster *poster, weft_status status)
{
    atomic_store_explicit(&work_slot(poster->queue, poster->retired)->word,
                          work_word(poster->retired, WORK_DONE), memory_order_release);
    post_retire_one(conn, poster, status);
}

static void add_block(void *batch, weft_block block)
{
    batch_add(batch, block);
}

/* Copies the oldest entries, as far as they share the batch. Returns false if one is damaged. */
static bool copy_entries(struct connection *conn, struct poster *poster, struct batch *batch)
{
    uint64_t end = poster->retired;
    for (; end != poster->posted; end++) {
        const struct work_head *head = &poster_entry(poster, end)->head;
        if (head->verb & WORK_NOTIFIES || head->count >= batch_room(batch) ||
            !batch_takes(batch, head->key, head->verb & WORK_READS, head->extent))
            break;
        if (!work_visit(poster->queue, work_slot(poster->queue, end), head, add_block, batch))
            return false;
    }
    size_t done;
    bool copied = batch_run(batch, &done);
    while (poster->retired != end && (copied || done) &&
           poster_entry(poster, poster->retired)->head.length <= done) {
        done -= poster_entry(poster, poster->retired)->head.length;
        finish_oldest(conn, poster, WEFT_OK);
    }
    return true;
}

/* Returns false if some are left to the owner. */
static bool take_entries(struct connection *conn, struct poster *poster)
{
    uint64_t first = take_back(poster);
    post_retire(conn, poster);
    while (poster->retired >= first && poster->retired != poster->posted) {
        const struct posted *entry = poster_entry(poster, poster->retired);
        struct batch *batch;
        weft_status status = batch_open(conn, entry->head.key, entry->head.verb & WORK_READS,
                                        entry->head.extent, &batch);
        if (status == WEFT_ERR_AGAIN)
            break;
        if (status == WEFT_OK && !(entry->head.verb & WORK_NOTIFIES)) {
            if (copy_entries(conn, poster, batch))
                continue;
            work_fail_damaged(conn);
            break;
        }
        if (status == WEFT_OK)
            notify(conn, entry->notice);
        finish_oldest(conn, poster, status);
    }
    if (poster->retired == poster->posted)
        return true;
    give_back(conn, poster, max_size(first, poster->retired));
    return false;
}

static void declare_absent(struct connection *conn)
{
    if (conn->neighbor->absent)
        return;
    neighbor_mark_absent(conn->neighbor);
    post_send_work(conn);
}

bool take_over_make_room(struct connection *conn, struct poster *poster)
{
    if (conn->worker->in_round || !poster_is_busy(conn))
        return false;
    while (!post_retire(conn, poster))
        if (neighbor_is_stalled(conn->neighbor, cycles_now())) {
            uint64_t before = poster->retired;
            if (take_entries(conn, poster))
                declare_absent(conn);
            return poster->retired != before;
        }
    return true;
}

/* ---- Long accesses ---- */

static bool joins(const struct batch *batch, struct op *op)
{
    if (!is_put_or_get(op) || op->tag != batch->listing->key || (op->id && op->kind != OP_LIST))
        return false;
    parts_convert(op);
    return !op->list.has_ops && batch_takes(batch, op->tag, op->list.reads, op->list.extent);
}

/* Adds the accesses at the head of the queue, and returns how many it has begun. */
static size_t gather(struct connection *conn, struct batch *batch)
{
    size_t count = 0;
    for (struct list *at = conn->queue.accesses.next;
         at != &conn->queue.accesses && count < BATCH_PIECES && joins(batch, op_at(at));
         at = at->next) {
        count++;
        struct blocks blocks = op_at(at)->rest;
        for (size_t left = op_at(at)->length; left;) {
            if (!batch_room(batch) || batch->pieces.length == BATCH_BYTES)
                return count - (left == op_at(at)->length);
            weft_block block = blocks_take(&blocks, BATCH_BYTES - batch->pieces.length);
            batch_add(batch, block);
            left -= block.length;
        }
    }
    return count;
}

static void copy_accesses(struct connection *conn, struct batch *batch)
{
    size_t count = gather(conn, batch), done;
    bool copied = batch_run(batch, &done);
    *(batch->reads ? &conn->counters.bytes_received : &conn->counters.bytes_sent) += done;
    for (; count && (copied || done); count--) {
        struct op *op = op_at(conn->queue.accesses.next);
        size_t length = min_size(op->length, done);
        blocks_skip(&op->rest, &length, SIZE_MAX);
        parts_started(conn, op, length);
        done -= length;
        if (op->length)
            return;
        parts_stop(conn, op, WEFT_OK);
    }
}

bool take_over_start(struct connection *conn, struct poster *poster, struct op *op)
{
    if (op->list.length <= POST_SHORT)
        return post_start(conn, poster, op) || take_over_make_room(conn, poster);
    /* What the queue has lands whichever side calls next. */
    if (op->length <= POST_SHORT || poster_takes_long(conn, poster) ||
        (!conn->worker->in_round && !op->list.reads &&
         op->list.length <= poster_room(conn, poster)))
        return post_start(conn, poster, op);
    if (!poster->may_copy || poster_is_busy(conn)) {
        poster->wants_copy = true;
        neighbor_watch(conn->neighbor);
        return false;
    }
    struct batch *batch;
    weft_status status = batch_open(conn, op->tag, op->list.reads, op->list.extent, &batch);
    if (status == WEFT_ERR_AGAIN)
        return post_start(conn, poster, op);
    poster->may_copy = false;
    if (status == WEFT_OK)
        copy_accesses(conn, batch);
    else
        parts_stop(conn, op, status);
    return true;
}

/* ---- Each round ---- */

static bool waits_for_a_key(const struct connection *conn)
{
    for (struct list *at = conn->queue.aside.next; at != &conn->queue.aside; at = at->next)
        if (is_put_or_get(op_at(at)))
            return neighbor_is_likely(conn);
    return false;
}

unsigned take_over_attend(struct connection *conn, bool stalled)
{
    struct poster *poster = conn->rma ? conn->rma->poster : NULL;
    uint64_t retired = poster ? poster->retired : 0;
    bool worked = false, stuck = false;
    if (poster && post_retire(conn, poster) && !conn->neighbor->absent)
        stalled = false;
    if (stalled && waits_for_a_key(conn)) {
        declare_absent(conn);
        remote_resume(conn);
        worked = true;
    }
    if (stalled && poster && poster_is_busy(conn) && !(stuck = !take_entries(conn, poster)))
        declare_absent(conn);

    if (poster) {
        worked |= poster->retired != retired || (poster->wants_copy && !poster_is_busy(conn));
        poster->may_copy = true;
        poster->wants_copy &= !worked;
    }
    if (worked)
        queue_pump(conn);
    if (poster)
        poster->may_copy = false;
    poster = conn->rma ? conn->rma->poster : NULL;
    bool waits = poster_is_busy(conn) || (poster && poster->wants_copy) || waits_for_a_key(conn);
    return (worked ? ATTENTION_WORKED : 0) | (stuck   ? ATTENTION_STUCK
                                              : waits ? ATTENTION_WAITS
                                                      : 0);
}
