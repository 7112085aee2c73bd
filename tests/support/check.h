/* Checks for the sides of a test. One that fails prints its place and ends the process. */
#ifndef WEFT_TESTS_CHECK_H
#define WEFT_TESTS_CHECK_H

#include <weft.h>

/* Each check first records its place, so a side that hangs inside one is found too. */
#define HERE check_place(__FILE__, __LINE__)
#define CHECK(condition) (HERE, (condition) ? (void)0 : check_failed("not true: %s", #condition))
#define CHECK_EQUAL(actual, expected) (HERE, check_equal(#actual, (actual), (expected)))
#define CHECK_AT_MOST(actual, most) (HERE, check_at_most(#actual, (double)(actual), (double)(most)))
#define CHECK_STATUS(actual, expected) (HERE, check_status(#actual, (actual), (expected)))
#define CHECK_OK(actual) CHECK_STATUS(actual, WEFT_OK)
#define CHECK_STARTED(actual) (HERE, check_started(#actual, (actual)))
#define CHECK_CONTAINS(text, part) (HERE, check_contains(#text, (text), (part)))

/* Says what the side is doing, for the report of a failure or a hang. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

__attribute__((format(printf, 1, 2))) _Noreturn void check_failed(const char *format, ...);
void check_place(const char *file, int line);
void check_equal(const char *what, uint64_t actual, uint64_t expected);
void check_at_most(const char *what, double actual, double most);
void check_status(const char *what, weft_status actual, weft_status expected);
void check_started(const char *what, weft_status actual); /* WEFT_OK or WEFT_PENDING */
void check_contains(const char *what, const char *text, const char *part);

#endif
