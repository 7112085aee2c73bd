/* Sizes, counts and times: reading them as people type them, and writing them with units. */
#include "tool.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct unit {
    const char *name;
    uint64_t scale;
};

/* Larger scales come first, and the first spelling of each is the one shown. As in the library's
 * settings, KB is KiB. */
static const struct unit byte_units[] = {{"GiB", GIB}, {"GB", GIB}, {"G", GIB},   {"MiB", MIB},
                                         {"MB", MIB},  {"M", MIB},  {"KiB", KIB}, {"KB", KIB},
                                         {"K", KIB},   {"B", 1},    {"", 1},      {NULL, 0}};
static const struct unit count_units[] = {
    {"G", 1000000000}, {"M", 1000000}, {"k", 1000}, {"", 1}, {NULL, 0}};
static const struct unit time_units[] = {{"h", 3600 * SECOND}, {"min", 60 * SECOND}, {"s", SECOND},
                                         {"", SECOND},         {"ms", MILLISECOND},  {NULL, 0}};
static const struct unit no_units[] = {{"", 1}, {NULL, 0}};

static const struct {
    const struct unit *units;
    const char *expected;
} quantities[] = {
    [QUANTITY_BYTES] = {byte_units, "a size such as 4096, 64K or 64 MiB"},
    [QUANTITY_COUNT] = {count_units, "a count such as 1000 or 10k"},
    [QUANTITY_TIME] = {time_units, "a time such as 30s or 500ms"},
    [QUANTITY_NUMBER] = {no_units, "a whole number"},
};

/* Writes a value in the largest unit that divides it. */
static struct figure format_exactly(uint64_t value, const struct unit *unit)
{
    while (unit[1].name && (value ? value % unit->scale != 0 : unit->scale != 1))
        unit++;
    struct figure figure;
    snprintf(figure.text, sizeof figure.text, "%" PRIu64 "%s%s", value / unit->scale,
             *unit->name ? " " : "", unit->name);
    return figure;
}

static bool read_scaled(const char *text, const struct unit *unit, double *value)
{
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    if (!isdigit((unsigned char)text[*text == '.']))
        return false;
    char *rest;
    double number = strtod(text, &rest);
    rest += strspn(rest, blanks);
    size_t length = strcspn(rest, blanks);
    if (rest[length + strspn(rest + length, blanks)])
        return false;
    for (; unit->name; unit++) {
        if (strlen(unit->name) == length && !strncasecmp(rest, unit->name, length)) {
            *value = number * (double)unit->scale;
            return unit->scale > 1 || number >= 0x1p63 || number == (double)(uint64_t)number;
        }
    }
    return false;
}

bool parse_quantity(const char *option, const char *text, enum quantity kind, uint64_t least,
                    uint64_t most, uint64_t *value)
{
    const struct unit *units = quantities[kind].units;
    double number;
    if (!read_scaled(text, units, &number)) {
        usage_error("%s: \"%s\" is not %s", option, text, quantities[kind].expected);
        return false;
    }
    if (number < (double)least || number > (double)most) {
        usage_error("%s: \"%s\" is not between %s and %s", option, text,
                    format_exactly(least, units).text, format_exactly(most, units).text);
        return false;
    }
    *value = (uint64_t)number;
    *value += number - (double)*value >= 0.5;
    return true;
}

bool parse_timeout(const char *text, uint64_t *timeout)
{
    return parse_quantity("--timeout", text, QUANTITY_TIME, MILLISECOND, 86400 * SECOND, timeout);
}

struct figure format_bytes(uint64_t bytes)
{
    return format_exactly(bytes, byte_units);
}

/* Three significant digits, with the prefix for the power of a thousand. */
static struct figure format_rounded(double value, const char *const prefixes[4], const char *unit)
{
    unsigned power = 0;
    for (; value >= 999.5 && power < 3; power++)
        value /= 1000;
    int decimals = value < 9.995 ? 2 : value < 99.95;
    struct figure figure;
    snprintf(figure.text, sizeof figure.text, "%.*f %s%s", decimals, value, prefixes[power], unit);
    return figure;
}

struct figure format_time(double nanoseconds)
{
    return format_rounded(nanoseconds, (const char *const[]){"n", "u", "m", ""}, "s");
}

struct figure format_rate(double per_second, const char *unit)
{
    return format_rounded(per_second, (const char *const[]){"", "k", "M", "G"}, unit);
}
