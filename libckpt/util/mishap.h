/* A mishap is a failure of the machine, such as a read error or a lack of memory, and so says
 * nothing about a file. Much code asks questions that it lets fail: is this file there, does that
 * one open another way? A mishap would pass there for "no", and lead to a wrong verdict. So errors
 * note their mishaps, and a job that watches for them ends with the first, whatever it concluded.
 */
#ifndef CKPT_MISHAP_H
#define CKPT_MISHAP_H

#include "ckpt.h"

typedef struct ckpt_mishap_watch {
    struct ckpt_mishap_watch *outer;
    ckpt_error first;
} ckpt_mishap_watch;

/* Watches nest, and each sees only its own thread. */
void ckpt_mishaps_begin(ckpt_mishap_watch *watch);
/* Returns the job's `status`, unless there was a mishap. */
ckpt_status ckpt_mishaps_end(ckpt_mishap_watch *watch, ckpt_status status, ckpt_error *err);
void ckpt_mishap_note(const ckpt_error *mishap);
/* False for an errno value that is an answer, such as that there is no such file. */
bool ckpt_errno_is_mishap(int code);

#endif
