/* The pattern's bytes, held in each kind of datatype. */
#ifndef WEFT_TESTS_UCP_SHAPES_H
#define WEFT_TESTS_UCP_SHAPES_H

#include "fixture.h"

enum shape {
    BYTES,
    WORDS,   /* contiguous elements of 4 bytes */
    PIECES,  /* an iov with empty, short and long entries */
    GENERIC, /* packs all that it is asked for */
    STINGY,  /* generic, and packs less than it is asked for */
    RECORDS, /* generic, and handles only whole elements of 1 and 8 bytes in turn, as MPICH does */
    SHAPES
};
extern const char *const shape_names[SHAPES];

struct data {
    enum shape shape;
    size_t length;
    void *buffer; /* these three are for the call */
    size_t count;
    ucp_request_param_t param;

    char *bytes;
    ucp_dt_iov_t pieces[48];
    int starts, finishes;
    size_t unpacked;
    ucs_status_t verdict; /* what unpack returns */
};

/* A length for WORDS is a multiple of 4, and one for RECORDS of 9. */
struct data *data_source(enum shape shape, size_t length);
struct data *data_sink(enum shape shape, size_t length);

/* Checks that a generic type was finished as often as started, and frees. */
void data_free(struct data *data);

/* The same, after checking that it holds just `length` bytes of the pattern. */
void data_check(struct data *data, size_t length);

#endif
