/* torch.save's first format, to early 2017: a tar of `storages`, `tensors` and `pickle`, which
 * refer to each other by integer keys. */
#include <stdlib.h>

#include "formats/formats.h"
#include "formats/pickle.h"
#include "formats/torch.h"

enum { BLOCK = 512, NAME_SIZE = 100, SIZE_AT = 124, SIZE_DIGITS = 12, MAGIC_AT = 257 };
enum { STORAGES, TENSORS, PICKLE, MEMBER_COUNT };

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    ckpt_cursor cursor;
    ckpt_table by_key; /* int64_t -> storage or tensor */
} tar;

bool ckpt_tar_matches(const ckpt_head *head)
{
    return memcmp(head->bytes + MAGIC_AT, "ustar", strlen("ustar")) == 0;
}

static ckpt_status damaged(const tar *t)
{
    return CKPT_FAIL(t->err, CKPT_DAMAGED, t->doc->info.path, "%s is garbled", t->cursor.what);
}

static ckpt_status find_members(ckpt_extent **members, ckpt_doc *doc, ckpt_error *err)
{
    static const char *const names[MEMBER_COUNT] = {"storages", "tensors", "pickle"};
    const ckpt_source *source = doc->source;
    for (uint64_t offset = 0; !members[STORAGES] || !members[TENSORS] || !members[PICKLE];) {
        char header[BLOCK], digits[SIZE_DIGITS + 1] = {0};
        CKPT_TRY(ckpt_source_read(header, source, offset, BLOCK, err));
        if (!header[0])
            return CKPT_FAIL(
                err, CKPT_FOREIGN, source->path,
                "this is a tar archive of other files; unpack it, and name a checkpoint in it");
        memcpy(digits, header + SIZE_AT, SIZE_DIGITS);
        uint64_t size = strtoull(digits, NULL, 8);
        offset += BLOCK;
        if (size > source->size - offset)
            return CKPT_FAIL(err, CKPT_TRUNCATED, source->path, "it ends inside its member %.100s",
                             header);
        for (int i = 0; i < MEMBER_COUNT; i++)
            if (strncmp(header, names[i], NAME_SIZE) == 0 &&
                !(members[i] = ckpt_extent_new(&doc->arena, source, offset, size)))
                return ckpt_doc_exhausted(doc, err);
        offset += (size + BLOCK - 1) / BLOCK * BLOCK;
    }
    return CKPT_OK;
}

static ckpt_value *look_up(const tar *t, const ckpt_value *key)
{
    return ckpt_value_is(key, CKPT_INT)
               ? ckpt_table_find(&t->by_key, &key->integer, sizeof key->integer)
               : NULL;
}

static ckpt_status enter(tar *t, const ckpt_value *key, ckpt_value *value)
{
    if (!ckpt_value_is(key, CKPT_INT))
        return damaged(t);
    void **slot = ckpt_table_at(&t->by_key, &key->integer, sizeof key->integer);
    if (!slot || !value)
        return ckpt_doc_exhausted(t->doc, t->err);
    *slot = value;
    return CKPT_OK;
}

/* (key, device, class), then a count and the bytes. */
static ckpt_status read_storage(tar *t, const ckpt_value *entry)
{
    const ckpt_value *class = ckpt_value_item(entry, 2);
    const char *device = ckpt_value_string(ckpt_value_item(entry, 1));
    uint64_t count, size;
    CKPT_TRY(ckpt_cursor_integer(&count, &t->cursor, sizeof count));
    if (!device || !ckpt_storage_size(&size, class, (int64_t)count))
        return damaged(t);
    uint64_t offset = t->cursor.extent->offset + ckpt_cursor_position(&t->cursor);
    CKPT_TRY(ckpt_cursor_skip(&t->cursor, size));
    ckpt_storage *storage = ckpt_storage_new(
        t->doc, ckpt_extent_new(&t->doc->arena, t->doc->source, offset, size), size, device);
    return enter(t, ckpt_value_item(entry, 0),
                 storage ? ckpt_storage_value(storage, class->global->dtype, false) : NULL);
}

/* A list of (key, the base's key, offset, count). */
static ckpt_status read_views(tar *t)
{
    ckpt_value *views, *part;
    CKPT_TRY(ckpt_unpickle(&views, t->doc, &t->cursor, NULL));
    for (size_t i = 0; i < ckpt_value_count(views); i++) {
        const ckpt_value *view = ckpt_value_item(views, i);
        CKPT_TRY(ckpt_storage_cut(&part, t->doc, look_up(t, ckpt_value_item(view, 1)),
                                  ckpt_value_item(view, 2), ckpt_value_item(view, 3), t->err));
        CKPT_TRY(enter(t, ckpt_value_item(view, 0), part));
    }
    return CKPT_OK;
}

/* (key, the storage's key, class), then a rank in the low half of 8 bytes, sizes, strides, offset.
 */
static ckpt_status read_tensor(tar *t, const ckpt_value *entry)
{
    const ckpt_tensor *storage = ckpt_value_tensor(look_up(t, ckpt_value_item(entry, 1)));
    uint64_t rank, offset;
    int64_t shape[CKPT_MAX_RANK] = {0}, strides[CKPT_MAX_RANK] = {1};
    CKPT_TRY(ckpt_cursor_integer(&rank, &t->cursor, sizeof rank));
    rank &= UINT32_MAX;
    if (!storage || storage->form != CKPT_TENSOR_STORAGE || rank > CKPT_MAX_RANK)
        return damaged(t);
    CKPT_TRY(ckpt_cursor_read(shape, &t->cursor, rank * sizeof *shape));
    CKPT_TRY(ckpt_cursor_read(strides, &t->cursor, rank * sizeof *strides));
    CKPT_TRY(ckpt_cursor_integer(&offset, &t->cursor, sizeof offset));
    ckpt_storage *own = storage->storage;
    ckpt_tensor view = {
        .storage = own->base ? own->base : own,
        .dtype = storage->dtype,
        .rank = rank == 0 && own->size == 0 ? 1 : (uint8_t)rank, /* no dimensions meant empty */
        .shape = shape,
        .strides = strides,
        .offset = (int64_t)(offset + own->base_offset / ckpt_dtype_size(storage->dtype)),
    };
    ckpt_value *tensor = ckpt_value_new(t->doc, CKPT_NONE);
    CKPT_TRY(ckpt_tensor_init(t->doc, tensor, &view, t->err));
    return enter(t, ckpt_value_item(entry, 0), tensor);
}

static ckpt_status read_entries(tar *t, ckpt_extent *member, const char *what,
                                ckpt_status (*read)(tar *, const ckpt_value *))
{
    ckpt_value *count, *entry;
    ckpt_cursor_start(&t->cursor, &t->doc->reader, member, what, t->err);
    CKPT_TRY(ckpt_unpickle(&count, t->doc, &t->cursor, NULL));
    if (count->kind != CKPT_INT)
        return damaged(t);
    for (int64_t i = 0; i < count->integer; i++) {
        CKPT_TRY(ckpt_unpickle(&entry, t->doc, &t->cursor, NULL));
        CKPT_TRY(read(t, entry));
    }
    return CKPT_OK;
}

/* An id is a key in decimal, or (class, file, source). */
static ckpt_status resolve(ckpt_value **out, void *context, ckpt_value *id, ckpt_error *err)
{
    tar *t = context;
    (void)err;
    if (id->kind == CKPT_TUPLE) {
        ckpt_note_module_source(t->doc);
        *out = ckpt_value_item(id, 0);
    } else {
        *out = look_up(t, id->kind == CKPT_STRING
                              ? ckpt_int_new(t->doc, strtoll(id->text.data, NULL, 10))
                              : id);
    }
    return *out ? CKPT_OK : damaged(t);
}

ckpt_status ckpt_tar_read(ckpt_doc *doc, ckpt_error *err)
{
    ckpt_extent *members[MEMBER_COUNT] = {0};
    tar t = {.doc = doc, .err = err, .by_key = {.arena = &doc->arena}};
    CKPT_TRY(find_members(members, doc, err));
    CKPT_TRY(read_entries(&t, members[STORAGES], "its table of storages", read_storage));
    CKPT_TRY(read_views(&t));
    CKPT_TRY(read_entries(&t, members[TENSORS], "its table of tensors", read_tensor));
    ckpt_cursor_start(&t.cursor, &doc->reader, members[PICKLE], "its pickle", err);
    return ckpt_unpickle(&doc->root, doc, &t.cursor, &(ckpt_resolver){resolve, &t});
}
