/* What a peer says about its memory, in ATTACHED frames and in offers. Whatever it claims, no
 * access may leave the mapping or the claimed length. */
#include "puppet.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t types[] = {FRAME_ATTACHED, FRAME_OFFER, FRAME_ATTACH,
                                    FRAME_DETACH,   FRAME_REPLY, FRAME_FETCH};
    struct reader input = reader_of(data, size);
    enum puppet_device device = read_u8(&input) % 2 ? MAPPING_DEVICE : RDMA_DEVICE;
    puppet_play(&input, device, types, sizeof types);
    return 0;
}
