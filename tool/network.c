/* Opening a worker and reaching a peer, from what the command line says. */
#include "tool.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

int open_worker(const char *transport, weft_worker **worker)
{
    static const char setting[] = "WEFT_TRANSPORTS";
    if (transport && !transport[strspn(transport, ", \t\r\n")])
        return usage_error("--transport needs a name");
    weft_status status = weft_worker_open(&(weft_worker_options){.transports = transport}, worker);
    if (status == WEFT_OK)
        return EXIT_SUCCESS;

    /* The library names its setting, but what the user typed was our option. */
    const char *error = weft_last_error();
    if (transport && status == WEFT_ERR_INVALID && !strncmp(error, setting, strlen(setting)))
        return usage_error("--transport%s", error + strlen(setting));
    return complain("%s", error);
}

bool is_worker_address(const char *address)
{
    static const char prefix[] = "weft:";
    address += strspn(address, " \t\r\n");
    /* What is short enough to be a port follows a host named weft. */
    return !strncasecmp(address, prefix, strlen(prefix)) &&
           strcspn(address, " \t\r\n") > strlen("weft:65535");
}

weft_status reach(weft_worker *worker, const char *address, const weft_dial_options *options,
                  weft_endpoint **endpoint)
{
    if (!is_worker_address(address))
        return weft_dial(worker, address, options, endpoint);
    weft_address parsed;
    weft_status status = weft_address_parse(address, &parsed);
    return status == WEFT_OK ? weft_connect(worker, &parsed, endpoint) : status;
}
