/* What the commands that write a checkpoint share: their options, and their report. */
#ifndef TOOLS_WRITING_H
#define TOOLS_WRITING_H

#include "command.h"

typedef struct {
    ckpt_apply_options apply;
    bool json, all;
    bool salvage;                    /* open a damaged file too */
    const ckpt_check_options *check; /* for checking the result, or NULL */
} writing;

// clang-format off
#define WRITING_OPTIONS(w) \
    {"output", "OUT", .letter = 'o', .text = &(w).apply.output, .help = "write OUT, and leave FILE as it is"}, \
    REPORTING_OPTIONS(w)
#define REPORTING_OPTIONS(w) \
    {"force", .flag = &(w).apply.force, .help = "allow replacing an existing OUT"}, \
    {"dry-run", .flag = &(w).apply.dry_run, .help = "make every check and list the changes, but write nothing"}, \
    {"all", .flag = &(w).all, .help = "list each change on a line of its own"}, \
    {"json", .flag = &(w).json, .help = "print JSON"}
// clang-format on

#define WRITING_DETAILS                                                                            \
    "Without -o, FILE is replaced atomically and the original is kept as FILE.bak.\n"

typedef ckpt_status (*proposer)(ckpt_plan *plan, void *context, ckpt_error *err);

/* Opens the file, has `propose` fill a plan, applies that, and reports. Returns the exit status. */
int edit_file(const char *path, const writing *w, proposer propose, void *context);

#endif
