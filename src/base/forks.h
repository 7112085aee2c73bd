/* Keeps descriptors from forked children. A child that held a connection open would hide its
 * parent's death, since the kernel would go on answering for it.
 *
 * Linux has no close-on-fork. So the mark is kept in the open file itself, and a fork handler looks
 * for it, which needs neither a table nor a lock. */
#ifndef WEFT_BASE_FORKS_H
#define WEFT_BASE_FORKS_H

/* Registers the handler, once for the process. */
void forks_start(void);

/* In later children, `fd` is a socket that leads nowhere. */
void forks_withhold(int fd);

#endif
