/* A checkpoint's weights by layer, with their statistics and their distance from an earlier save.
 */
#include <stdio.h>
#include <string.h>

#include "ckpt/private/history.h"
#include "core/dtype.h"
#include "core/walk.h"
#include "formats/formats.h"
#include "jobs/diff.h"
#include "scan/compare.h"
#include "state/wrappers.h"
#include "util/bytes.h"
#include "util/error.h"

typedef struct {
    ckpt_layer_state *layer;
    ckpt_weight *last;
    size_t floats, compared, added; /* of its weights */
    bool reshaped;
} tally;

typedef struct {
    ckpt_doc *doc;
    ckpt_role_kind kind;
    size_t model_count, weight_count, layer_count;
    ckpt_weight *weights;
    ckpt_scan *scans;
    ckpt_layer_state *layers;
    tally *tallies, **tally_of;        /* by layer; by weight */
    const ckpt_tensor **first_tensors; /* by storage */
    ckpt_table by_name;
    ckpt_arena scratch; /* for what the result does not point to */
    ckpt_error *err;
} survey;

static size_t count_roles(size_t *tensors, const ckpt_roles *roles, ckpt_role_kind kind)
{
    size_t count = 0;
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++) {
        count += role->kind == kind;
        *tensors += role->kind == kind ? ckpt_value_count(role->tensors) : 0;
    }
    return count;
}

typedef struct {
    char weight[CKPT_NAME_SIZE], layer[CKPT_NAME_SIZE];
} names;

/* A name is masked before its slashes become dots, which would disguise a home folder or a URL. A
 * layer stays the same when a resumed run gains or loses a wrapper. */
static void name_weight(names *out, const survey *s, const ckpt_role *role, const ckpt_value *key)
{
    char plain[CKPT_NAME_SIZE], own[CKPT_NAME_SIZE], model[200];
    const char *place = *role->path ? role->path : role->name;
    ckpt_text_mask(model, sizeof model, s->model_count < 2 ? "" : place);
    ckpt_path_format(plain, sizeof plain, &(ckpt_path){.key = key});
    ckpt_text_mask(own, sizeof own, plain);
    const char *inner = ckpt_past_wrappers(ckpt_path_use_dots(own)), *slash = *model ? "/" : "";
    snprintf(out->weight, sizeof out->weight, "%s%s%.1800s", model, slash, own);
    snprintf(out->layer, sizeof out->layer, "%s%s%.*s", model, slash,
             (int)ckpt_min(ckpt_layer_name_size(inner), 1800), inner);
}

static bool is_tied(survey *s, const ckpt_tensor *tensor)
{
    if (!tensor || !tensor->storage)
        return false;
    const ckpt_tensor **first = &s->first_tensors[tensor->storage->index];
    if (*first)
        return ckpt_tensor_same_view(*first, tensor);
    *first = tensor;
    return false;
}

static bool add_weight(survey *s, const ckpt_role *role, size_t index)
{
    names text;
    const ckpt_value *key = ckpt_value_key(role->tensors, index);
    name_weight(&text, s, role, key);
    size_t layer_size = strlen(text.layer);
    const char *name = ckpt_value_equals(key, text.weight)
                           ? key->text.data
                           : ckpt_arena_copy(&s->doc->arena, text.weight, strlen(text.weight)),
               *layer = ckpt_arena_copy(&s->doc->arena, text.layer, layer_size);
    void **slot = name && layer ? ckpt_table_at(&s->by_name, layer, layer_size) : NULL;
    if (!slot)
        return false;
    size_t at = s->weight_count++;
    s->scans[at].tensor = ckpt_value_item(role->tensors, index);
    s->weights[at] =
        (ckpt_weight){name, &s->scans[at], is_tied(s, ckpt_value_tensor(s->scans[at].tensor))};
    tally *t = *slot;
    if (t) {
        t->last->next = &s->weights[at];
    } else {
        t = *slot = &s->tallies[s->layer_count];
        t->layer = &s->layers[s->layer_count++];
        t->layer->name = layer;
        t->layer->weights = &s->weights[at];
    }
    t->last = &s->weights[at];
    s->tally_of[at] = t;
    return true;
}

static ckpt_status list_weights(survey *s)
{
    const ckpt_roles *roles;
    ckpt_arena *arena = &s->doc->arena;
    size_t most = 0;
    CKPT_TRY(ckpt_roles_find(&roles, s->doc, s->err));
    s->kind = CKPT_ROLE_WEIGHTS;
    if (!(s->model_count = count_roles(&most, roles, s->kind)))
        s->model_count = count_roles(&most, roles, s->kind = CKPT_ROLE_EMA);
    s->weights = ckpt_arena_alloc(arena, most, sizeof *s->weights);
    s->scans = ckpt_arena_alloc(arena, most, sizeof *s->scans);
    s->layers = ckpt_arena_alloc(arena, most, sizeof *s->layers);
    s->tallies = ckpt_arena_alloc(&s->scratch, most, sizeof *s->tallies);
    s->tally_of = (tally **)ckpt_arena_alloc(&s->scratch, most, sizeof *s->tally_of);
    s->first_tensors = (const ckpt_tensor **)ckpt_arena_alloc(&s->scratch, s->doc->storage_count,
                                                              sizeof *s->first_tensors);
    arena->failed |= !ckpt_table_reserve(&s->by_name, most) || s->scratch.failed;
    CKPT_TRY(ckpt_doc_check_whole(s->doc, s->err));
    for (const ckpt_role *role = roles->roles; role < roles->roles + roles->count; role++)
        for (size_t i = 0; role->kind == s->kind && i < ckpt_value_count(role->tensors); i++)
            if (!add_weight(s, role, i))
                return ckpt_doc_exhausted(s->doc, s->err);
    return ckpt_doc_check_whole(s->doc, s->err);
}

static ckpt_status scan_weights(const survey *s)
{
    CKPT_TRY(ckpt_tensors_scan(s->scans, s->weight_count, CKPT_SCAN_STATS, s->err));
    CKPT_TRY(ckpt_doc_check_unchanged(s->doc, false, s->err));
    for (size_t i = 0; i < s->weight_count; i++) {
        if (s->scans[i].damaged)
            return CKPT_FAIL(s->err, CKPT_DAMAGED, s->doc->info.path, "%s fails its checksum",
                             s->weights[i].name);
        s->tally_of[i]->layer->non_finite += s->scans[i].stats.nan + s->scans[i].stats.inf;
    }
    return CKPT_OK;
}

static bool holds_floats(const ckpt_value *value)
{
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    return tensor && ckpt_dtype_classify(ckpt_dtype_component(tensor->dtype)) == CKPT_CLASS_FLOAT;
}

static bool is_weight(const survey *s, const ckpt_leaf *leaf)
{
    return leaf && ckpt_leaf_node(leaf)->name && leaf->role->kind == s->kind;
}

/* `entry` pairs the weight with an earlier one, or is NULL. */
static void count_weight(tally *t, const ckpt_value *weight, const ckpt_diff_entry *entry)
{
    if (!holds_floats(weight))
        return;
    t->floats++;
    t->added += !entry;
    t->reshaped |= entry && (entry->kinds & CKPT_BIT(CKPT_DIFF_SHAPE));
    if (entry && entry->gap.count > 0) {
        t->compared++;
        ckpt_gap_add(&t->layer->gap, &entry->gap);
    }
}

static void note_removal(const survey *s, const ckpt_leaf *leaf)
{
    names text;
    name_weight(&text, s, leaf->role, ckpt_leaf_node(leaf)->name);
    tally *t = ckpt_table_find(&s->by_name, text.layer, strlen(text.layer));
    if (t && holds_floats(leaf->value))
        t->reshaped = true;
}

static ckpt_status compare_weights(const survey *s, ckpt_doc *earlier)
{
    ckpt_diff diff;
    CKPT_TRY(ckpt_docs_diff(&diff, earlier, s->doc,
                            &(ckpt_diff_options){.roles = CKPT_BIT(s->kind)}, s->err));
    const ckpt_diff_entry **pairs = (const ckpt_diff_entry **)ckpt_arena_alloc(
        &s->doc->arena, s->doc->value_count, sizeof *pairs);
    if (!pairs)
        return ckpt_doc_exhausted(s->doc, s->err);
    for (const ckpt_diff_entry *e = diff.entries; e < diff.entries + diff.entry_count; e++) {
        if (is_weight(s, e->a) && is_weight(s, e->b))
            pairs[e->b->value->id] = e;
        else if (is_weight(s, e->a))
            note_removal(s, e->a);
    }
    for (size_t i = 0; i < s->weight_count; i++)
        count_weight(s->tally_of[i], s->scans[i].tensor, pairs[s->scans[i].tensor->id]);
    for (const tally *t = s->tallies; t < s->tallies + s->layer_count; t++)
        t->layer->change = t->floats > 0 && t->added == t->floats ? CKPT_LAYER_NEW
                           : t->added > 0 || t->reshaped          ? CKPT_LAYER_RESHAPED
                           : t->compared > 0                      ? CKPT_LAYER_COMPARED
                                                                  : CKPT_LAYER_UNCOMPARED;
    return CKPT_OK;
}

ckpt_status ckpt_doc_layers(const ckpt_layer_state **out, size_t *count, ckpt_doc *doc,
                            ckpt_doc *earlier, ckpt_error *err)
{
    survey s = {.doc = doc, .by_name = {.arena = &s.scratch}, .err = err};
    ckpt_status status = list_weights(&s);
    if (status == CKPT_OK)
        status = scan_weights(&s);
    if (status == CKPT_OK && earlier && s.weight_count > 0)
        status = compare_weights(&s, earlier);
    ckpt_arena_free(&s.scratch);
    CKPT_TRY(status);
    *out = s.layers;
    *count = s.layer_count;
    return CKPT_OK;
}
