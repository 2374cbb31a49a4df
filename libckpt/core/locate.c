/* From values back to their key paths. */
#include "core/locate.h"

#include <stdlib.h>

#include "core/doc.h"
#include "core/walk.h"
#include "util/error.h"

typedef struct {
    ckpt_doc *doc;
    const ckpt_path **paths; /* by value id */
    uint8_t *states;
    size_t unfound;
} locator;

enum { UNWANTED, WANTED, FOUND, FOUND_PLAIN };

/* Steps get their own copies of keys, which later edits may change. */
static const ckpt_path *keep(ckpt_doc *doc, const ckpt_path *path)
{
    ckpt_path *copy = path ? ckpt_arena_alloc(&doc->arena, 1, sizeof *copy) : NULL;
    if (copy) {
        *copy = *path;
        copy->parent = keep(doc, path->parent);
        if (path->key && path->key->kind > CKPT_STRING)
            copy->key =
                (const ckpt_value *)ckpt_arena_copy(&doc->arena, path->key, sizeof *path->key);
    }
    return copy;
}

static void meet(locator *l, const ckpt_value *value, const ckpt_path *path)
{
    uint8_t *state = &l->states[value->id], quality = !path || path->plain ? FOUND_PLAIN : FOUND;
    if (*state == UNWANTED || *state >= quality)
        return;
    l->unfound -= *state == WANTED;
    *state = quality;
    l->paths[value->id] = keep(l->doc, path);
}

static ckpt_walk_step visit(void *context, ckpt_value *value, const ckpt_path *path)
{
    meet(context, value, path);
    if (value->recipe)
        meet(context, value->recipe->callable, path);
    if (path && path->key)
        meet(context, path->key, path->parent);
    return CKPT_WALK_INTO;
}

ckpt_status ckpt_locate(const ckpt_path **out, ckpt_doc *doc, const ckpt_place *places,
                        size_t count, ckpt_error *err)
{
    locator l = {doc, (const ckpt_path **)calloc(doc->value_count + 1, sizeof(ckpt_path *)),
                 calloc(doc->value_count + 1, 1), 0};
    ckpt_status status = l.paths && l.states ? CKPT_OK : CKPT_FAIL_MEMORY(err, doc->info.path);
    for (size_t i = 0; i < count && status == CKPT_OK; i++)
        if (places[i].value && l.states[places[i].value->id] == UNWANTED) {
            l.states[places[i].value->id] = WANTED;
            l.unfound++;
        }
    const unsigned passes[] = {CKPT_WALK_PARTS, CKPT_WALK_RECIPES | CKPT_WALK_ONCE};
    for (size_t i = 0; i < CKPT_COUNT_OF(passes) && l.unfound > 0 && status == CKPT_OK; i++)
        status = ckpt_walk(doc, doc->root, passes[i], visit, &l, err);
    for (size_t i = 0; i < count && status == CKPT_OK; i++) {
        const ckpt_path *path = out[i] = places[i].value ? l.paths[places[i].value->id] : NULL;
        ckpt_path *step = places[i].key ? ckpt_arena_alloc(&doc->arena, 1, sizeof *step) : NULL;
        if (step) {
            *step = (ckpt_path){.parent = path,
                                .key = ckpt_string_new(doc, places[i].key),
                                .plain = !path || path->plain};
            out[i] = step;
        }
    }
    free((void *)l.paths);
    free(l.states);
    return status == CKPT_OK ? ckpt_doc_check_whole(doc, err) : status;
}
