/* The numbers of UCX's ABI that libucp uses. tests/ucp checks them against UCX's headers. */
#ifndef WEFT_UCP_ABI_CONSTANTS_H
#define WEFT_UCP_ABI_CONSTANTS_H

/* One byte wide. A pointer that is NULL or one of the last hundred addresses stands for one. */
typedef enum __attribute__((packed)) {
    UCS_OK = 0,
    UCS_INPROGRESS = 1,
    UCS_ERR_NO_MESSAGE = -1,
    UCS_ERR_NO_RESOURCE = -2,
    UCS_ERR_IO_ERROR = -3,
    UCS_ERR_NO_MEMORY = -4,
    UCS_ERR_INVALID_PARAM = -5,
    UCS_ERR_UNREACHABLE = -6,
    UCS_ERR_INVALID_ADDR = -7,
    UCS_ERR_MESSAGE_TRUNCATED = -9,
    UCS_ERR_NO_ELEM = -12,
    UCS_ERR_BUSY = -15,
    UCS_ERR_CANCELED = -16,
    UCS_ERR_TIMED_OUT = -20,
    UCS_ERR_EXCEEDS_LIMIT = -21,
    UCS_ERR_UNSUPPORTED = -22,
    UCS_ERR_REJECTED = -23,
    UCS_ERR_NOT_CONNECTED = -24,
    UCS_ERR_CONNECTION_RESET = -25,
    UCS_ERR_ENDPOINT_TIMEOUT = -80,
    UCS_ERR_LAST = -100,
} ucs_status_t;

typedef enum {
    UCS_THREAD_MODE_SINGLE,
    UCS_THREAD_MODE_SERIALIZED,
    UCS_THREAD_MODE_MULTI,
} ucs_thread_mode_t;

/* The number for "unknown" changes between versions; it is never that of a device below. */
typedef enum {
    UCS_MEMORY_TYPE_HOST,
    UCS_MEMORY_TYPE_CUDA,
    UCS_MEMORY_TYPE_CUDA_MANAGED,
    UCS_MEMORY_TYPE_ROCM,
    UCS_MEMORY_TYPE_ROCM_MANAGED,
} ucs_memory_type_t;

typedef enum {
    UCS_CONFIG_PRINT_CONFIG = 1 << 0,
    UCS_CONFIG_PRINT_HEADER = 1 << 1
} ucs_config_print_flags_t;

/* ---- Contexts and workers ---- */

/* ucp_params_t */
enum {
    UCP_PARAM_FIELD_FEATURES = 1 << 0,
    UCP_PARAM_FIELD_REQUEST_SIZE = 1 << 1,
    UCP_PARAM_FIELD_REQUEST_INIT = 1 << 2,
    UCP_PARAM_FIELD_REQUEST_CLEANUP = 1 << 3,
    UCP_PARAM_FIELD_TAG_SENDER_MASK = 1 << 4,
    UCP_PARAM_FIELD_MT_WORKERS_SHARED = 1 << 5,
    UCP_PARAM_FIELD_NAME = 1 << 8,
};

/* Its `features` */
enum {
    UCP_FEATURE_TAG = 1 << 0,
    UCP_FEATURE_RMA = 1 << 1,
    UCP_FEATURE_AMO32 = 1 << 2,
    UCP_FEATURE_AMO64 = 1 << 3,
    UCP_FEATURE_WAKEUP = 1 << 4,
    UCP_FEATURE_STREAM = 1 << 5,
    UCP_FEATURE_AM = 1 << 6,
};

/* ucp_lib_attr_t */
enum {
    UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = 1 << 0,
};

/* ucp_context_attr_t */
enum {
    UCP_ATTR_FIELD_REQUEST_SIZE = 1 << 0,
    UCP_ATTR_FIELD_THREAD_MODE = 1 << 1,
    UCP_ATTR_FIELD_MEMORY_TYPES = 1 << 2,
    UCP_ATTR_FIELD_NAME = 1 << 3,
    UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = 1 << 4,
};

/* ucp_worker_params_t */
enum {
    UCP_WORKER_PARAM_FIELD_THREAD_MODE = 1 << 0,
    UCP_WORKER_PARAM_FIELD_EVENTS = 1 << 2,
    UCP_WORKER_PARAM_FIELD_USER_DATA = 1 << 3,
    UCP_WORKER_PARAM_FIELD_EVENT_FD = 1 << 4,
    UCP_WORKER_PARAM_FIELD_NAME = 1 << 6,
    UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = 1 << 7,
    UCP_WORKER_PARAM_FIELD_CLIENT_ID = 1 << 8,
};

/* Its `events` */
enum {
    UCP_WAKEUP_EDGE = 1 << 16,
};

/* ucp_worker_attr_t */
enum {
    UCP_WORKER_ATTR_FIELD_THREAD_MODE = 1 << 0,
    UCP_WORKER_ATTR_FIELD_ADDRESS = 1 << 1,
    UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER = 1 << 3,
    UCP_WORKER_ATTR_FIELD_NAME = 1 << 4,
    UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = 1 << 5,
};

/* ucp_worker_address_attr_t */
enum {
    UCP_WORKER_ADDRESS_ATTR_FIELD_UID = 1 << 0,
};

/* ---- Endpoints and listeners ---- */

typedef enum {
    UCP_ERR_HANDLING_MODE_NONE,
    UCP_ERR_HANDLING_MODE_PEER,
} ucp_err_handling_mode_t;

/* ucp_ep_params_t */
enum {
    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = 1 << 0,
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = 1 << 1,
    UCP_EP_PARAM_FIELD_ERR_HANDLER = 1 << 2,
    UCP_EP_PARAM_FIELD_USER_DATA = 1 << 3,
    UCP_EP_PARAM_FIELD_SOCK_ADDR = 1 << 4,
    UCP_EP_PARAM_FIELD_FLAGS = 1 << 5,
    UCP_EP_PARAM_FIELD_CONN_REQUEST = 1 << 6,
    UCP_EP_PARAM_FIELD_NAME = 1 << 7,
};

/* Its `flags` */
enum {
    UCP_EP_PARAMS_FLAGS_CLIENT_SERVER = 1 << 0,
    UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID = 1 << 2,
};

/* ucp_ep_attr_t */
enum {
    UCP_EP_ATTR_FIELD_NAME = 1 << 0,
    UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR = 1 << 1,
    UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR = 1 << 2,
    UCP_EP_ATTR_FIELD_TRANSPORTS = 1 << 3,
    UCP_EP_ATTR_FIELD_USER_DATA = 1 << 4,
};

enum {
    UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE = 1 << 0,
    UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME = 1 << 0
};

enum { UCP_EP_CLOSE_FLAG_FORCE = 1 << 0 };
enum { UCP_EP_CLOSE_MODE_FORCE, UCP_EP_CLOSE_MODE_FLUSH };

/* ucp_listener_params_t */
enum {
    UCP_LISTENER_PARAM_FIELD_SOCK_ADDR = 1 << 0,
    UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER = 1 << 1,
    UCP_LISTENER_PARAM_FIELD_CONN_HANDLER = 1 << 2,
};

/* ucp_listener_attr_t */
enum {
    UCP_LISTENER_ATTR_FIELD_SOCKADDR = 1 << 0,
};

/* ucp_conn_request_attr_t */
enum {
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR = 1 << 0,
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID = 1 << 1,
};

/* ---- Operations ---- */

/* ucp_request_param_t */
enum {
    UCP_OP_ATTR_FIELD_REQUEST = 1 << 0,
    UCP_OP_ATTR_FIELD_CALLBACK = 1 << 1,
    UCP_OP_ATTR_FIELD_USER_DATA = 1 << 2,
    UCP_OP_ATTR_FIELD_DATATYPE = 1 << 3,
    UCP_OP_ATTR_FIELD_FLAGS = 1 << 4,
    UCP_OP_ATTR_FIELD_REPLY_BUFFER = 1 << 5,
    UCP_OP_ATTR_FIELD_MEMORY_TYPE = 1 << 6,
    UCP_OP_ATTR_FIELD_RECV_INFO = 1 << 7,
    UCP_OP_ATTR_FLAG_NO_IMM_CMPL = 1 << 16,
    UCP_OP_ATTR_FLAG_FAST_CMPL = 1 << 17,
    UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = 1 << 18,
};

/* ucp_request_attr_t */
enum {
    UCP_REQUEST_ATTR_FIELD_INFO_STRING = 1 << 0,
    UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = 1 << 1,
    UCP_REQUEST_ATTR_FIELD_STATUS = 1 << 2,
    UCP_REQUEST_ATTR_FIELD_MEM_TYPE = 1 << 3,
};

/* A datatype has its class in the low bits, and above them an element's size or a pointer. */
enum {
    UCP_DATATYPE_CONTIG = 0,
    UCP_DATATYPE_IOV = 2,
    UCP_DATATYPE_GENERIC = 7,
    UCP_DATATYPE_SHIFT = 3,
    UCP_DATATYPE_CLASS_MASK = 7,
};

/* ucp_datatype_attr_t */
enum {
    UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = 1 << 0,
    UCP_DATATYPE_ATTR_FIELD_BUFFER = 1 << 1,
    UCP_DATATYPE_ATTR_FIELD_COUNT = 1 << 2,
};

enum { UCP_STREAM_RECV_FLAG_WAITALL = 1 << 0 };

/* ---- Active messages ---- */

/* ucp_am_handler_param_t */
enum {
    UCP_AM_HANDLER_PARAM_FIELD_ID = 1 << 0,
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS = 1 << 1,
    UCP_AM_HANDLER_PARAM_FIELD_CB = 1 << 2,
    UCP_AM_HANDLER_PARAM_FIELD_ARG = 1 << 3,
};

/* Its `flags` */
enum {
    UCP_AM_FLAG_WHOLE_MSG = 1 << 0,
    UCP_AM_FLAG_PERSISTENT_DATA = 1 << 1,
};

/* The flags of a send */
enum {
    UCP_AM_SEND_FLAG_REPLY = 1 << 0,
    UCP_AM_SEND_FLAG_EAGER = 1 << 1,
    UCP_AM_SEND_FLAG_RNDV = 1 << 2,
};

/* ucp_am_recv_param_t */
enum {
    UCP_AM_RECV_ATTR_FIELD_REPLY_EP = 1 << 0,
    UCP_AM_RECV_ATTR_FLAG_DATA = 1 << 16,
    UCP_AM_RECV_ATTR_FLAG_RNDV = 1 << 17,
};

/* The flags of a ucp_am_callback_t */
enum {
    UCP_CB_PARAM_FLAG_DATA = 1 << 0,
};

/* ---- Memory ---- */

/* ucp_mem_map_params_t */
enum {
    UCP_MEM_MAP_PARAM_FIELD_ADDRESS = 1 << 0,
    UCP_MEM_MAP_PARAM_FIELD_LENGTH = 1 << 1,
    UCP_MEM_MAP_PARAM_FIELD_FLAGS = 1 << 2,
    UCP_MEM_MAP_PARAM_FIELD_PROT = 1 << 3,
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE = 1 << 4,
    UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER = 1 << 5,
};

/* Its `flags` */
enum {
    UCP_MEM_MAP_ALLOCATE = 1 << 1,
    UCP_MEM_MAP_FIXED = 1 << 2,
};

/* Its `prot` */
enum {
    UCP_MEM_MAP_PROT_LOCAL_READ = 1 << 0,
    UCP_MEM_MAP_PROT_LOCAL_WRITE = 1 << 1,
    UCP_MEM_MAP_PROT_REMOTE_READ = 1 << 8,
    UCP_MEM_MAP_PROT_REMOTE_WRITE = 1 << 9,
};

/* ucp_mem_attr_t */
enum {
    UCP_MEM_ATTR_FIELD_ADDRESS = 1 << 0,
    UCP_MEM_ATTR_FIELD_LENGTH = 1 << 1,
    UCP_MEM_ATTR_FIELD_MEM_TYPE = 1 << 2,
};

enum { UCP_MEMH_PACK_PARAM_FIELD_FLAGS = 1 << 0, UCP_MEMH_PACK_FLAG_EXPORT = 1 << 0 };

typedef enum {
    UCP_ATOMIC_OP_ADD,
    UCP_ATOMIC_OP_SWAP,
    UCP_ATOMIC_OP_CSWAP,
    UCP_ATOMIC_OP_AND,
    UCP_ATOMIC_OP_OR,
    UCP_ATOMIC_OP_XOR,
    UCP_ATOMIC_OP_LAST,
} ucp_atomic_op_t;

typedef enum {
    UCP_ATOMIC_POST_OP_ADD,
    UCP_ATOMIC_POST_OP_AND,
    UCP_ATOMIC_POST_OP_OR,
    UCP_ATOMIC_POST_OP_XOR,
    UCP_ATOMIC_POST_OP_LAST,
} ucp_atomic_post_op_t;

typedef enum {
    UCP_ATOMIC_FETCH_OP_FADD,
    UCP_ATOMIC_FETCH_OP_SWAP,
    UCP_ATOMIC_FETCH_OP_CSWAP,
    UCP_ATOMIC_FETCH_OP_FAND,
    UCP_ATOMIC_FETCH_OP_FOR,
    UCP_ATOMIC_FETCH_OP_FXOR,
    UCP_ATOMIC_FETCH_OP_LAST,
} ucp_atomic_fetch_op_t;

#endif
