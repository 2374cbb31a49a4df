/* Matching key paths. */
#include "selection.h"

#include <ckpt/private/typo.h>
#include <fnmatch.h>
#include <string.h>

static void use_dots(char *text)
{
    while ((text = strchr(text, '/')))
        *text = '.';
}

static bool matches(const char *dotted, const char *pattern)
{
    char glob[PATH_TEXT_SIZE];
    size_t size = strnlen(pattern, sizeof glob - sizeof ".*");
    *(char *)mempcpy(glob, pattern, size) = '\0';
    use_dots(glob);
    if (strstr(dotted, glob))
        return true;
    if (!strpbrk(glob, "*?["))
        return false;
    for (int below = 0; below < 2; below++) { /* the value itself, then whatever it holds */
        for (const char *segment = dotted; segment;
             segment = strchr(segment, '.') ? strchr(segment, '.') + 1 : NULL)
            if (fnmatch(glob, segment, FNM_NOESCAPE) == 0)
                return true;
        memcpy(glob + size, ".*", sizeof ".*");
    }
    return false;
}

bool is_selected(const ckpt_path *path, const word_list *patterns)
{
    if (patterns->count == 0)
        return true;
    char text[PATH_TEXT_SIZE];
    ckpt_path_format(text, sizeof text, path);
    use_dots(text);
    for (size_t i = 0; i < patterns->count; i++)
        if (matches(text, patterns->items[i]))
            return true;
    return false;
}

typedef struct {
    const word_list *patterns;
    ckpt_typo typo;
    size_t separators; /* in what was typed */
    bool matched;
} suggestion;

/* Offers each run of as many segments as were typed. */
static ckpt_walk_step offer_segments(void *context, ckpt_value *value, const ckpt_path *path)
{
    suggestion *s = context;
    char text[PATH_TEXT_SIZE];
    (void)value;
    s->matched |= is_selected(path, s->patterns);
    ckpt_path_format(text, sizeof text, path);
    for (char *start = text; *start; start += *start != '\0') {
        char *end = start + strcspn(start, "./");
        for (size_t i = 0; i < s->separators && *end; i++)
            end += 1 + strcspn(end + 1, "./");
        const char separator = *end;
        *end = '\0';
        ckpt_typo_offer(&s->typo, start);
        *end = separator;
        start += strcspn(start, "./");
    }
    return CKPT_WALK_INTO;
}

const char *suggest_pattern(ckpt_doc *const *docs, size_t count, const word_list *patterns)
{
    if (patterns->count == 0)
        return "";
    char *core = duplicate(patterns->items[0] + strspn(patterns->items[0], "*./"));
    for (char *end = core + strlen(core); end > core && strchr("*./", end[-1]);)
        *--end = '\0';
    suggestion s = {patterns, {core}};
    for (const char *at = core; (at = strpbrk(at, "./")); at++)
        s.separators++;
    ckpt_error unused;
    for (size_t i = 0; i < count; i++)
        if (ckpt_doc_walk(docs[i], offer_segments, &s, &unused) != CKPT_OK)
            return "";
    return s.matched ? "" : duplicate(ckpt_typo_question(&s.typo));
}

key_match match_key(const ckpt_path *path, const char *key)
{
    char text[PATH_TEXT_SIZE], wanted[PATH_TEXT_SIZE];
    size_t size = ckpt_path_format(text, sizeof text, path),
           key_size = ckpt_text_escape(wanted, sizeof wanted, key, strlen(key));
    if (strcmp(text, wanted) == 0)
        return MATCH_EXACT;
    use_dots(text);
    use_dots(wanted);
    if (size < key_size || strcmp(text + size - key_size, wanted) != 0)
        return MATCH_NONE;
    return size == key_size                   ? MATCH_LOOSE
           : text[size - key_size - 1] == '.' ? MATCH_ENDING
                                              : MATCH_NONE;
}
