/* Names that a wrapper left on the weights. */
#include <string.h>

#include "rules/checker.h"
#include "state/wrappers.h"
#include "util/text.h"

typedef struct {
    ckpt_doc *doc;
    const char *common; /* the start of every name, up to its last "module."; or NULL */
} stripper;

static const char *strip(void *context, const char *name)
{
    const stripper *s = context;
    size_t common = s->common && ckpt_name_starts(name, s->common) ? strlen(s->common) : 0;
    if (common == 0 && !strstr(name, "_mod"))
        return NULL;
    char *stripped = ckpt_arena_alloc(&s->doc->arena, strlen(name) + 1, 1), *end = stripped;
    for (const char *at = name; stripped && *at;) {
        /* The other wrappers' names are never a layer's own, so they count wherever they stand. */
        bool skipped = ckpt_wrapper_size(at) > 0 && (at < name + common || !ckpt_below_module(at));
        size_t size = strcspn(at, ".");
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
    for (size_t at = 0; at + strlen(CKPT_MODULE_PREFIX) <= shared;
         at += strcspn(first + at, ".") + 1)
        if (ckpt_below_module(first + at))
            size = at + strlen(CKPT_MODULE_PREFIX);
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
