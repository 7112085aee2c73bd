/* Every frame of the core, on each kind of link. */
#include "puppet.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t types[FRAME_TYPE_COUNT - 1];
    for (size_t i = 0; i < sizeof types; i++)
        types[i] = (uint8_t)(i + 1);
    struct reader input = reader_of(data, size);
    enum puppet_device device = read_u8(&input) % (RDMA_DEVICE + 1);
    puppet_play(&input, device, types, sizeof types);
    return 0;
}
