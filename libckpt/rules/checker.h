/* Rules. One function both finds a fault and, when asked, proposes its edits:
 *
 *     if (ckpt_found(c, issue, place, "the cause"))
 *         ckpt_plan_set(c->plan, ...);
 *
 * A new rule is a ckpt_rule in the file of its family, a line in table.h, and a test. */
#ifndef CKPT_CHECKER_H
#define CKPT_CHECKER_H

#include "plan/plan.h"
#include "rules/runtime.h"
#include "scan/extremes.h"
#include "scan/workload.h"
#include "state/roles.h"
#include "util/error.h"

typedef struct ckpt_checker ckpt_checker;

typedef struct {
    ckpt_rule_info info;
    ckpt_status (*detect)(ckpt_checker *c); /* NULL for what only a failed open reports */
    ckpt_verdict on_error;                  /* the verdict that an error leads to */
    const char *approximation;              /* how a warning changes the resumed run, or NULL */
    bool mends;                             /* it has edits */
    bool portability;                       /* those are a migration's, not a repair's */
    bool salvages;                          /* repair makes them even though they are lossy */
    bool repeats;                           /* they can uncover more, so run it until they stop */
    /* The arguments of `ckpt` for it, where there is a plainer command than `repair --fix`. */
    const char *const *command;
    bool command_serves_all; /* it is offered even where `migrate --to` would do */
    bool needs_folder;       /* its edits to one file of a folder draw on the others */
} ckpt_rule;

#define CKPT_SYMPTOMS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define CKPT_NO_SYMPTOMS ((const char *const[]){NULL})

/* Ends with NULL, in the order they run. */
extern const ckpt_rule *const ckpt_rules[];
#define CKPT_RULE(name) extern const ckpt_rule ckpt_rule_##name;
#include "rules/table.h"
#undef CKPT_RULE

/* Beside ckpt_severity: known not to matter in the runtime given. */
#define CKPT_IRRELEVANT (-1)

typedef struct {
    int severity;
    ckpt_fix_grade fix;
    bool precaution; /* a migration mends it even as a warning, since it may stop that runtime */
} ckpt_issue;

typedef enum { CKPT_CHECKING, CKPT_REPAIRING, CKPT_MIGRATING, CKPT_FIXING_ONE } ckpt_checker_mode;

typedef struct {
    ckpt_finding finding;
    const ckpt_rule *rule;
    const char *kind; /* findings of one kind and severity are alike; mostly their format */
    ckpt_place *places;
} ckpt_record;

struct ckpt_checker {
    ckpt_doc *doc;
    ckpt_plan *plan;
    ckpt_error *err;
    ckpt_checker_mode mode;
    ckpt_repair_options options;
    ckpt_runtime runtime;
    const ckpt_rule *rule;   /* that is running */
    const ckpt_roles *roles; /* current for each rule */
    bool changed_framework, has_torch_rng;

    ckpt_record *records, *latest;
    size_t record_count;
    const char **reasons;
    size_t reason_count;

    const struct ckpt_notes *notes; /* on the file that this one is a copy of, or NULL */
    uint8_t *number_flags;          /* by value id; made by ckpt_scan_numbers */
    uint8_t found_flags;            /* all that any tensor has */
    ckpt_workload measured;         /* the tensors that those flags were not enough for */
};

/* Records a finding, and returns whether its edits are to be proposed now. */
bool ckpt_found(ckpt_checker *c, ckpt_issue issue, ckpt_place place, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* The same where findings of one format are alike only if they also share a static `kind`. */
bool ckpt_found_as(ckpt_checker *c, const char *kind, ckpt_issue issue, ckpt_place place,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));
/* Adds a class or function to the finding just made. */
void ckpt_found_name(ckpt_checker *c, const char *name);
/* Why the run will not repeat exactly. `reason` is static. */
void ckpt_approximate(ckpt_checker *c, const char *reason);
ckpt_status ckpt_run_rules(ckpt_checker *c);
/* Sets `fix_words` and `fix_member`, once the finding is otherwise complete. `gravest` is the rule
 * of the report's first finding. */
void ckpt_offer_fix(ckpt_checker *c, ckpt_record *record, const ckpt_rule *gravest);
bool ckpt_is_ignored(const ckpt_checker *c, const ckpt_rule *rule);

/* For a fault that depends on where the file is loaded: a warning unless that is `known`. */
static inline int ckpt_if_it_stops(bool known, bool stops)
{
    return !known ? CKPT_WARNING : stops ? CKPT_ERROR : CKPT_IRRELEVANT;
}

static inline ckpt_place ckpt_at(const ckpt_value *value, const char *key)
{
    return (ckpt_place){value, key};
}

#define CKPT_IN_FILE ((ckpt_place){NULL, NULL})
#define CKPT_ISSUE(...) ((ckpt_issue){.severity = __VA_ARGS__})

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name to declare
#define CKPT_EACH_ROLE(role, c, wanted)                                                            \
    for (const ckpt_role *role = (c)->roles->roles; role < (c)->roles->roles + (c)->roles->count;  \
         role++)                                                                                   \
        if (role->kind == (wanted))
#define CKPT_EACH_ENTRY(entry, optimizer)                                                          \
    for (const ckpt_optimizer_entry *entry = (optimizer)->entries;                                 \
         entry < (optimizer)->entries + (optimizer)->entry_count; entry++)
// NOLINTEND(bugprone-macro-parentheses)

static inline const ckpt_role *ckpt_nth_role(const ckpt_checker *c, ckpt_role_kind kind,
                                             size_t index)
{
    return ckpt_roles_nth(c->roles, kind, index);
}

static inline bool ckpt_layout_is(const ckpt_checker *c, const ckpt_layout *layout)
{
    return ckpt_roles_follow(c->roles, layout);
}

/* ckpt_value_format, in the document's arena. */
const char *ckpt_show(ckpt_checker *c, const ckpt_value *value);

/* Scans every floating-point tensor, which also verifies its checksum. */
enum {
    CKPT_HAS_NONFINITE = 1,
    CKPT_HAS_NEGATIVE = 2,
    CKPT_ALL_ZERO = 4,
    CKPT_HAS_POSITIVE_INFINITY = 8
};
ckpt_status ckpt_scan_numbers(ckpt_checker *c);
uint8_t ckpt_number_flags(ckpt_extremes found);

#endif
