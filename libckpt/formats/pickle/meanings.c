/* Looking up and applying meanings. */
#include "formats/pickle/meanings.h"

#include <string.h>

#include "util/bytes.h"
#include "util/text.h"

enum { MAX_NESTING = 8 };

void ckpt_meaning_find(ckpt_global *global)
{
    const ckpt_meaning *tables[] = {ckpt_torch_meanings, ckpt_python_meanings, ckpt_numpy_meanings};
    global->is_gateway =
        ckpt_name_among(global->name, CKPT_NAMES("builtins.getattr", "__builtin__.getattr")) ||
        ckpt_name_ends(global->name, "._load_from_bytes");
    for (size_t i = 0; i < CKPT_COUNT_OF(tables); i++)
        for (const ckpt_meaning *meaning = tables[i]; meaning->name; meaning++)
            if (strcmp(meaning->name, global->name) == 0) {
                global->meaning = meaning;
                return;
            }
    ckpt_torch_family_find(global);
}

/* The copy keeps the recipe, which a meaning may take from the call itself. */
void ckpt_note_indirection(ckpt_doc *doc, ckpt_value *call)
{
    const ckpt_recipe *recipe = call->recipe;
    bool indirect = recipe->callable->kind != CKPT_GLOBAL || ckpt_is_gateway(recipe->callable);
    for (size_t i = 0; i < ckpt_min(recipe->args->items.used, CKPT_EARLY_ARGUMENTS); i++) {
        const ckpt_recipe *made = recipe->args->items.slots[i]->recipe;
        indirect |= made && ckpt_is_gateway(made->callable);
    }
    ckpt_value *copy = indirect ? ckpt_value_new(doc, CKPT_OBJECT) : NULL;
    if (copy) {
        copy->id = call->id;
        copy->recipe = (ckpt_recipe *)ckpt_arena_copy(&doc->arena, recipe, sizeof *recipe);
        if (copy->recipe)
            ckpt_doc_record(doc, &doc->indirections, copy);
    }
}

static const ckpt_meaning *meaning_of(const ckpt_doc *doc, const ckpt_value *object)
{
    const ckpt_value *callable = object->recipe->callable;
    if (callable->kind != CKPT_GLOBAL)
        return NULL;
    /* A scan has no storages to make tensors of, and must not stop at one. */
    const char *name = callable->global->name;
    bool skipped =
        doc->scanning && (ckpt_name_starts(name, "torch.") || ckpt_name_starts(name, "numpy.") ||
                          ckpt_name_starts(name, "jax."));
    return skipped ? NULL : callable->global->meaning;
}

ckpt_status ckpt_meaning_of_call(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    const ckpt_meaning *meaning = meaning_of(doc, object);
    size_t count = object->recipe->args->items.used;
    if (meaning && meaning->most > 0 && (count < meaning->least || count > meaning->most))
        ckpt_doc_note_flaw(doc, "%s is given %zu arguments", meaning->name, count);
    return meaning && meaning->on_call ? meaning->on_call(doc, object, err) : CKPT_OK;
}

ckpt_status ckpt_meaning_of_state(ckpt_doc *doc, ckpt_value *object, ckpt_error *err)
{
    const ckpt_meaning *meaning = meaning_of(doc, object);
    if (meaning && meaning->on_state && object->kind == CKPT_OBJECT)
        return meaning->on_state(doc, object, err);
    if (object->kind == CKPT_TENSOR && !object->tensor->attributes)
        object->tensor->attributes = object->recipe->state;
    return CKPT_OK;
}

ckpt_status ckpt_meaning_nested(ckpt_interpreter interpret, ckpt_doc *doc, ckpt_value *object,
                                ckpt_error *err)
{
    if (doc->nesting == MAX_NESTING)
        return CKPT_FAIL(err, CKPT_LIMIT, doc->info.path,
                         "its pickles or tensor classes nest more than %d deep; do not load it",
                         MAX_NESTING);
    doc->nesting++;
    ckpt_status status = interpret(doc, object, err);
    doc->nesting--;
    return status;
}

bool ckpt_read_sizes(int64_t *out, uint8_t *rank, const ckpt_value *sizes)
{
    if (ckpt_value_is(sizes, CKPT_OBJECT) && strcmp(ckpt_value_class(sizes), "torch.Size") == 0)
        sizes = ckpt_argument(sizes, 0);
    if (!ckpt_value_is_sequence(sizes) || sizes->items.used > CKPT_MAX_RANK)
        return false;
    *rank = (uint8_t)sizes->items.used;
    for (size_t i = 0; i < *rank; i++) {
        if (sizes->items.slots[i]->kind != CKPT_INT)
            return false;
        out[i] = sizes->items.slots[i]->integer;
    }
    return true;
}
