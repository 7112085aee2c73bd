/* The shared key in WEFT_KEY_FILE. */
#ifndef WEFT_CONNECT_KEY_FILE_H
#define WEFT_CONNECT_KEY_FILE_H

#include "greeting/greeting.h"

/* The key is the hash of the file's 16 to 4096 bytes, leaving out white space and a UTF-8 byte
 * order mark, so that it survives an editor or a copy through a terminal. */
weft_status key_file_read(const char *path, struct secret *key, struct cause *cause);

#endif
