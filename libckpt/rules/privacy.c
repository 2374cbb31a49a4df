/* Tokens and home folders in a checkpoint's text. Findings never show them. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/walk.h"
#include "rules/checker.h"
#include "util/text.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static const char mask[] = "***";

/* The part of a text that is to be hidden. */
typedef struct {
    const char *start; /* of what is shown of it */
    const char *hidden;
    size_t size;
} match;

/* Finds the first at or after `from`, and reads no further than its end. */
typedef bool (*finder)(match *out, const char *text, const char *from, const char *key);

static bool is_word_letter(char c)
{
    return (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z') || c == '_';
}

/* "eos_token" and the like name words of a vocabulary, and "<HUB_TOKEN>" is a mask already. */
static bool names_credential(const char *key, const char *text)
{
    bool token =
        ckpt_name_has_word(key, "token") &&
        (strcasecmp(key, "token") == 0 || strcasestr(key, "auth") || strcasestr(key, "access") ||
         strcasestr(key, "api") || strcasestr(key, "hub") || strcasestr(key, "hf"));
    bool credential = token || strcasestr(key, "password") || strcasestr(key, "secret") ||
                      ckpt_name_ends(key, "api_key") || ckpt_name_ends(key, "API_KEY") ||
                      ckpt_name_ends(key, "wandb_key");
    return credential && strlen(text) >= 8 && !strpbrk(text, "<>$ \n") && *text != '/' &&
           !strstr(text, mask);
}

static bool match_token(match *out, const char *at)
{
    static const struct {
        const char *prefix, *alphabet;
        size_t length;
    } tokens[] = {
        {"hf_", ALPHANUMERIC, 30},
        {"ghp_", ALPHANUMERIC, 30},
        {"gho_", ALPHANUMERIC, 30},
        {"ghs_", ALPHANUMERIC, 30},
        {"github_pat_", ALPHANUMERIC "_", 40},
        {"glpat-", ALPHANUMERIC "_-", 20},
        {"sk-", ALPHANUMERIC "_-", 32},
        {"AKIA", ALPHANUMERIC, 16},
        {"AIza", ALPHANUMERIC "_-", 35},
        {"xoxb-", ALPHANUMERIC "-", 20},
        {"xoxp-", ALPHANUMERIC "-", 20},
        {"PRIVATE KEY-----", ALPHANUMERIC "+/=\r\n", 40},
    };
    for (size_t i = 0; i < CKPT_COUNT_OF(tokens); i++) {
        if (*at != *tokens[i].prefix || !ckpt_name_starts(at, tokens[i].prefix))
            continue;
        const char *rest = at + strlen(tokens[i].prefix);
        *out = (match){at, rest, strspn(rest, tokens[i].alphabet)};
        return out->size >= tokens[i].length;
    }
    return false;
}

/* scheme://user:password@host */
static bool match_password(match *out, const char *text, const char *colon)
{
    const char *user = colon;
    while (user > text && !strchr(":/@ \n", user[-1]))
        user--;
    if (user - text < 3 || !ckpt_name_starts(user - 3, "://"))
        return false;
    *out = (match){colon, colon + 1, strcspn(colon + 1, "/@ \n")};
    return out->size > 0 && out->hidden[out->size] == '@' && !ckpt_name_starts(out->hidden, mask);
}

static bool find_secret(match *out, const char *text, const char *from, const char *key)
{
    for (const char *at = from; *at; at++)
        if (*at == ':' ? match_password(out, text, at)
                       : (at == text || !is_word_letter(at[-1])) && match_token(out, at))
            return true;
    *out = (match){from, from, *key && names_credential(key, from) ? strlen(from) : 0};
    return out->size > 0;
}

static bool find_home(match *out, const char *text, const char *from, const char *key)
{
    static const char *const homes[] = {"/home/", "/Users/", "\\Users\\", "\\Users\\\\"};
    (void)text, (void)key;
    for (const char *at = from; (at = strpbrk(at, "/\\")); at++)
        for (size_t i = 0; i < CKPT_COUNT_OF(homes); i++) {
            if (!ckpt_name_starts(at, homes[i]))
                continue;
            const char *user = at + strlen(homes[i]);
            *out = (match){at, user, strcspn(user, "/\\'\"\n ")};
            if (out->size > 0 && !ckpt_name_starts(user, mask))
                return true;
        }
    return false;
}

size_t ckpt_text_mask(char *out, size_t capacity, const char *text)
{
    ckpt_line line = ckpt_line_start(out, capacity);
    const char *rest = text;
    while (!line.cut) {
        match secret, home;
        bool has_secret = find_secret(&secret, text, rest, ""),
             has_home = find_home(&home, text, rest, "");
        if (!has_secret && !has_home)
            break;
        match first = !has_home || (has_secret && secret.hidden < home.hidden) ? secret : home;
        ckpt_line_add(&line, rest, (size_t)(first.hidden - rest));
        ckpt_line_add(&line, mask, strlen(mask));
        rest = first.hidden + first.size;
    }
    ckpt_line_add(&line, rest, strlen(rest));
    return line.size;
}

typedef struct {
    ckpt_checker *c;
    finder find;
    uint8_t *searched; /* by value id */
    size_t known;      /* values that it has room for */
} search;

static ckpt_value *redacted(const search *s, const ckpt_value *value, const char *key)
{
    char *copy = ckpt_arena_alloc(&s->c->doc->arena, 2 * value->text.size + sizeof mask, 1),
         *end = copy;
    const char *rest = value->text.data;
    for (match found; copy && s->find(&found, value->text.data, rest, key);
         rest = found.hidden + found.size)
        end = stpcpy(mempcpy(end, rest, (size_t)(found.hidden - rest)), mask);
    size_t left = value->text.size - (size_t)(rest - value->text.data);
    return copy ? ckpt_text_new(s->c->doc, CKPT_STRING, copy,
                                (size_t)((char *)mempcpy(end, rest, left) - copy))
                : NULL;
}

static void report(const search *s, ckpt_value *text, ckpt_place place, const char *shown,
                   const char *key)
{
    ckpt_checker *c = s->c;
    bool wanted = s->find == find_secret
                      ? ckpt_found(c, CKPT_ISSUE(CKPT_WARNING, CKPT_FIX_LOSSY), place,
                                   "it holds what looks like a credential (%s%s)", shown, mask)
                      : ckpt_found(c, CKPT_ISSUE(CKPT_NOTE, CKPT_FIX_LOSSY), place,
                                   "it names a user's home folder (%s%s)", shown, mask);
    if (!wanted)
        return;
    ckpt_plan_become(c->plan, text, key ? redacted(s, text, key) : ckpt_string_new(c->doc, mask));
    ckpt_plan_tell(c->plan, place, s->find == find_secret ? "a credential" : "a user's name", mask,
                   true);
}

static void examine(const search *s, ckpt_value *text, ckpt_place place, const char *key)
{
    enum { SHORTEST = 7, LONG = 256 };
    match found;
    char shown[24] = {0};
    if (!ckpt_value_is(text, CKPT_STRING) || text->text.size < SHORTEST)
        return;
    /* A long text can be shared by many places. */
    if (text->text.size > LONG && text->id < s->known) {
        if (s->searched[text->id])
            return;
        s->searched[text->id] = true;
    }
    if (!s->find(&found, text->text.data, text->text.data, key))
        return;
    memcpy(shown, found.start, (size_t)(found.hidden - found.start));
    report(s, text, place, shown, key);
}

static ckpt_walk_step visit(void *context, ckpt_value *value, const ckpt_path *path)
{
    const search *s = context;
    examine(s, value, ckpt_at(value, NULL), ckpt_path_name(path));
    for (size_t i = 0; value->kind == CKPT_MAP && i < ckpt_value_count(value); i++)
        examine(s, ckpt_value_key(value, i), ckpt_at(value, NULL), "");
    /* A pickled path is a call with a string for each part. */
    const ckpt_value *parts =
        value->kind == CKPT_OBJECT && ckpt_name_starts(ckpt_value_class(value), "pathlib.")
            ? value->recipe->args
            : NULL;
    ckpt_value *user = ckpt_value_item(parts, 2);
    if (s->find == find_home && ckpt_value_string(user) && !ckpt_value_equals(user, mask) &&
        (ckpt_value_equals(ckpt_value_item(parts, 1), "home") ||
         ckpt_value_equals(ckpt_value_item(parts, 1), "Users")))
        report(s, user, ckpt_at(value, NULL), "/home/", NULL);
    return CKPT_WALK_INTO;
}

static ckpt_status detect(ckpt_checker *c, finder find)
{
    search s = {c, find, calloc(c->doc->value_count + 1, 1), c->doc->value_count};
    if (!s.searched)
        return CKPT_FAIL_MEMORY(c->err, c->doc->info.path);
    const ckpt_value *metadata = c->doc->info.metadata;
    for (size_t i = 0; i < ckpt_value_count(metadata); i++)
        examine(&s, ckpt_value_item(metadata, i), CKPT_IN_FILE,
                ckpt_value_key(metadata, i)->text.data);
    ckpt_status status = ckpt_walk(c->doc, c->doc->root, CKPT_WALK_ONCE, visit, &s, c->err);
    free(s.searched);
    return status;
}

static ckpt_status detect_secrets(ckpt_checker *c)
{
    return detect(c, find_secret);
}

static ckpt_status detect_homes(ckpt_checker *c)
{
    return detect(c, find_home);
}

const ckpt_rule ckpt_rule_secret = {
    {"secret", "Its text holds a token, a key or a password",
     "Revoke it if the file has been shared, and publish only a redacted copy.",
     CKPT_SYMPTOMS("contains valid Hugging Face secrets")},
    detect_secrets,
    .mends = true,
};

const ckpt_rule ckpt_rule_home_path = {
    {"home-path", "Its text names a user's home folder",
     "This matters only for publishing. Resuming may need the paths, so redact a copy.",
     CKPT_NO_SYMPTOMS},
    detect_homes,
    .mends = true,
};
