/* A line on standard error that shows how far a long write has come. */
#ifndef TOOLS_PROGRESS_H
#define TOOLS_PROGRESS_H

#include <ckpt.h>

/* Does nothing unless standard error is a terminal. */
void progress_watch(ckpt_doc *doc);
/* The same for a job that counts its own bytes. */
void progress_start(void);
void progress_show(uint64_t done, uint64_t total);
/* Erases the line. Call it before printing anything else. */
void progress_clear(void);

#endif
