/* Where the blocks of a list lie in each side's pool. Both sides work that out alike. */
#include "perf.h"

#include <inttypes.h>
#include <stdlib.h>

/* POSIX fixes the numbers that nrand48() gives, so all hosts agree. */
static uint32_t *shuffled_places(uint64_t count, enum side side)
{
    unsigned short state[3] = {1, 2, (unsigned short)side};
    uint32_t *places = calloc(count, sizeof *places);
    for (uint32_t i = 0; places && i < count; i++) {
        uint32_t other = (uint32_t)nrand48(state) % (i + 1);
        places[i] = places[other];
        places[other] = i;
    }
    return places;
}

static weft_block *make_lists(const struct session *session, uint64_t operations)
{
    const struct round *round = &session->round;
    uint8_t *pool = session->source.bytes ? session->source.bytes : session->sink.bytes;
    weft_block *lists = calloc(operations * round->blocks, sizeof *lists), *next = lists;
    for (uint64_t index = 0; lists && index < operations; index++)
        for (uint64_t block = 0; block < round->blocks; block++)
            *next++ = (weft_block){.offset = block_offset(session, SERVER, index, block),
                                   .buffer = pool + block_offset(session, CLIENT, index, block),
                                   .length = round->size};
    return lists;
}

bool places_choose(struct session *session, uint64_t operations)
{
    uint64_t blocks = session->round.blocks;
    session->places[CLIENT] = shuffled_places(blocks, CLIENT);
    session->places[SERVER] = shuffled_places(blocks, SERVER);
    if (session->places[CLIENT] && session->places[SERVER] &&
        (session->side == SERVER || (session->lists = make_lists(session, operations))))
        return true;
    return session_fail(session, "cannot allocate a list of %" PRIu64 " blocks", blocks);
}

uint64_t block_offset(const struct session *session, enum side side, uint64_t index, uint64_t block)
{
    const uint32_t *places = session->places[side];
    return index * session->stride + (places ? places[block] * session->pitch : 0);
}

void places_free(struct session *session)
{
    free(session->places[CLIENT]);
    free(session->places[SERVER]);
    free(session->lists);
    session->places[CLIENT] = session->places[SERVER] = NULL;
    session->lists = NULL;
}
