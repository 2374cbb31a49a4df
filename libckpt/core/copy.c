/* Copying values from one document into another. */
#include <string.h>

#include "core/doc.h"
#include "util/error.h"

typedef struct {
    ckpt_doc *doc;
    ckpt_table copies; /* by the original's address */
    ckpt_reader reader;
    ckpt_error err;
    int depth;
} copier;

static ckpt_value *copy_value(copier *c, const ckpt_value *value);

static void *duplicate(const copier *c, const void *original, size_t size)
{
    return original ? ckpt_arena_copy(&c->doc->arena, original, size) : NULL;
}

/* Sets `known` if the original has been copied. Otherwise starts a shallow copy. */
static void *find_or_start(bool *known, copier *c, const void *original, size_t size)
{
    const void *key = duplicate(c, (const void *)&original, sizeof original);
    void **slot = key ? ckpt_table_at(&c->copies, key, sizeof original) : NULL;
    *known = !slot || *slot;
    if (slot && !*slot)
        *slot = duplicate(c, original, size);
    return slot ? *slot : NULL;
}

static ckpt_storage *copy_storage(copier *c, const ckpt_storage *storage)
{
    bool known;
    /* The table's copy only remembers where the real one is. */
    ckpt_storage *note = find_or_start(&known, c, storage, sizeof *storage);
    if (known || !note)
        return note ? note->base : NULL;
    void *bytes = ckpt_arena_alloc(&c->doc->arena, storage->size, 1);
    ckpt_storage *copy = note->base =
        bytes ? ckpt_storage_in_memory(c->doc, bytes, storage->size) : NULL;
    if (!copy)
        return NULL;
    if (c->err.status == CKPT_OK &&
        ckpt_reader_read(bytes, &c->reader, storage->extent, 0, storage->size, &c->err) == CKPT_OK)
        ckpt_reader_verify(&c->reader, storage->extent, &c->err);
    copy->device = duplicate(c, storage->device, strlen(storage->device));
    copy->number_size = storage->number_size;
    copy->big_endian = storage->big_endian;
    copy->host_only = storage->host_only;
    return copy;
}

static ckpt_tensor *copy_tensor(copier *c, const ckpt_tensor *tensor)
{
    ckpt_tensor *copy = duplicate(c, tensor, sizeof *tensor);
    if (!copy)
        return NULL;
    copy->storage = tensor->storage ? copy_storage(c, tensor->storage) : NULL;
    copy->shape = duplicate(c, tensor->shape, tensor->rank * sizeof *tensor->shape);
    copy->strides = duplicate(c, tensor->strides, tensor->rank * sizeof *tensor->strides);
    copy->attributes = copy_value(c, tensor->attributes);
    copy->view_arguments = copy_value(c, tensor->view_arguments);
    ckpt_tensor_extras *extras = copy->extras = duplicate(c, tensor->extras, sizeof *extras);
    if (extras) {
        extras->parts = copy_value(c, extras->parts);
        extras->packed = copy_tensor(c, extras->packed);
        extras->device =
            extras->device ? duplicate(c, extras->device, strlen(extras->device)) : NULL;
        extras->device_arguments = copy_value(c, extras->device_arguments);
    }
    return copy;
}

static void copy_contents(copier *c, ckpt_value *copy)
{
    ckpt_recipe *recipe = copy->recipe = duplicate(c, copy->recipe, sizeof *recipe);
    if (recipe)
        *recipe = (ckpt_recipe){copy_value(c, recipe->callable), copy_value(c, recipe->args),
                                copy_value(c, recipe->keywords), copy_value(c, recipe->state)};
    if (ckpt_value_has_items(copy)) {
        copy->items.capacity = copy->items.used;
        ckpt_value **slots = copy->items.slots = (ckpt_value **)duplicate(
            c, (void *)copy->items.slots, copy->items.used * sizeof(ckpt_value *));
        for (size_t i = 0; slots && i < copy->items.used; i++)
            slots[i] = copy_value(c, slots[i]);
    } else if (copy->kind == CKPT_TENSOR) {
        copy->tensor = copy_tensor(c, copy->tensor);
    } else if (copy->kind == CKPT_GLOBAL &&
               (copy->global = duplicate(c, copy->global, sizeof *copy->global))) {
        copy->global->name = duplicate(c, copy->global->name, strlen(copy->global->name));
    } else if (copy->kind == CKPT_STRING || copy->kind == CKPT_BYTES || copy->kind == CKPT_BIGINT) {
        copy->text.data = duplicate(c, copy->text.data, copy->text.size);
    }
}

static ckpt_value *copy_value(copier *c, const ckpt_value *value)
{
    bool known;
    ckpt_value *copy = value ? find_or_start(&known, c, value, sizeof *value) : NULL;
    if (!copy || known)
        return copy;
    copy->id = c->doc->value_count++;
    if (++c->depth > 2 * CKPT_MAX_DEPTH)
        (void)CKPT_FAIL(&c->err, CKPT_LIMIT, c->doc->info.path,
                        "a copied value nests too deep; flatten it");
    else
        copy_contents(c, copy);
    c->depth--;
    return copy;
}

ckpt_value *ckpt_value_adopt(ckpt_doc *doc, ckpt_value *value)
{
    if (!value || ckpt_arena_owns(&doc->arena, value))
        return value;
    copier c = {.doc = doc, .copies = {.arena = &doc->arena}};
    ckpt_value *copy = copy_value(&c, value);
    ckpt_reader_free(&c.reader);
    if (c.err.status != CKPT_OK && !doc->failure)
        doc->failure = duplicate(&c, &c.err, sizeof c.err);
    return doc->arena.failed || doc->failure ? NULL : copy;
}
