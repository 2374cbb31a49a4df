/* The public calls that run the rules: checking, repairing and migrating. */
#include <string.h>

#include "ckpt/private/command.h"
#include "ckpt/private/typo.h"
#include "formats/formats.h"
#include "rules/checker.h"
#include "util/mishap.h"

typedef struct {
    ckpt_report report;
    ckpt_doc *doc; /* owns everything, this included */
} owned_report;

const char *ckpt_severity_name(ckpt_severity severity)
{
    static const char *const names[] = {"note", "warning", "error"};
    return names[severity];
}

const char *ckpt_verdict_name(ckpt_verdict verdict)
{
    static const char *const names[] = {"resumes-exactly", "resumes-approximately", "weights-only",
                                        "no-weights",      "will-not-resume",       "will-not-load",
                                        "unsafe"};
    return names[verdict];
}

static ckpt_status check_rule_ids(const char *const *ids, size_t count, ckpt_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (ckpt_rule_find(ids[i]))
            continue;
        ckpt_typo typo = {ids[i]};
        for (const ckpt_rule *const *rule = ckpt_rules; *rule; rule++)
            ckpt_typo_offer(&typo, (*rule)->info.id);
        return ckpt_fail(err, CKPT_INVALID, "there is no rule '%s'; %s`ckpt rules` lists them",
                         ids[i], ckpt_typo_question(&typo));
    }
    return CKPT_OK;
}

ckpt_status ckpt_check_options_validate(const ckpt_check_options *options, ckpt_error *err)
{
    ckpt_runtime runtime;
    CKPT_TRY(ckpt_runtime_parse(&runtime, options->runtime, err));
    return check_rule_ids(options->ignored_rules, options->ignored_count, err);
}

static ckpt_status start(ckpt_checker *c, ckpt_plan *plan, ckpt_checker_mode mode,
                         const ckpt_repair_options *options, ckpt_error *err)
{
    *c = (ckpt_checker){
        .doc = plan->doc, .plan = plan, .err = err, .mode = mode, .options = *options};
    CKPT_TRY(ckpt_check_options_validate(&options->check, err));
    CKPT_TRY(check_rule_ids(options->also_rules, options->also_count, err));
    return ckpt_runtime_parse(&c->runtime, options->check.runtime, err);
}

static ckpt_status mend(ckpt_plan *plan, ckpt_checker_mode mode, const ckpt_repair_options *options,
                        ckpt_error *err)
{
    ckpt_checker c;
    CKPT_TRY(start(&c, plan, mode, options, err));
    for (const ckpt_rule *const *rule = ckpt_rules; *rule; rule++)
        for (size_t i = 0; i < options->also_count; i++)
            if (!(*rule)->mends && strcmp((*rule)->info.id, options->also_rules[i]) == 0)
                return ckpt_fail(err, CKPT_INVALID, "no edit mends %s. %s", (*rule)->info.id,
                                 (*rule)->info.advice);
    return ckpt_run_rules(&c);
}

ckpt_status ckpt_plan_repair(ckpt_plan *plan, const ckpt_repair_options *options, ckpt_error *err)
{
    return mend(plan, CKPT_REPAIRING, options, err);
}

ckpt_status ckpt_plan_migrate(ckpt_plan *plan, const ckpt_check_options *options, ckpt_error *err)
{
    return mend(plan, CKPT_MIGRATING, &(ckpt_repair_options){.check = *options}, err);
}

ckpt_status ckpt_plan_fix(ckpt_plan *plan, const char *rule_id, ckpt_error *err)
{
    return mend(plan, CKPT_FIXING_ONE,
                &(ckpt_repair_options){.also_rules = &rule_id, .also_count = 1}, err);
}

/* NULL for a failure to look, which is not a finding. */
static const ckpt_rule *rule_for(ckpt_status status)
{
    switch (status) {
    case CKPT_IO:
    case CKPT_NO_MEMORY:
    case CKPT_INVALID:
        return NULL;
    case CKPT_TRUNCATED:
        return &ckpt_rule_truncated;
    case CKPT_INCOMPLETE:
        return &ckpt_rule_incomplete;
    case CKPT_POINTER:
        return &ckpt_rule_lfs_pointer;
    case CKPT_FOREIGN:
        return &ckpt_rule_not_a_checkpoint;
    case CKPT_UNSUPPORTED:
    case CKPT_LIMIT:
        return &ckpt_rule_unreadable;
    default:
        return &ckpt_rule_damaged;
    }
}

static ckpt_status record_failure(ckpt_checker *c, const char *path, ckpt_error failure)
{
    if (!(c->rule = rule_for(failure.status))) {
        *c->err = failure;
        return failure.status;
    }
    if (!ckpt_is_ignored(c, c->rule))
        ckpt_found(c, CKPT_ISSUE(CKPT_ERROR), CKPT_IN_FILE, "%s", ckpt_error_cause(&failure, path));
    return CKPT_OK;
}

static ckpt_verdict judge(ckpt_checker *c)
{
    if (!c->roles)
        return CKPT_WILL_NOT_LOAD;
    if (!ckpt_nth_role(c, CKPT_ROLE_WEIGHTS, 0) && !ckpt_nth_role(c, CKPT_ROLE_EMA, 0))
        return CKPT_NO_WEIGHTS;
    if (!ckpt_nth_role(c, CKPT_ROLE_OPTIMIZER, 0))
        return CKPT_WEIGHTS_ONLY;
    if (!ckpt_nth_role(c, CKPT_ROLE_RNG, 0))
        ckpt_approximate(c, "no RNG state is saved, so dropout and shuffling will not repeat");
    else if (!c->has_torch_rng && c->doc->info.pickle_protocol >= 0 &&
             !ckpt_layout_is(c, &ckpt_layout_own) && !ckpt_is_ignored(c, &ckpt_rule_rng_state))
        ckpt_approximate(
            c, "PyTorch's own RNG state is not saved, so dropout and shuffling will not repeat");
    if (c->roles->step < 0 && c->roles->epoch < 0)
        ckpt_approximate(c, "no epoch or step is saved, so the place in the data is lost");
    return c->reason_count ? CKPT_RESUMES_APPROXIMATELY : CKPT_RESUMES_EXACTLY;
}

static ckpt_status locate_findings(ckpt_checker *c)
{
    size_t total = 0;
    for (size_t i = 0; i < c->record_count; i++)
        total += c->records[i].finding.count;
    ckpt_place *places = ckpt_arena_alloc(&c->doc->arena, total, sizeof *places);
    const ckpt_path **paths =
        (const ckpt_path **)ckpt_arena_alloc(&c->doc->arena, total, sizeof(ckpt_path *));
    CKPT_TRY(ckpt_doc_check_whole(c->doc, c->err));
    total = 0;
    for (ckpt_record *record = c->records; record != c->records + c->record_count; record++) {
        memcpy(places + total, record->places, record->finding.count * sizeof *places);
        record->finding.paths = paths + total;
        total += record->finding.count;
    }
    /* A graph too deep to walk has been reported as such, and its findings keep no path. */
    ckpt_status status = ckpt_locate(paths, c->doc, places, total, c->err);
    return status == CKPT_LIMIT ? CKPT_OK : status;
}

static ckpt_status finish(ckpt_report *report, ckpt_checker *c)
{
    const ckpt_doc *doc = c->doc;
    CKPT_TRY(locate_findings(c));
    ckpt_finding *findings = ckpt_arena_alloc(&c->doc->arena, c->record_count, sizeof *findings);
    report->verdict = judge(c);
    CKPT_TRY(ckpt_doc_check_whole(doc, c->err));
    bool keeps_container =
        ckpt_format_of(doc->info.format)->write && doc->leftover_count == 0 && !doc->unwrapped;
    const ckpt_rule *gravest = NULL;
    /* One migration makes all its edits, so one lossy edit decides for each of them. */
    bool migration_loses = false;
    for (const ckpt_record *record = c->records; record != c->records + c->record_count; record++)
        migration_loses |=
            record->finding.fix_is_migration && record->finding.fix == CKPT_FIX_LOSSY;
    for (int severity = CKPT_ERROR; severity >= CKPT_NOTE; severity--)
        for (ckpt_record *record = c->records; record != c->records + c->record_count; record++) {
            if ((int)record->finding.severity != severity)
                continue;
            record->finding.fix_needs_output =
                record->finding.fix == CKPT_FIX_LOSSY || !keeps_container ||
                (record->finding.fix_is_migration && migration_loses);
            gravest = gravest ? gravest : record->rule;
            ckpt_offer_fix(c, record, gravest);
            findings[report->count++] = record->finding;
            if (severity == CKPT_ERROR && record->rule->on_error > report->verdict)
                report->verdict = record->rule->on_error;
        }
    report->findings = findings;
    report->reasons = c->reasons;
    report->reason_count = report->verdict == CKPT_RESUMES_APPROXIMATELY ? c->reason_count : 0;
    report->verified = ckpt_doc_is_verifiable(doc);
    report->has_checksums = doc->info.has_checksums;
    return ckpt_doc_check_whole(doc, c->err);
}

static ckpt_status check(owned_report *owned, const char *path, const ckpt_error *failure,
                         const ckpt_check_options *options, const ckpt_notes *notes,
                         ckpt_error *err)
{
    ckpt_checker c;
    ckpt_plan *plan = ckpt_plan_new(owned->doc);
    if (!plan)
        return CKPT_FAIL_MEMORY(err, path);
    CKPT_TRY(start(&c, plan, CKPT_CHECKING, &(ckpt_repair_options){.check = *options}, err));
    c.notes = notes;
    if (failure || ckpt_run_rules(&c) != CKPT_OK)
        CKPT_TRY(record_failure(&c, path, failure ? *failure : *err));
    /* Python makes each call as it reads it, so those before the fault would run. */
    c.rule = &ckpt_rule_dangerous_call;
    if (failure && !ckpt_is_ignored(&c, c.rule))
        c.rule->detect(&c);
    for (const ckpt_source *file = owned->doc->files; file; file = file->next)
        CKPT_TRY(ckpt_source_check_unchanged(file, false, err));
    return finish(&owned->report, &c);
}

ckpt_status ckpt_check_noted(ckpt_report **out, const char *path, const ckpt_check_options *options,
                             const ckpt_notes *notes, ckpt_error *err)
{
    ckpt_doc *doc;
    ckpt_error failure;
    ckpt_mishap_watch watch;
    ckpt_mishaps_begin(&watch);
    bool opened = ckpt_doc_salvage(&doc, path, &failure) == CKPT_OK;
    if (!opened)
        doc = ckpt_doc_open_wreck(path);
    owned_report *owned = doc ? ckpt_arena_alloc(&doc->arena, 1, sizeof *owned) : NULL;
    if (owned)
        owned->doc = doc;
    ckpt_status status = owned ? check(owned, path, opened ? NULL : &failure, options, notes, err)
                               : CKPT_FAIL_MEMORY(err, path);
    status = ckpt_mishaps_end(&watch, status, err);
    if (status != CKPT_OK)
        ckpt_doc_close(doc);
    *out = status == CKPT_OK ? &owned->report : NULL;
    return status;
}

ckpt_status ckpt_check(ckpt_report **out, const char *path, const ckpt_check_options *options,
                       ckpt_error *err)
{
    return ckpt_check_noted(out, path, options, NULL, err);
}

void ckpt_report_close(ckpt_report *report)
{
    if (report)
        ckpt_doc_close(((owned_report *)report)->doc);
}
