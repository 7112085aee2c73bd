/* The program's calls that open, revoke and close regions. */
#ifndef WEFT_RMA_REGIONS_H
#define WEFT_RMA_REGIONS_H

#include <weft.h>

void regions_close_all(weft_worker *worker);

#endif
