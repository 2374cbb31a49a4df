/* Running rules, and collecting what they find. */
#include "rules/checker.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_ROUNDS = 500 };

const ckpt_rule *const ckpt_rules[] = {
#define CKPT_RULE(name) &ckpt_rule_##name,
#include "rules/table.h" // NOLINT(readability-duplicate-include)
#undef CKPT_RULE
    NULL,
};

const ckpt_rule_info *ckpt_rule_at(size_t index)
{
    return index + 1 < CKPT_COUNT_OF(ckpt_rules) ? &ckpt_rules[index]->info : NULL;
}

const ckpt_rule_info *ckpt_rule_find(const char *id)
{
    for (const ckpt_rule *const *rule = ckpt_rules; *rule; rule++)
        if (strcmp((*rule)->info.id, id) == 0)
            return &(*rule)->info;
    return NULL;
}

static bool is_listed(const ckpt_rule *rule, const char *const *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(ids[i], rule->info.id) == 0)
            return true;
    return false;
}

bool ckpt_is_ignored(const ckpt_checker *c, const ckpt_rule *rule)
{
    return is_listed(rule, c->options.check.ignored_rules, c->options.check.ignored_count);
}

static bool is_requested(const ckpt_checker *c)
{
    return is_listed(c->rule, c->options.also_rules, c->options.also_count);
}

static bool should_mend(const ckpt_checker *c, ckpt_issue issue)
{
    bool error = issue.severity == CKPT_ERROR;
    if (issue.fix == CKPT_FIX_NONE)
        return false;
    if (is_requested(c) || (error && issue.fix == CKPT_FIX_EXACT))
        return true;
    if (c->mode == CKPT_MIGRATING)
        return c->rule->portability && (error || issue.precaution);
    return error && c->rule->salvages;
}

static ckpt_record *find_alike(const ckpt_checker *c, ckpt_issue issue, const char *kind)
{
    for (size_t i = c->record_count; i > 0 && c->records[i - 1].rule == c->rule; i--) {
        ckpt_record *record = &c->records[i - 1];
        if (record->kind == kind && (int)record->finding.severity == issue.severity &&
            record->finding.fix == issue.fix)
            return record;
    }
    return NULL;
}

static ckpt_record *add_record(ckpt_checker *c, ckpt_issue issue, const char *kind,
                               const char *message)
{
    char safe[4096];
    ckpt_arena *arena = &c->doc->arena;
    ckpt_record *records = ckpt_arena_grow(arena, c->records, c->record_count, sizeof *records);
    if (!records)
        return NULL;
    c->records = records;
    records[c->record_count] = (ckpt_record){
        .finding = {.rule = &c->rule->info,
                    .severity = issue.severity,
                    .fix = issue.fix,
                    .message =
                        ckpt_arena_copy(arena, safe, ckpt_text_mask(safe, sizeof safe, message)),
                    .fix_is_migration = c->rule->portability && c->runtime.given &&
                                        (issue.severity == CKPT_ERROR || issue.precaution)},
        .rule = c->rule,
        .kind = kind,
    };
    if (issue.severity == CKPT_WARNING && c->rule->approximation)
        ckpt_approximate(c, c->rule->approximation);
    return &records[c->record_count++];
}

static bool record_finding(ckpt_checker *c, const char *kind, ckpt_issue issue, ckpt_place place,
                           const char *format, va_list arguments)
{
    c->latest = NULL;
    if (issue.severity == CKPT_IRRELEVANT)
        return false;
    if (c->mode != CKPT_CHECKING)
        return should_mend(c, issue);
    ckpt_record *record = find_alike(c, issue, kind);
    if (!record) {
        char message[4096];
        vsnprintf(message, sizeof message, format, arguments);
        record = add_record(c, issue, kind, message);
    }
    ckpt_place *places = record ? ckpt_arena_grow(&c->doc->arena, record->places,
                                                  record->finding.count, sizeof *places)
                                : NULL;
    if (places) {
        record->places = places;
        places[record->finding.count++] = place;
        c->latest = record;
    }
    return false;
}

bool ckpt_found(ckpt_checker *c, ckpt_issue issue, ckpt_place place, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    bool mend = record_finding(c, format, issue, place, format, arguments);
    va_end(arguments);
    return mend;
}

bool ckpt_found_as(ckpt_checker *c, const char *kind, ckpt_issue issue, ckpt_place place,
                   const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    bool mend = record_finding(c, kind, issue, place, format, arguments);
    va_end(arguments);
    return mend;
}

void ckpt_found_name(ckpt_checker *c, const char *name)
{
    char safe[400];
    ckpt_finding *finding = c->latest ? &c->latest->finding : NULL;
    const char **names =
        finding ? (const char **)ckpt_arena_grow(&c->doc->arena, (void *)finding->names,
                                                 finding->name_count, sizeof *names)
                : NULL;
    if (names) {
        finding->names = names;
        names[finding->name_count++] = ckpt_arena_copy(
            &c->doc->arena, safe, ckpt_text_escape(safe, sizeof safe, name, strlen(name)));
    }
}

void ckpt_approximate(ckpt_checker *c, const char *reason)
{
    for (size_t i = 0; i < c->reason_count; i++)
        if (c->reasons[i] == reason)
            return;
    const char **reasons = (const char **)ckpt_arena_grow(&c->doc->arena, (void *)c->reasons,
                                                          c->reason_count, sizeof *reasons);
    if (reasons) {
        c->reasons = reasons;
        reasons[c->reason_count++] = reason;
    }
}

static ckpt_status run_rule(ckpt_checker *c)
{
    bool edited = true;
    for (int round = 0; round < (c->rule->repeats ? MAX_ROUNDS : 1) && edited; round++) {
        CKPT_TRY(ckpt_plan_roles(&c->roles, c->plan, c->err));
        CKPT_TRY(c->rule->detect(c));
        edited = c->plan->edit_count > 0;
        CKPT_TRY(ckpt_plan_commit(c->plan, c->err));
    }
    return CKPT_OK;
}

ckpt_status ckpt_run_rules(ckpt_checker *c)
{
    CKPT_TRY(ckpt_plan_commit(c->plan, c->err));
    for (const ckpt_rule *const *rule = ckpt_rules; *rule; rule++) {
        c->rule = *rule;
        bool wanted = c->mode == CKPT_FIXING_ONE ? is_requested(c)
                                                 : c->mode == CKPT_CHECKING || c->rule->mends;
        if (wanted && c->rule->detect && !ckpt_is_ignored(c, c->rule))
            CKPT_TRY(run_rule(c));
    }
    return CKPT_OK;
}

const char *ckpt_show(ckpt_checker *c, const ckpt_value *value)
{
    char text[160];
    const char *copy =
        ckpt_arena_copy(&c->doc->arena, text, ckpt_value_format(text, sizeof text, value));
    return copy ? copy : "";
}
