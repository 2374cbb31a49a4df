/* A line on standard error that shows how far a long write has come. */
#ifndef TOOLS_PROGRESS_H
#define TOOLS_PROGRESS_H

#include <ckpt.h>

/* Does nothing unless standard error is a terminal. */
void progress_watch(ckpt_doc *doc);
/* Erases the line. Call it before printing anything else. */
void progress_clear(void);

#endif
