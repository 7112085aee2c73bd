/* The two functions of libucs that UCXX calls without linking it, since UCX's libucp brings it in.
 *
 * A preloaded library comes first for every caller, so each call is passed on to the libucs that
 * the process has. To link one would put the system's in place of the program's own. */
#include "objects.h"

#include <dlfcn.h>
#include <stdarg.h>

#pragma GCC visibility push(default)
const char *ucs_status_string(ucs_status_t status);
__attribute__((format(printf, 6, 7))) void ucs_log_dispatch(const char *file, unsigned line,
                                                            const char *function, int level,
                                                            void *component, const char *format,
                                                            ...);
#pragma GCC visibility pop

static void *find_in(const char *library, const char *name, const void *ours)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle)
        return NULL;
    void *found = dlsym(handle, name);
    dlclose(handle);
    return found == ours ? NULL : found;
}

/* The caller may have a libucs under another name, as NIXL has. Returns NULL if there is none. */
static void *find_real(const void *caller, const char *name, const void *ours)
{
    Dl_info info;
    void *found = dladdr(caller, &info) ? find_in(info.dli_fname, name, ours) : NULL;
    return found ? found : find_in("libucs.so.0", name, ours);
}

const char *ucs_status_string(ucs_status_t status)
{
    __typeof__(ucs_status_string) *real =
        find_real(__builtin_return_address(0), __func__, ucs_status_string);
    return real ? real(status) : status < 0 ? "Error" : "No error";
}

void ucs_log_dispatch(const char *file, unsigned line, const char *function, int level,
                      void *component, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    __typeof__(ucs_log_dispatch) *real =
        find_real(__builtin_return_address(0), __func__, ucs_log_dispatch);
    if (real)
        real(file, line, function, level, component, "%s", text);
    else
        fprintf(stderr, "%s:%u: %s\n", file, line, text);
}
