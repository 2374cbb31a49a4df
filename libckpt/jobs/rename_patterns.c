/* Renaming weights by prefix and by regular expression. */
#include <ctype.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

#include "ckpt/private/typo.h"
#include "jobs/outline.h"
#include "plan/plan.h"
#include "state/roles.h"
#include "util/error.h"
#include "util/text.h"

enum { GROUPS = 10 };

typedef struct {
    const ckpt_rename *asked;
    regex_t pattern;
    bool compiled, used;
} rule;

typedef struct {
    ckpt_doc *doc;
    rule *rules;
    size_t count;
    bool overflowed; /* a name grew too long */
} renamer;

typedef struct {
    char text[CKPT_NAME_SIZE];
    size_t size;
    bool overflowed;
} buffer;

static void put(buffer *b, const char *text, size_t size)
{
    b->overflowed |= size >= sizeof b->text - b->size;
    if (!b->overflowed) {
        memcpy(b->text + b->size, text, size);
        b->text[b->size += size] = '\0';
    }
}

/* "layer1" is not a prefix of "layer10.weight", but "layer" is one of "layer_1.weight" only if it
 * is written with its separator. */
static bool replace_prefix(buffer *out, const ckpt_rename *r, const char *name)
{
    size_t size = strlen(r->from);
    bool open_ended = size == 0 || strchr("._/", r->from[size - 1]);
    if (!ckpt_name_starts(name, r->from) || !(open_ended || !name[size] || name[size] == '.'))
        return false;
    const char *rest = name + size + (!open_ended && !*r->to && name[size]);
    put(out, r->to, strlen(r->to));
    if (size == 0 && *r->to && !strchr("._/", r->to[strlen(r->to) - 1]))
        put(out, ".", 1);
    put(out, rest, strlen(rest));
    return true;
}

static void put_replacement(buffer *out, const char *to, const char *text, const regmatch_t *groups)
{
    for (; *to; to++) {
        bool escaped = to[0] == '\\' && to[1];
        to += escaped;
        const regmatch_t *group = escaped && *to >= '0' && *to <= '9' ? &groups[*to - '0'] : NULL;
        if (!group)
            put(out, to, 1);
        else if (group->rm_so >= 0)
            put(out, text + group->rm_so, (size_t)(group->rm_eo - group->rm_so));
    }
}

/* Every match, as sed's "g" flag has it. */
static bool replace_matches(buffer *out, const rule *r, const char *name)
{
    regmatch_t groups[GROUPS];
    size_t size = strlen(name), copied = 0;
    bool matched = false;
    for (size_t at = 0; at <= size;) {
        groups[0] = (regmatch_t){.rm_so = (regoff_t)at, .rm_eo = (regoff_t)size};
        if (regexec(&r->pattern, name, GROUPS, groups, REG_STARTEND) != 0)
            break;
        size_t start = (size_t)groups[0].rm_so, end = (size_t)groups[0].rm_eo;
        at = end + (start == end);
        if (matched && start == end && start == copied)
            continue;
        put(out, name + copied, start - copied);
        put_replacement(out, r->asked->to, name, groups);
        copied = end;
        matched = true;
    }
    put(out, name + copied, size - copied);
    return matched;
}

static const char *rename_one(void *context, const char *name)
{
    renamer *r = context;
    const char *renamed = NULL;
    for (rule *each = r->rules; each < r->rules + r->count && name; each++) {
        buffer out;
        out.text[out.size = 0] = '\0';
        out.overflowed = false;
        if (!(each->compiled ? replace_matches(&out, each, name)
                             : replace_prefix(&out, each->asked, name)))
            continue;
        each->used = true;
        r->overflowed |= out.overflowed;
        name = renamed = ckpt_arena_copy(&r->doc->arena, out.text, out.size);
    }
    return renamed;
}

/* Returns the size of the piece at `at`, which is inside a bracket expression. */
static size_t put_bracketed(buffer *out, const char *at)
{
    const char *end = ckpt_name_starts(at, "[:") ? strstr(at, ":]") : NULL;
    size_t size = end ? (size_t)(end + 2 - at) : 1;
    put(out, at, size);
    return size;
}

static void put_escape(buffer *out, const char *at, bool in_brackets)
{
    const char *members = at[1] == 'd' ? "0-9" : at[1] == 'w' ? "[:alnum:]_" : NULL;
    put(out, "[", members && !in_brackets);
    put(out, members ? members : at, members ? strlen(members) : 2);
    put(out, "]", members && !in_brackets);
}

/* Spells out \d and \w. Returns what else Python has that POSIX would silently take for something
 * different, or NULL. */
static const char *translate(buffer *out, const char *at)
{
    for (bool in_brackets = false; *at;) {
        if (at[0] == '\\' && at[1]) {
            if (isalpha((unsigned char)at[1]) && !strchr(in_brackets ? "dw" : "dwWsSbB", at[1]))
                return at;
            put_escape(out, at, in_brackets);
            at += 2;
        } else if (in_brackets) {
            in_brackets = *at != ']';
            at += put_bracketed(out, at);
        } else if (strchr("*+?}(", at[0]) && at[1] == '?') {
            return at;
        } else {
            in_brackets = *at == '[';
            put(out, at++, 1);
        }
    }
    return NULL;
}

/* Other tools write a group as $1 or \g<1>, which must not end up in a name. */
static ckpt_status check_replacement(const rule *r, ckpt_error *err)
{
    for (const char *at = r->asked->to; at[0] && at[1]; at += 1 + (*at == '\\')) {
        bool digit = isdigit((unsigned char)at[1]);
        if (*at == '\\' && digit && (size_t)(at[1] - '0') > r->pattern.re_nsub)
            return ckpt_fail(err, CKPT_INVALID, "'%s' has no group \\%c; put one in parentheses",
                             r->asked->from, at[1]);
        if ((*at == '\\' && isalpha((unsigned char)at[1])) ||
            (*at == '$' && (digit || at[1] == '{')))
            return ckpt_fail(err, CKPT_INVALID,
                             "'%.2s' means nothing in the replacement '%s'; write a group as \\1",
                             at, r->asked->to);
    }
    return CKPT_OK;
}

static ckpt_status compile(rule *r, ckpt_error *err)
{
    buffer pattern = {.size = 0};
    const char *foreign = translate(&pattern, r->asked->from);
    if (foreign)
        return ckpt_fail(
            err, CKPT_INVALID,
            "POSIX extended regular expressions have no '%.2s'; write '%s' without it, "
            "as with [^.]* for one segment, or ^ and $ for the ends",
            foreign, r->asked->from);
    int code = pattern.overflowed ? REG_ESPACE : regcomp(&r->pattern, pattern.text, REG_EXTENDED);
    if (code != 0) {
        char reason[200];
        regerror(code, &r->pattern, reason, sizeof reason);
        return ckpt_fail(err, CKPT_INVALID,
                         "'%s' is not a POSIX extended regular expression: %s; correct it",
                         r->asked->from, reason);
    }
    r->compiled = true;
    return check_replacement(r, err);
}

/* A pickled module's names are its classes' attributes, which their code refers to. */
static ckpt_status refuse_modules(ckpt_plan *plan, renamer *r, ckpt_error *err)
{
    const ckpt_roles *roles;
    CKPT_TRY(ckpt_plan_roles(&roles, plan, err));
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++)
        for (size_t i = 0; ckpt_is_module(role->value) && i < ckpt_value_count(role->tensors); i++)
            if (rename_one(r, ckpt_value_key(role->tensors, i)->text.data))
                return CKPT_FAIL(
                    err, CKPT_UNSUPPORTED, plan->doc->info.path,
                    "it holds a whole module, whose code relies on its names; make a "
                    "state dict with `ckpt convert --only weights`, and rename in that");
    return CKPT_OK;
}

/* Offers the start of each weight's name, cut to as many segments as the prefix has. */
static void offer_prefixes(ckpt_typo *typo, const ckpt_role *role)
{
    for (size_t i = 0; i < ckpt_value_count(role->tensors); i++) {
        const char *name = ckpt_value_string(ckpt_value_key(role->tensors, i)), *end = name;
        if (!name)
            continue;
        for (const char *dot = typo->given; (dot = strchr(dot, '.')); dot++)
            end = strchr(end, '.') ? strchr(end, '.') + 1 : end;
        char start[sizeof typo->nearest];
        end = ckpt_name_ends(typo->given, ".") ? end : strchrnul(end, '.');
        snprintf(start, sizeof start, "%.*s", (int)(end - name), name);
        ckpt_typo_offer(typo, start);
    }
}

static ckpt_status fail_unused(ckpt_plan *plan, const rule *unused, ckpt_error *err)
{
    const char *path = plan->doc->info.path;
    const ckpt_roles *roles;
    if (!*unused->asked->from)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, path,
                         "it has no state dict to rename in; use --rename-key for other keys");
    CKPT_TRY(ckpt_plan_roles(&roles, plan, err));
    ckpt_typo typo = {unused->asked->from};
    for (size_t i = 0; i < roles->count && !unused->compiled; i++)
        if (roles->roles[i].kind == CKPT_ROLE_WEIGHTS)
            offer_prefixes(&typo, &roles->roles[i]);
    return CKPT_FAIL(err, CKPT_INVALID, path,
                     "no weight's name %s '%s'; %s`ckpt inspect --tree` lists the names",
                     unused->compiled ? "matches" : "starts with the segment", typo.given,
                     ckpt_typo_question(&typo));
}

static ckpt_status rename_all(ckpt_plan *plan, renamer *r, ckpt_error *err)
{
    const char *path = plan->doc->info.path;
    for (size_t i = 0; i < r->count; i++)
        if (r->rules[i].asked->is_pattern)
            CKPT_TRY(compile(&r->rules[i], err));
    CKPT_TRY(ckpt_plan_commit(plan, err));
    CKPT_TRY(refuse_modules(plan, r, err));
    ckpt_status status = ckpt_plan_rename_with(plan, rename_one, r, err);
    if (r->overflowed)
        return CKPT_FAIL(err, CKPT_LIMIT, path, "a new name would pass %d bytes; shorten it",
                         CKPT_NAME_SIZE);
    CKPT_TRY(status);
    for (const rule *each = r->rules; each < r->rules + r->count; each++)
        if (!each->used)
            return fail_unused(plan, each, err);
    return ckpt_plan_commit(plan, err);
}

ckpt_status ckpt_plan_rename(ckpt_plan *plan, const ckpt_rename *renames, size_t count,
                             ckpt_error *err)
{
    renamer r = {plan->doc, ckpt_arena_alloc(&plan->doc->arena, count, sizeof(rule)), count, false};
    if (!r.rules)
        return ckpt_doc_exhausted(plan->doc, err);
    for (size_t i = 0; i < count; i++)
        r.rules[i].asked = &renames[i];
    ckpt_status status = rename_all(plan, &r, err);
    for (size_t i = 0; i < count; i++)
        if (r.rules[i].compiled)
            regfree(&r.rules[i].pattern);
    return status;
}
