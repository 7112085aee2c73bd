/* weft info: each transport and device, usable or why not, and the settings in force. */
#include "tool.h"

#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: weft info [--json]\n"
    "\n"
    "Lists each transport and device, best first: whether it is usable or why not, its limits,\n"
    "and how it has been tested. Then it lists the settings in force.\n"
    "\n"
    "  FRAME    bytes in one frame; longer messages take several\n"
    "  EAGER    longer tagged messages wait at the sender for their receive\n"
    "  NATIVE   operations that need no help from the target's CPU\n"
    "\n"
    "The detail of shm says whether the single copy is available: reading and writing a local\n"
    "peer's own memory, with no call of that peer's. WEFT_SINGLE_COPY=off forbids it.\n"
    "\n"
    "  --json   print one JSON object\n";

static const struct {
    uint32_t flag;
    const char *name;
} natives[] = {{WEFT_NATIVE_PUT, "put"}, {WEFT_NATIVE_GET, "get"}, {WEFT_NATIVE_ATOMIC, "atomic"}};

enum { NATIVE_COUNT = sizeof natives / sizeof *natives };

static void add_device(void *devices, const weft_device_info *device)
{
    json_t *native = json_array();
    for (unsigned i = 0; i < NATIVE_COUNT; i++)
        if (device->native & natives[i].flag)
            json_array_append_new(native, json_string(natives[i].name));
    json_array_append_new(devices,
                          json_pack("{ss so sb so sI sI so ss?}", "transport", device->transport,
                                    "device", json_text(device->device), "usable", device->usable,
                                    "detail", json_text(device->detail), "frame_limit",
                                    (json_int_t)device->frame_limit, "eager_limit",
                                    (json_int_t)device->eager_limit, "native", native, "tested",
                                    device->tested));
}

static void add_setting(void *settings, const char *name, const char *value)
{
    json_object_set_new(settings, name, json_text(value));
}

static void print_as_json(weft_worker *worker)
{
    json_t *devices = json_array(), *settings = json_object();
    weft_worker_devices(worker, add_device, devices);
    weft_worker_settings(worker, add_setting, settings);
    print_json(json_pack("{ss so so}", "version", weft_version(), "transports", devices, "settings",
                         settings));
}

#define DEVICE_ROW "%-9s  %-*s  %-6s  %9s  %9s  %-14s  %s"

static void widen_device_column(void *context, const weft_device_info *device)
{
    int *width = context, length = (int)strlen(device->device);
    if (length > *width)
        *width = length;
}

static void print_device(void *width, const weft_device_info *device)
{
    char native[32] = "";
    int used = 0;
    for (unsigned i = 0; i < NATIVE_COUNT; i++)
        if (device->native & natives[i].flag)
            used += sprintf(native + used, "%s%s", used ? "," : "", natives[i].name);
    print_line(DEVICE_ROW, device->transport, *(int *)width, *device->device ? device->device : "-",
               device->usable ? "yes" : "no",
               device->frame_limit ? format_bytes(device->frame_limit).text : "-",
               device->eager_limit ? format_bytes(device->eager_limit).text : "-",
               used ? native : "-", device->detail);
}

static void print_tested(void *context, const weft_device_info *device)
{
    struct figure *previous = context;
    if (device->tested && strcmp(previous->text, device->transport) != 0)
        print_line("%-9s  tested %s", device->transport, device->tested);
    snprintf(previous->text, sizeof previous->text, "%s", device->transport);
}

static void print_setting(void *context, const char *name, const char *value)
{
    (void)context;
    print_line("%-20s  %s", name, *value ? value : "(not set)");
}

static void print_as_tables(weft_worker *worker)
{
    int width = (int)strlen("DEVICE");
    weft_worker_devices(worker, widen_device_column, &width);

    printf("Weft %s\n\n", weft_version());
    print_line(DEVICE_ROW, "TRANSPORT", width, "DEVICE", "USABLE", "FRAME", "EAGER", "NATIVE",
               "DETAIL");
    weft_worker_devices(worker, print_device, &width);
    puts("\nTRANSPORT  STATUS");
    weft_worker_devices(worker, print_tested, &(struct figure){""});
    putchar('\n');
    print_setting(NULL, "SETTING", "VALUE");
    weft_worker_settings(worker, print_setting, NULL);
}

static int run_info(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'}, {"help", no_argument, NULL, 'h'}, {0}};
    bool json = false;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (option != 'j')
            return option_error(option, argv);
        json = true;
    }
    if (optind < argc)
        return usage_error("unexpected argument \"%s\"", argv[optind]);

    weft_worker *worker;
    int status = open_worker(NULL, &worker);
    if (status != EXIT_SUCCESS)
        return status;
    if (json)
        print_as_json(worker);
    else
        print_as_tables(worker);
    weft_worker_close(worker);
    return EXIT_SUCCESS;
}

const struct command info_command = {"info", "list the transports, devices and settings", run_info};
