/* Writes a real UCX's "address", "key" or "allocated-key" to standard output. */
#include <string.h>
#include <ucp/api/ucp.h>

static int write_address(ucp_context_h context)
{
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t length;
    if (ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) ||
        ucp_worker_get_address(worker, &address, &length))
        return 1;
    fwrite(address, 1, length, stdout);
    ucp_worker_release_address(worker, address);
    ucp_worker_destroy(worker);
    return 0;
}

static int write_key(ucp_context_h context, int allocated)
{
    static char own[4096];
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = allocated ? NULL : own,
                                   .length = sizeof own,
                                   .flags = allocated ? UCP_MEM_MAP_ALLOCATE : 0};
    ucp_mem_h memory;
    void *key;
    size_t length;
    if (ucp_mem_map(context, &params, &memory) || ucp_rkey_pack(context, memory, &key, &length))
        return 1;
    fwrite(key, 1, length, stdout);
    ucp_rkey_buffer_release(key);
    return ucp_mem_unmap(context, memory) != UCS_OK;
}

int main(int argc, char **argv)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    ucp_context_h context;
    if (argc != 2 || ucp_init(&params, NULL, &context))
        return 1;
    int status = strcmp(argv[1], "address") == 0
                     ? write_address(context)
                     : write_key(context, strcmp(argv[1], "allocated-key") == 0);
    ucp_cleanup(context);
    return status;
}
