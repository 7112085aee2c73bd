/* A real worker with one peer, whose link is played by the input.
 *
 * The input is a list of steps: a frame from the peer, a call of the program's, or an event of the
 * link. So frames meet open operations, in every state. At the end the worker closes, and each
 * operation must have ended exactly once. */
#ifndef WEFT_TESTS_PUPPET_H
#define WEFT_TESTS_PUPPET_H

#include "connection/connection.h"
#include "fuzz.h"

enum { PUPPET_KEY = 7, PUPPET_REGION = 3000, PUPPET_EAGER = 2048 };
enum puppet_device { NO_DEVICE, MAPPING_DEVICE, RDMA_DEVICE };

/* puppet.c: runs the input, with frames of the given types. */
void puppet_play(struct reader *input, enum puppet_device device, const uint8_t *types,
                 size_t type_count);

/* program.c: the worker's owner. */
void program_start(weft_worker *worker, weft_endpoint *endpoint);
void program_step(struct reader *input);
void program_finish(void);

/* A number that is likely to matter as a length or an offset. */
uint64_t read_amount(struct reader *input);

#endif
