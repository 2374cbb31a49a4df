/* torch.save's format before 1.6: five pickles in a row (a magic number, a version, facts about the
 * machine, the object, the storage keys), then each storage's element count and bytes. */
#include "formats/formats.h"
#include "formats/pickle/pickle.h"
#include "formats/torch/torch.h"

static const char magic[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
static const char magic_as_text[] = "L119547037146038801333356L";
enum { FORMAT_VERSION = 1001 };

typedef struct {
    ckpt_doc *doc;
    const ckpt_source *source;
    ckpt_table storages; /* key -> value */
    ckpt_table views;    /* key -> the first storage cut under it */
} legacy;

static bool legacy_matches(const ckpt_head *head)
{
    return (head->bytes[0] == OP_PROTO && memmem(head->bytes, 32, magic, strlen(magic))) ||
           memcmp(head->bytes, magic_as_text, strlen(magic_as_text)) == 0;
}

static ckpt_status damaged(const legacy *l, const char *problem, ckpt_error *err)
{
    return CKPT_FAIL(err, CKPT_DAMAGED, l->doc->info.path, "%s", problem);
}

/* PyTorch keeps views and storages in one table, and takes a key's first meaning. */
static ckpt_status cut_view(ckpt_value **out, legacy *l, const ckpt_value *view, ckpt_error *err)
{
    const ckpt_value *key = ckpt_value_item(view, 0);
    if (!ckpt_is_storage_key(key))
        return damaged(l, "its pickle describes an impossible view", err);
    void **first = ckpt_table_at(&l->views, key->text.data, key->text.size);
    if (!first)
        return ckpt_doc_exhausted(l->doc, err);
    CKPT_TRY(ckpt_storage_cut(out, l->doc, *out, ckpt_value_item(view, 1), ckpt_value_item(view, 2),
                              err));
    const ckpt_storage *part = (*out)->tensor->storage, *earlier = *first ? *first : part;
    *first = (void *)earlier;
    if (earlier->base != part->base || earlier->base_offset != part->base_offset ||
        earlier->size != part->size ||
        ckpt_table_find(&l->storages, key->text.data, key->text.size))
        ckpt_doc_note_flaw(l->doc, "its pickle gives storage %s two meanings", key->text.data);
    return CKPT_OK;
}

/* A storage id has a sixth item: None, or the (key, offset, count) of a view. */
static ckpt_status resolve(ckpt_value **out, void *context, ckpt_value *id, ckpt_error *err)
{
    legacy *l = context;
    if (ckpt_value_equals(ckpt_value_item(id, 0), "module") && ckpt_value_count(id) >= 2) {
        ckpt_note_module_source(l->doc);
        *out = ckpt_value_item(id, 1);
        return CKPT_OK;
    }
    ckpt_storage_id storage;
    CKPT_TRY(ckpt_storage_id_read(&storage, l->doc, id, 6, err));
    void **slot = ckpt_table_at(&l->storages, storage.key->text.data, storage.key->text.size);
    if (!slot)
        return ckpt_doc_exhausted(l->doc, err);
    ckpt_value *known = *slot;
    if (ckpt_table_find(&l->views, storage.key->text.data, storage.key->text.size))
        ckpt_doc_note_flaw(l->doc, "its pickle gives storage %s two meanings",
                           storage.key->text.data);
    /* Offset 0 marks a storage whose bytes have not been found yet. */
    ckpt_extent *extent =
        known ? NULL : ckpt_extent_new(&l->doc->arena, l->source, 0, storage.size);
    CKPT_TRY(ckpt_storage_id_resolve(out, l->doc, &storage, &known, extent, err));
    *slot = known;
    const ckpt_value *view = ckpt_value_item(id, 5);
    return ckpt_value_kind(view) == CKPT_NONE ? CKPT_OK : cut_view(out, l, view, err);
}

static ckpt_status read_preamble(legacy *l, ckpt_cursor *cursor)
{
    ckpt_value *number, *version, *machine;
    CKPT_TRY(ckpt_unpickle(&number, l->doc, cursor, NULL));
    CKPT_TRY(ckpt_unpickle(&version, l->doc, cursor, NULL));
    if (number->kind != CKPT_BIGINT || number->text.size != strlen(magic) ||
        memcmp(number->text.data, magic, strlen(magic)) != 0 || version->kind != CKPT_INT ||
        version->integer != FORMAT_VERSION)
        return damaged(l, "its magic number or format version is wrong", cursor->err);
    return ckpt_unpickle(&machine, l->doc, cursor, NULL);
}

static ckpt_status place_storages(legacy *l, ckpt_cursor *cursor, const ckpt_value *keys)
{
    ckpt_extent *whole = cursor->extent, *previous = NULL;
    uint64_t offset = ckpt_cursor_position(cursor);
    for (size_t i = 0; i < ckpt_value_count(keys); i++) {
        size_t key_size;
        const char *key = ckpt_value_text(ckpt_value_item(keys, i), &key_size);
        const ckpt_tensor *storage =
            key ? ckpt_value_tensor(ckpt_table_find(&l->storages, key, key_size)) : NULL;
        if (!storage)
            return damaged(l, "it lists a storage that its pickle does not have", cursor->err);
        uint64_t size = storage->storage->size, expected = size / ckpt_dtype_size(storage->dtype),
                 count = expected;
        if (ckpt_cursor_left(cursor) >= sizeof count)
            CKPT_TRY(
                ckpt_reader_read(&count, cursor->reader, whole, offset, sizeof count, cursor->err));
        if (count != expected) {
            /* The damage, such as a tail of zeros, may begin inside the storage before. */
            if (previous)
                previous->offset = 0;
            return damaged(l, "a storage's length disagrees with its pickle", cursor->err);
        }
        CKPT_TRY(ckpt_cursor_skip(cursor, sizeof count + size));
        previous = storage->storage->extent;
        previous->offset = offset + sizeof count;
        offset += sizeof count + size;
    }
    return CKPT_OK;
}

ckpt_status ckpt_legacy_read_source(ckpt_value **out, ckpt_doc *doc, const ckpt_source *source,
                                    ckpt_error *err)
{
    legacy l = {doc, source, {.arena = &doc->arena}, {.arena = &doc->arena}};
    uint32_t first_storage = doc->storage_count;
    ckpt_extent *whole = ckpt_extent_new(&doc->arena, source, 0, source->size);
    if (!whole)
        return ckpt_doc_exhausted(doc, err);
    ckpt_cursor cursor;
    ckpt_value *keys;
    ckpt_cursor_start(&cursor, &doc->reader, whole, "its pickle", err);
    CKPT_TRY(read_preamble(&l, &cursor));
    CKPT_TRY(ckpt_unpickle(out, doc, &cursor, &(ckpt_resolver){resolve, &l}));
    CKPT_TRY(ckpt_unpickle(&keys, doc, &cursor, NULL));
    cursor.what = "its tensor data";
    ckpt_status placed = place_storages(&l, &cursor, keys);
    if (placed != CKPT_OK && (placed == CKPT_IO || !doc->salvaging))
        return placed;

    for (uint32_t i = first_storage; i < doc->storage_count; i++) {
        ckpt_storage *storage = doc->storages[i];
        if (storage->extent->source != source)
            continue;
        bool found = storage->base ? !storage->base->lost
                                   : storage->extent->offset > 0 || storage->size == 0;
        if (!found && !doc->salvaging)
            return damaged(&l, "it has no bytes for one of its storages", err);
        if (!found)
            ckpt_storage_lose(storage);
        else if (storage->base)
            storage->extent->offset = storage->base->extent->offset + storage->base_offset;
    }
    if (placed == CKPT_OK)
        ckpt_note_trailer(doc, &cursor);
    return CKPT_OK;
}

static ckpt_status legacy_read(ckpt_doc *doc, ckpt_error *err)
{
    return ckpt_legacy_read_source(&doc->root, doc, doc->source, err);
}

const ckpt_format_type ckpt_format_torch_legacy = {
    .id = CKPT_FORMAT_TORCH_LEGACY,
    .name = "torch-legacy",
    .title = "PyTorch legacy stream",
    .matches = legacy_matches,
    .read = legacy_read,
    .marks_checkpoint = legacy_matches,
};
