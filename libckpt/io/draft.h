/* Atomic, durable output: a file is written as a draft beside its destination, and takes that name
 * only when it is whole and on the disk. */
#ifndef CKPT_DRAFT_H
#define CKPT_DRAFT_H

#include <limits.h>
#include <sys/stat.h>

#include "ckpt.h"

typedef struct {
    const char *path;
    bool replace;
    bool back_up; /* keep what is replaced as PATH.bak, .bak.1, ... */
    bool dry_run; /* check that the draft could be made, and make none */
    mode_t mode;  /* of a new file, before the umask; a replaced file's is kept */
} ckpt_destination;

typedef struct {
    ckpt_destination to;
    int fd; /* to write to; -1 in a dry run */
    int folder;
    const char *name;             /* within the folder */
    char temporary[NAME_MAX + 1]; /* empty while the draft has no name */
    char backup_suffix[24];       /* set by publishing; empty without a backup */
} ckpt_draft;

/* Whatever they return, end with ckpt_draft_close, which removes an unpublished draft. */
ckpt_status ckpt_draft_open(ckpt_draft *draft, const ckpt_destination *to, ckpt_error *err);
ckpt_status ckpt_draft_sync(ckpt_draft *draft, ckpt_error *err);
ckpt_status ckpt_draft_publish(ckpt_draft *draft, ckpt_error *err);
void ckpt_draft_close(ckpt_draft *draft);

#endif
