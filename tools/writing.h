/* What the commands that write a checkpoint share: their options, and their report. */
#ifndef TOOLS_WRITING_H
#define TOOLS_WRITING_H

#include "command.h"

typedef struct {
    ckpt_apply_options apply;
    bool json, all;
    bool selects;                    /* dropping was asked for, so what goes is listed briefly */
    bool salvage;                    /* open a damaged file too */
    const ckpt_check_options *check; /* for checking the result, or NULL */
} writing;

// clang-format off
#define WRITING_OPTIONS(w) \
    {"output", "OUT", .letter = 'o', .alias = "out", .text = &(w).apply.output, .help = "write OUT, and leave the input as it is"}, \
    {"force", .flag = &(w).apply.force, .help = "allow replacing an existing OUT"}, \
    {"dry-run", .letter = 'n', .flag = &(w).apply.dry_run, .help = "make every check and list the changes, but write nothing"}, \
    {"all", .flag = &(w).all, .help = "list each change on a line of its own"}, \
    {"json", .flag = &(w).json, .help = "print JSON"}
#define CONVERTING_OPTIONS(c) \
    {"only", "weights|ema", .text = &(c).request.only, .help = "keep just that, as a state dict that the model loads"}, \
    {"dtype", "TYPE", .text = &(c).request.dtype, .choices = "float32 float16 bfloat16 float64 float8_e4m3fn float8_e5m2", .help = "cast floats, as to float32, float16, bfloat16 or float8_e4m3fn"}, \
    {"max-shard-size", "N", .text = &(c).shard_size, .help = "write shards of at most N, such as 5GB, with an index"}, \
    {"drop-tied", .flag = &(c).request.drop_tied, .help = "safetensors: save tied weights under their first name only"}
// clang-format on

/* What convert and average share. */
typedef struct {
    ckpt_convert_options request;
    const char *shard_size;
} converting;

/* Completes the request, and `w`, once the output is known. Exits if an option is wrong. */
ckpt_convert_options settle_conversion(const converting *typed, writing *w);

#define WRITING_DETAILS                                                                            \
    "Without -o, PATH is replaced atomically and the original is kept as PATH.bak.\n"

void print_changes(const ckpt_outcome *outcome, const writing *w);

typedef ckpt_status (*proposer)(ckpt_plan *plan, void *context, ckpt_error *err);

/* Opens the file, has `propose` fill a plan, applies that, and reports. Returns the exit status. */
int edit_file(const char *path, const writing *w, proposer propose, void *context);

#endif
