/* Storages as PyTorch's pickles refer to them. */
#include <string.h>

#include "formats/torch/torch.h"
#include "util/error.h"

bool ckpt_storage_size(uint64_t *out, const ckpt_value *class, int64_t count)
{
    int64_t size;
    if (!ckpt_value_is(class, CKPT_GLOBAL) || !class->global->names_storage || count < 0 ||
        __builtin_mul_overflow(count, (int64_t)ckpt_dtype_size(class->global->dtype), &size))
        return false;
    *out = (uint64_t)size;
    return true;
}

bool ckpt_is_storage_key(const ckpt_value *key)
{
    enum { LONGEST = 255 };
    return ckpt_value_string(key) && key->text.size <= LONGEST &&
           strlen(key->text.data) == key->text.size;
}

ckpt_status ckpt_storage_id_read(ckpt_storage_id *out, ckpt_doc *doc, const ckpt_value *id,
                                 size_t length, ckpt_error *err)
{
    const ckpt_value *class = ckpt_value_item(id, 1), *count = ckpt_value_item(id, 4);
    if (!ckpt_value_equals(ckpt_value_item(id, 0), "storage"))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, doc->info.path,
                         "its pickle has a persistent id that is not a PyTorch storage; save it "
                         "again with torch.save");
    out->key = ckpt_value_item(id, 2);
    out->device = ckpt_value_string(ckpt_value_item(id, 3));
    if (!ckpt_is_storage_key(out->key) || !ckpt_is_storage_key(ckpt_value_item(id, 3)) ||
        !ckpt_value_is(count, CKPT_INT) || !ckpt_storage_size(&out->size, class, count->integer))
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path,
                         "its pickle describes an impossible storage");
    if (id->kind != CKPT_TUPLE || id->items.used != length)
        ckpt_doc_note_flaw(doc, "its pickle describes storage %s in a form that PyTorch refuses",
                           out->key->text.data);
    out->class = class->global;
    return CKPT_OK;
}

ckpt_status ckpt_storage_id_resolve(ckpt_value **out, ckpt_doc *doc, const ckpt_storage_id *id,
                                    ckpt_value **known, ckpt_extent *extent, ckpt_error *err)
{
    const ckpt_tensor *earlier = ckpt_value_tensor(*known);
    if (earlier && earlier->storage->size != id->size)
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path, "its pickle gives storage %s two sizes",
                         id->key->text.data);
    if (earlier && id->size > 0 && !id->class->untyped && earlier->dtype != id->class->dtype)
        ckpt_doc_note_flaw(doc,
                           "its pickle gives storage %s two types, and PyTorch keeps the first",
                           id->key->text.data);
    if (earlier && earlier->form == CKPT_TENSOR_STORAGE && earlier->dtype == id->class->dtype &&
        earlier->untyped == id->class->untyped) {
        *out = *known;
        return CKPT_OK;
    }
    ckpt_storage *storage =
        earlier ? earlier->storage : ckpt_storage_new(doc, extent, id->size, id->device);
    *out = *known =
        storage ? ckpt_storage_value(storage, id->class->dtype, id->class->untyped) : NULL;
    return *out ? CKPT_OK : ckpt_doc_exhausted(doc, err);
}

ckpt_status ckpt_storage_cut(ckpt_value **out, ckpt_doc *doc, const ckpt_value *base,
                             const ckpt_value *offset, const ckpt_value *count, ckpt_error *err)
{
    const ckpt_tensor *whole = ckpt_value_tensor(base);
    if (!whole || whole->form != CKPT_TENSOR_STORAGE || whole->storage->base ||
        !ckpt_value_is(offset, CKPT_INT) || !ckpt_value_is(count, CKPT_INT) ||
        (uint64_t)offset->integer > whole->count ||
        (uint64_t)count->integer > whole->count - (uint64_t)offset->integer)
        return CKPT_FAIL(err, CKPT_DAMAGED, doc->info.path, "a view reaches outside its storage");
    uint64_t unit = ckpt_dtype_size(whole->dtype);
    uint64_t start = (uint64_t)offset->integer * unit, size = (uint64_t)count->integer * unit;
    const ckpt_extent *around = whole->storage->extent;
    ckpt_storage *part = ckpt_storage_new(
        doc, ckpt_extent_new(&doc->arena, around->source, around->offset + start, size), size,
        whole->storage->device);
    if (!part || !(*out = ckpt_storage_value(part, whole->dtype, whole->untyped)))
        return ckpt_doc_exhausted(doc, err);
    part->base = whole->storage;
    part->base_offset = start;
    return CKPT_OK;
}

void ckpt_note_module_source(ckpt_doc *doc)
{
    doc->has_module_source = true;
    ckpt_doc_add_leftover(
        doc, "the saved source text of its module classes, which loading does not need");
}
