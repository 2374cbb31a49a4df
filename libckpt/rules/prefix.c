/* Names that a wrapper left on the weights. */
#include <string.h>

#include "rules/checker.h"
#include "util/text.h"

/* These are never a layer's own name, so they count wherever they stand. */
static const char *const wrappers[] = {"_orig_mod.", "_fsdp_wrapped_module.",
                                       "_checkpoint_wrapped_module."};

typedef struct {
    ckpt_doc *doc;
    const char *common; /* the start of every name, up to its last "module."; or NULL */
} stripper;

static size_t wrapper_size(const char *segment, bool or_module)
{
    for (size_t i = 0; i < CKPT_COUNT_OF(wrappers); i++)
        if (ckpt_name_starts(segment, wrappers[i]))
            return strlen(wrappers[i]);
    return or_module && ckpt_name_starts(segment, "module.") ? strlen("module.") : 0;
}

static const char *strip(void *context, const char *name)
{
    const stripper *s = context;
    size_t common = s->common && ckpt_name_starts(name, s->common) ? strlen(s->common) : 0;
    if (common == 0 && !strstr(name, "_mod"))
        return NULL;
    char *stripped = ckpt_arena_alloc(&s->doc->arena, strlen(name) + 1, 1), *end = stripped;
    for (const char *at = name; stripped && *at;) {
        size_t skipped = wrapper_size(at, at < name + common), size = strcspn(at, ".");
        size += at[size] == '.';
        if (!skipped)
            end = mempcpy(end, at, size);
        at += size;
    }
    return stripped && strcmp(stripped, name) != 0 ? stripped : NULL;
}

/* A layer may be called "module", so that counts only where every name goes through it. */
static const char *common_module_prefix(ckpt_doc *doc, const ckpt_value *weights)
{
    const char *first = ckpt_value_string(ckpt_value_key(weights, 0));
    size_t shared = first ? strlen(first) : 0, size = 0;
    for (size_t i = 1; i < ckpt_value_count(weights) && shared > 0; i++) {
        const char *name = ckpt_value_string(ckpt_value_key(weights, i));
        size_t same = 0;
        while (name && same < shared && name[same] == first[same])
            same++;
        shared = same;
    }
    for (size_t at = 0; at + strlen("module.") <= shared; at += strcspn(first + at, ".") + 1)
        if (ckpt_name_starts(first + at, "module."))
            size = at + strlen("module.");
    return size ? ckpt_arena_copy(&doc->arena, first, size) : NULL;
}

static ckpt_status detect(ckpt_checker *c)
{
    CKPT_EACH_ROLE (role, c, CKPT_ROLE_WEIGHTS) {
        stripper s = {c->doc, role->value->kind == CKPT_MAP
                                  ? common_module_prefix(c->doc, role->tensors)
                                  : NULL};
        for (size_t i = 0; i < ckpt_value_count(role->tensors) && role->value->kind == CKPT_MAP;
             i++) {
            const char *name = ckpt_value_string(ckpt_value_key(role->tensors, i)),
                       *bare = name ? strip(&s, name) : NULL;
            if (!bare)
                continue;
            if (ckpt_found(c, CKPT_ISSUE(CKPT_WARNING, CKPT_FIX_EXACT), ckpt_at(role->value, NULL),
                           "its names carry a wrapper's prefix (%s for %s), so only a model "
                           "wrapped the same way loads them; strict=False would load nothing",
                           name, bare))
                return ckpt_plan_rename_with(c->plan, strip, &s, c->err);
            break;
        }
    }
    return CKPT_OK;
}

const ckpt_rule ckpt_rule_wrapper_prefix = {
    {"wrapper-prefix", "Names carry the prefix of DataParallel, torch.compile or FSDP",
     "Strip it, unless your code loads into a model that is wrapped the same way.",
     CKPT_SYMPTOMS("Missing key(s)", "Unexpected key(s)", "newly initialized", "_orig_mod.")},
    detect,
    .mends = true,
    .repeats = true,
};
