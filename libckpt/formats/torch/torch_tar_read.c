/* torch.save's first format, to early 2017: a tar of `storages`, `tensors` and `pickle`, which
 * refer to each other by integer keys. */
#include <stdlib.h>

#include "formats/formats.h"
#include "formats/pickle/pickle.h"
#include "formats/torch/torch.h"
#include "io/tar.h"

enum { BLOCK = CKPT_TAR_BLOCK };
enum { STORAGES, TENSORS, PICKLE, SYSTEM, MEMBER_COUNT };

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    ckpt_cursor cursor;
    ckpt_table by_key; /* int64_t -> storage or tensor */
} tar;

static bool tar_matches(const ckpt_head *head)
{
    return memcmp(head->bytes + CKPT_TAR_MAGIC_AT, "ustar", strlen("ustar")) == 0;
}

/* One block of numbers can have a checksum by chance, but a checkpoint needs several members. */
ckpt_status ckpt_tar_opens(bool *out, const ckpt_source *source, const ckpt_head *head,
                           ckpt_error *err)
{
    *out = false;
    if (!ckpt_tar_has_checksum(head->bytes))
        return CKPT_OK;
    uint64_t size = ckpt_tar_size(head->bytes);
    /* Where the next header stands cannot be told from an odd size, or for a sparse member. */
    *out = head->bytes[CKPT_TAR_TYPE_AT] == 'S' || size == UINT64_MAX;
    const uint64_t places[] = {BLOCK, BLOCK + ckpt_tar_padded(size)};
    for (size_t i = 0; i < CKPT_COUNT_OF(places) && !*out && places[i] + BLOCK <= source->size;
         i++) {
        uint8_t next[BLOCK];
        CKPT_TRY(ckpt_source_read(next, source, places[i], BLOCK, err));
        *out = ckpt_tar_has_checksum(next);
    }
    return CKPT_OK;
}

static ckpt_status damaged(const tar *t)
{
    return CKPT_FAIL(t->err, CKPT_DAMAGED, t->doc->info.path, "%s is garbled", t->cursor.what);
}

/* An extended header can give the next member another name or size. PyTorch's gave only times. */
static ckpt_status is_idle_extension(bool *out, const ckpt_extent *member, ckpt_error *err)
{
    char text[BLOCK] = {0};
    size_t size = ckpt_min(member->size, sizeof text - 1);
    CKPT_TRY(ckpt_source_read(text, member->source, member->offset, size, err));
    *out = strlen(text) == member->size && !strstr(text, "path") && !strstr(text, "size") &&
           !strstr(text, "GNU.");
    return CKPT_OK;
}

/* `usual` ends false if the member is anything but one more of PyTorch's own. */
static ckpt_status add_member(ckpt_extent **members, bool *usual, const uint8_t *header,
                              ckpt_extent *member, ckpt_error *err)
{
    static const char *const names[MEMBER_COUNT] = {"storages", "tensors", "pickle", "sys_info"};
    uint8_t type = header[CKPT_TAR_TYPE_AT];
    bool known = false;
    if (type == 'x')
        CKPT_TRY(is_idle_extension(&known, member, err));
    for (int i = 0; i < MEMBER_COUNT && type != 'x'; i++)
        if (strncmp((const char *)header, names[i], CKPT_TAR_NAME_SIZE) == 0) {
            known = !members[i] && (type == '0' || !type) && !header[CKPT_TAR_PREFIX_AT];
            members[i] = member;
        }
    *usual &= known && ckpt_tar_is_regular(header);
    return CKPT_OK;
}

/* Python reads every header, and of two members with one name it takes the last. */
static ckpt_status find_members(ckpt_extent **members, ckpt_doc *doc, ckpt_error *err)
{
    static const uint8_t end_marker[BLOCK];
    const ckpt_source *source = doc->source;
    bool usual = true, complete = false;
    for (uint64_t offset = 0; !complete || offset + BLOCK <= source->size;) {
        uint8_t header[BLOCK];
        CKPT_TRY(ckpt_source_read(header, source, offset, BLOCK, err));
        if (memcmp(header, end_marker, BLOCK) == 0)
            break;
        uint64_t size = ckpt_tar_size(header);
        offset += BLOCK;
        if (size == UINT64_MAX) {
            usual = false;
            break;
        }
        if (size > source->size - offset)
            return CKPT_FAIL(err, CKPT_TRUNCATED, source->path, "it ends inside its member %.100s",
                             header);
        ckpt_extent *member = ckpt_extent_new(&doc->arena, source, offset, size);
        if (!member)
            return ckpt_doc_exhausted(doc, err);
        CKPT_TRY(add_member(members, &usual, header, member, err));
        complete = members[STORAGES] && members[TENSORS] && members[PICKLE];
        offset += ckpt_tar_padded(size);
    }
    if (!complete)
        return CKPT_FAIL(
            err, CKPT_FOREIGN, source->path,
            "this is a tar archive of other files; unpack it, and name a checkpoint in it");
    return usual ? CKPT_OK
                 : CKPT_FAIL(err, CKPT_DAMAGED, source->path,
                             "its tar has a garbled, repeated or foreign member, so PyTorch may "
                             "read something other than it seems to");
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
        char *end = NULL;
        int64_t key = ckpt_is_storage_key(id) ? strtoll(id->text.data, &end, 10) : 0;
        *out = look_up(t, end && end > id->text.data && !*end ? ckpt_int_new(t->doc, key) : id);
    }
    return *out ? CKPT_OK : damaged(t);
}

static ckpt_status tar_read(ckpt_doc *doc, ckpt_error *err)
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

const ckpt_format_type ckpt_format_torch_tar = {
    .id = CKPT_FORMAT_TORCH_TAR,
    .name = "torch-tar",
    .title = "PyTorch tar",
    .matches = tar_matches,
    .read = tar_read,
};
