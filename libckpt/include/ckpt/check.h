/* Checking: will it load, is it safe, will it resume, and which edit mends it. */
#ifndef CKPT_PUBLIC_CHECK_H
#define CKPT_PUBLIC_CHECK_H

#include <ckpt/edit.h>
#include <ckpt/value.h>

CKPT_BEGIN_API

typedef enum {
    CKPT_NOTE,    /* worth knowing; never a failure */
    CKPT_WARNING, /* works only in some environments, or resumes differently than it should */
    CKPT_ERROR,   /* damaged, numerically broken, unable to resume, or dangerous */
} ckpt_severity;

typedef enum {
    CKPT_RESUMES_EXACTLY,
    CKPT_RESUMES_APPROXIMATELY,
    CKPT_WEIGHTS_ONLY,
    CKPT_NO_WEIGHTS, /* loads, but is a part of a checkpoint at most */
    CKPT_WILL_NOT_RESUME,
    CKPT_WILL_NOT_LOAD,
    CKPT_UNSAFE,
} ckpt_verdict;

typedef struct {
    const char *id; /* stable */
    const char *summary;
    const char *advice;
    const char *const *symptoms; /* parts of the messages that it causes; ends with NULL */
} ckpt_rule_info;

/* NULL past the last rule. */
const ckpt_rule_info *ckpt_rule_at(size_t index);
const ckpt_rule_info *ckpt_rule_find(const char *id);

typedef enum {
    CKPT_FIX_NONE,
    CKPT_FIX_EXACT, /* loses nothing */
    CKPT_FIX_LOSSY,
} ckpt_fix_grade;

/* Like findings are folded into one, whose message describes the first. All text is safe. */
typedef struct {
    const ckpt_rule_info *rule;
    ckpt_severity severity;
    const char *message;
    const ckpt_path *const *paths; /* `count` of them; NULL stands for the whole file */
    size_t count;
    const char *const *names; /* the classes and functions that it is about, if any */
    size_t name_count;
    ckpt_fix_grade fix;
    bool fix_needs_output; /* it is lossy, or changes the container */
    bool fix_is_migration; /* by ckpt_plan_migrate, rather than by ckpt_plan_repair */
    /* The arguments of `ckpt` that go before the path to mend it, ending with NULL; or NULL. */
    const char *const *fix_words;
    const char *fix_member; /* the file in a folder to give them instead of it; or NULL */
} ckpt_finding;

typedef struct {
    const ckpt_finding *findings; /* the gravest first */
    size_t count;
    ckpt_verdict verdict;
    const char *const *reasons; /* why it resumes only approximately */
    size_t reason_count;
    bool verified;      /* every stored byte was compared with a checksum */
    bool has_checksums; /* at least some were */
} ckpt_report;

typedef struct {
    /* Where it must resume, such as "mmengine,torch-1.12.0" or "torch-2.6,cpu"; or NULL. What would
     * stop it there is an error, and what is known not to is left out. */
    const char *runtime;
    const char *const *ignored_rules;
    size_t ignored_count;
    const char *const *allowed_globals; /* as given to torch.serialization.add_safe_globals */
    size_t allowed_count;
} ckpt_check_options;

/* Fails with CKPT_INVALID on an unknown runtime or rule. */
ckpt_status ckpt_check_options_validate(const ckpt_check_options *options, ckpt_error *err);

/* Reads the whole checkpoint. Damage is a finding; only being unable to look is a failure. */
ckpt_status ckpt_check(ckpt_report **out, const char *path, const ckpt_check_options *options,
                       ckpt_error *err);
void ckpt_report_close(ckpt_report *report);
/* Stable identifiers, such as "warning" and "weights-only". */
const char *ckpt_severity_name(ckpt_severity severity);
const char *ckpt_verdict_name(ckpt_verdict verdict);

typedef struct {
    ckpt_check_options check;
    const char *const *also_rules; /* whose warnings, notes and lossy fixes are wanted too */
    size_t also_count;
    ckpt_doc *donor; /* another copy to take damaged tensors from, or NULL; outlives the plan */
} ckpt_repair_options;

/* Proposes the exact fixes for errors, and leaves out the tensors that are lost. Open the document
 * with ckpt_doc_salvage. These two change it as they go, since later rules see the work of earlier
 * ones; the file is untouched until ckpt_plan_apply. */
ckpt_status ckpt_plan_repair(ckpt_plan *plan, const ckpt_repair_options *options, ckpt_error *err);
/* Proposes what the checkpoint needs to load and resume in `options->runtime`. */
ckpt_status ckpt_plan_migrate(ckpt_plan *plan, const ckpt_check_options *options, ckpt_error *err);

/* Proposes every edit of one rule, lossy or not. */
ckpt_status ckpt_plan_fix(ckpt_plan *plan, const char *rule_id, ckpt_error *err);

/* As ckpt_text_escape, and hides what the rules `secret` and `home-path` look for. */
size_t ckpt_text_mask(char *out, size_t capacity, const char *text);

/* Calls `visit` for each checkpoint in or below a folder, in order of name: checkpoint folders,
 * and files that are checkpoints by extension or by content. Backups, temporary and hidden files
 * are skipped. So are the parts of a checkpoint folder, but not other checkpoints inside it. */
ckpt_status ckpt_find_checkpoints(const char *path,
                                  ckpt_status (*visit)(void *context, const char *path,
                                                       ckpt_error *err),
                                  void *context, ckpt_error *err);

CKPT_END_API
#endif
