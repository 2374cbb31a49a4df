/* What the commands that run the rules share: their options, the project file, and their reports.
 */
#ifndef TOOLS_CHECKING_H
#define TOOLS_CHECKING_H

#include "command.h"

typedef struct {
    const char *runtime;
    word_list ignored, allowed;
    bool strict;
} checking;

// clang-format off
#define CHECKING_OPTIONS(k) \
    {"ignore", "RULE", .list = &(k).ignored, .commas = true, .help = "skip a rule; may be repeated"}, \
    {"allow-global", "NAME", .list = &(k).allowed, .commas = true, .help = "trust a class or function, such as models.Net; may be repeated"}
// clang-format on

/* Adds the project file's settings to the command line's. Exits if either is wrong. */
ckpt_check_options settle_options(checking *k);

bool report_fails(const ckpt_report *report, bool strict);
/* The text of a key path, with credentials and user names masked. */
const char *finding_path(const ckpt_path *path);
/* Findings from `least` up, then the verdict. */
void print_report(const char *path, const ckpt_report *report, ckpt_severity least);
void print_verdict(const ckpt_report *report);
const char *verdict_words(ckpt_verdict verdict);
enum { LISTED_PATHS = 1000 };
/* The members of an open object, with up to `most_paths` further paths for each finding. */
void json_report(const char *path, const ckpt_report *report, size_t most_paths);

#endif
