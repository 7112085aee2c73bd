/* The part of the uGNI interface that the model implements. These declarations are the project's
 * own and promise no binary compatibility: on a Cray the build takes the system's header. */
#ifndef WEFT_TESTS_UGNI_GNI_PUB_H
#define WEFT_TESTS_UGNI_GNI_PUB_H

#include <stdint.h>

#pragma GCC visibility push(default)

typedef struct model_domain *gni_cdm_handle_t;
typedef struct model_nic *gni_nic_handle_t;
typedef struct model_endpoint *gni_ep_handle_t;
typedef struct model_queue *gni_cq_handle_t;
typedef uint64_t gni_cq_entry_t;
typedef uint32_t gni_cq_mode_t;

typedef enum {
    GNI_RC_SUCCESS,
    GNI_RC_NOT_DONE,
    GNI_RC_INVALID_PARAM,
    GNI_RC_ERROR_RESOURCE,
    GNI_RC_TIMEOUT,
    GNI_RC_PERMISSION_ERROR,
    GNI_RC_DESCRIPTOR_ERROR,
    GNI_RC_ALIGNMENT_ERROR,
    GNI_RC_INVALID_STATE,
    GNI_RC_NO_MATCH,
    GNI_RC_SIZE_ERROR,
    GNI_RC_TRANSACTION_ERROR,
    GNI_RC_ILLEGAL_OP,
    GNI_RC_ERROR_NOMEM,
} gni_return_t;

extern const char *gni_err_str[];

/* ---- Devices and domains ---- */

typedef enum { GNI_DEVICE_GEMINI, GNI_DEVICE_ARIES } gni_nic_device_t;

enum {
    GNI_CDM_MODE_FORK_NOCOPY = 0x1,
    GNI_CDM_MODE_FORK_FULLCOPY = 0x2,
    GNI_CDM_MODE_FORK_PARTCOPY = 0x4,
    GNI_CDM_MODE_ERR_NO_KILL = 0x8,
    GNI_CDM_MODE_FAST_DATAGRAM_POLL = 0x20,
    GNI_CDM_MODE_DUAL_EVENTS = 0x1000,
    GNI_CDM_MODE_FMA_SHARED = 0x20000,
    GNI_CDM_MODE_CACHED_AMO_ENABLED = 0x40000,
};

enum { GNI_FIND_ALLOC_PTAG = 255 };

gni_return_t GNI_GetNumLocalDevices(int *count);
gni_return_t GNI_GetLocalDeviceIds(int room, int *ids);
gni_return_t GNI_GetDeviceType(gni_nic_device_t *type);
gni_return_t GNI_CdmGetNicAddress(uint32_t device, uint32_t *address, uint32_t *cpu);
gni_return_t GNI_GetPtag(uint32_t device, uint32_t cookie, uint8_t *ptag);
gni_return_t GNI_CdmCreate(uint32_t instance, uint8_t ptag, uint32_t cookie, uint32_t modes,
                           gni_cdm_handle_t *domain);
gni_return_t GNI_CdmAttach(gni_cdm_handle_t domain, uint32_t device, uint32_t *address,
                           gni_nic_handle_t *nic);
gni_return_t GNI_CdmDestroy(gni_cdm_handle_t domain);

/* ---- Completion queues ---- */

enum { GNI_CQ_NOBLOCK, GNI_CQ_BLOCKING };
enum { GNI_CQ_EVENT_TYPE_POST, GNI_CQ_EVENT_TYPE_SMSG };

gni_return_t GNI_CqCreate(gni_nic_handle_t nic, uint32_t entries, uint32_t delay_count,
                          gni_cq_mode_t mode, void (*handler)(gni_cq_entry_t *, void *),
                          void *context, gni_cq_handle_t *queue);
gni_return_t GNI_CqDestroy(gni_cq_handle_t queue);
gni_return_t GNI_CqGetEvent(gni_cq_handle_t queue, gni_cq_entry_t *event);
gni_return_t GNI_CqWaitEvent(gni_cq_handle_t queue, uint64_t timeout, gni_cq_entry_t *event);
gni_return_t GNI_CqErrorStr(gni_cq_entry_t event, void *buffer, uint32_t size);
gni_return_t GNI_CqErrorRecoverable(gni_cq_entry_t event, uint32_t *recoverable);

uint64_t GNI_CQ_GET_TYPE(gni_cq_entry_t event);
uint64_t GNI_CQ_GET_MSG_ID(gni_cq_entry_t event);
uint64_t GNI_CQ_GET_INST_ID(gni_cq_entry_t event);
uint64_t GNI_CQ_GET_REM_INST_ID(gni_cq_entry_t event);
uint64_t GNI_CQ_GET_STATUS(gni_cq_entry_t event);
uint64_t GNI_CQ_OVERRUN(gni_cq_entry_t event);
#define GNI_CQ_STATUS_OK(event) (GNI_CQ_GET_STATUS(event) == 0)

/* ---- Memory ---- */

typedef struct {
    uint64_t qword1, qword2;
} gni_mem_handle_t;

enum {
    GNI_MEM_READWRITE = 0,
    GNI_MEM_READ_ONLY = 0x1,
    GNI_MEM_STRICT_PI_ORDERING = 0x20,
    GNI_MEM_PI_FLUSH = 0x40,
    GNI_MEM_RELAXED_PI_ORDERING = 0x100,
};

gni_return_t GNI_MemRegister(gni_nic_handle_t nic, uint64_t address, uint64_t length,
                             gni_cq_handle_t queue, uint32_t flags, uint32_t index,
                             gni_mem_handle_t *handle);
gni_return_t GNI_MemDeregister(gni_nic_handle_t nic, gni_mem_handle_t *handle);

/* ---- Endpoints ---- */

gni_return_t GNI_EpCreate(gni_nic_handle_t nic, gni_cq_handle_t queue, gni_ep_handle_t *endpoint);
gni_return_t GNI_EpBind(gni_ep_handle_t endpoint, uint32_t address, uint32_t instance);
gni_return_t GNI_EpSetEventData(gni_ep_handle_t endpoint, uint32_t local, uint32_t remote);
gni_return_t GNI_EpUnbind(gni_ep_handle_t endpoint);
gni_return_t GNI_EpDestroy(gni_ep_handle_t endpoint);

/* ---- Short messages ---- */

typedef enum {
    GNI_SMSG_TYPE_INVALID,
    GNI_SMSG_TYPE_MBOX,
    GNI_SMSG_TYPE_MBOX_AUTO_RETRANSMIT,
} gni_smsg_type_t;

enum { GNI_SMSG_MAX_SIZE = 65535, GNI_SMSG_ANY_TAG = 0xff };

typedef struct {
    gni_smsg_type_t msg_type;
    void *msg_buffer;
    uint32_t buff_size;
    gni_mem_handle_t mem_hndl;
    uint32_t mbox_offset;
    uint16_t mbox_maxcredit;
    uint32_t msg_maxsize;
} gni_smsg_attr_t;

gni_return_t GNI_SmsgBufferSizeNeeded(gni_smsg_attr_t *attributes, unsigned int *size);
gni_return_t GNI_SmsgInit(gni_ep_handle_t endpoint, gni_smsg_attr_t *local,
                          gni_smsg_attr_t *remote);
gni_return_t GNI_SmsgSetMaxRetrans(gni_nic_handle_t nic, uint16_t limit);
gni_return_t GNI_SmsgSendWTag(gni_ep_handle_t endpoint, void *header, uint32_t header_length,
                              void *data, uint32_t data_length, uint32_t id, uint8_t tag);
gni_return_t GNI_SmsgGetNextWTag(gni_ep_handle_t endpoint, void **message, uint8_t *tag);
gni_return_t GNI_SmsgRelease(gni_ep_handle_t endpoint);

/* ---- Datagrams ---- */

typedef enum {
    GNI_POST_PENDING,
    GNI_POST_COMPLETED,
    GNI_POST_ERROR,
    GNI_POST_TIMEOUT,
    GNI_POST_TERMINATED,
    GNI_POST_REMOTE_DATA,
} gni_post_state_t;

enum { GNI_DATAGRAM_MAXSIZE = 128 };

gni_return_t GNI_EpPostDataWId(gni_ep_handle_t endpoint, void *sent, uint16_t length,
                               void *received, uint16_t room, uint64_t id);
gni_return_t GNI_PostDataProbeById(gni_nic_handle_t nic, uint64_t *id);
gni_return_t GNI_PostdataProbeWaitById(gni_nic_handle_t nic, uint32_t timeout, uint64_t *id);
gni_return_t GNI_EpPostDataTestById(gni_ep_handle_t endpoint, uint64_t id, gni_post_state_t *state,
                                    uint32_t *address, uint32_t *instance);
gni_return_t GNI_EpPostDataWaitById(gni_ep_handle_t endpoint, uint64_t id, uint32_t timeout,
                                    gni_post_state_t *state, uint32_t *address, uint32_t *instance);
gni_return_t GNI_EpPostDataCancelById(gni_ep_handle_t endpoint, uint64_t id);

/* ---- FMA, BTE and atomics ---- */

typedef enum {
    GNI_POST_RDMA_PUT = 1,
    GNI_POST_RDMA_GET,
    GNI_POST_FMA_PUT,
    GNI_POST_FMA_PUT_W_SYNCFLAG,
    GNI_POST_FMA_GET,
    GNI_POST_AMO,
    GNI_POST_CQWRITE,
} gni_post_type_t;

typedef enum {
    GNI_FMA_ATOMIC_FADD = 0x008,
    GNI_FMA_ATOMIC_FAND = 0x009,
    GNI_FMA_ATOMIC_FOR = 0x00a,
    GNI_FMA_ATOMIC_FXOR = 0x00b,
    GNI_FMA_ATOMIC_CSWAP = 0x00d,
    GNI_FMA_ATOMIC_ADD = 0x108,
    GNI_FMA_ATOMIC_AND = 0x109,
    GNI_FMA_ATOMIC_OR = 0x10a,
    GNI_FMA_ATOMIC_XOR = 0x10b,
    GNI_FMA_ATOMIC2_FSWAP = 0x047,
    GNI_FMA_ATOMIC2_FAND_S = 0x240,
    GNI_FMA_ATOMIC2_FOR_S = 0x242,
    GNI_FMA_ATOMIC2_FXOR_S = 0x244,
    GNI_FMA_ATOMIC2_FSWAP_S = 0x246,
    GNI_FMA_ATOMIC2_FCSWAP_S = 0x24a,
    GNI_FMA_ATOMIC2_FIADD_S = 0x254,
    GNI_FMA_ATOMIC2_AND_S = 0x340,
    GNI_FMA_ATOMIC2_OR_S = 0x342,
    GNI_FMA_ATOMIC2_XOR_S = 0x344,
    GNI_FMA_ATOMIC2_IADD_S = 0x354,
} gni_fma_cmd_type_t;

enum {
    GNI_CQMODE_SILENT = 0,
    GNI_CQMODE_LOCAL_EVENT = 1,
    GNI_CQMODE_GLOBAL_EVENT = 2,
    GNI_CQMODE_REMOTE_EVENT = 4,
};
enum { GNI_DLVMODE_PERFORMANCE, GNI_DLVMODE_NO_ADAPT, GNI_DLVMODE_NO_HASH, GNI_DLVMODE_IN_ORDER };
enum { GNI_RDMAMODE_FENCE = 2 };

/* Without the fields of collectives, sync flags and queue writes, which the model lacks. */
typedef struct {
    void *next_descr, *prev_descr;
    uint64_t post_id, status;
    uint16_t cq_mode_complete;
    gni_post_type_t type;
    uint16_t cq_mode, dlvr_mode;
    uint64_t local_addr;
    gni_mem_handle_t local_mem_hndl;
    uint64_t remote_addr;
    gni_mem_handle_t remote_mem_hndl;
    uint64_t length;
    uint16_t rdma_mode;
    gni_cq_handle_t src_cq_hndl;
    gni_fma_cmd_type_t amo_cmd;
    uint64_t first_operand, second_operand;
} gni_post_descriptor_t;

gni_return_t GNI_PostFma(gni_ep_handle_t endpoint, gni_post_descriptor_t *descriptor);
gni_return_t GNI_PostRdma(gni_ep_handle_t endpoint, gni_post_descriptor_t *descriptor);
gni_return_t GNI_GetCompleted(gni_cq_handle_t queue, gni_cq_entry_t event,
                              gni_post_descriptor_t **descriptor);

#pragma GCC visibility pop

#endif
