/* A rewrite keeps each record's name and checksum, and verifies the bytes as it copies them. So
 * what is known of a record in the input holds for it in the output. */
#include "rules/notes.h"

#include <stdlib.h>
#include <string.h>

#include "core/dtype.h"
#include "core/walk.h"
#include "formats/torch/torch.h"
#include "rules/checker.h"
#include "scan/verify.h"

/* A smaller record comes from the disk about as soon as its header alone does. */
enum { LEAST_NOTED = 256 << 10 };

struct ckpt_notes {
    ckpt_onlooker onlooker;
    ckpt_arena arena;
    ckpt_table by_name; /* of the record, within its archive's folder */
    ckpt_table by_extent;
};

typedef struct {
    uintptr_t extent; /* in the input */
    uint64_t size;
    uint32_t crc;
    uint8_t dtype;
    _Atomic uint8_t flags;
    _Atomic uint64_t seen; /* the bytes that the flags tell of */
} note;

/* NULL unless a scan of the tensor covers a large record with a checksum, just as it is stored. */
static const char *record_name(const ckpt_tensor *tensor)
{
    const ckpt_storage *storage = tensor->storage;
    if (!storage || storage->lost || storage->size < LEAST_NOTED || !storage->doc->archive)
        return NULL;
    const ckpt_extent *extent = storage->extent;
    bool whole = extent == storage->record && extent->size == storage->size &&
                 ckpt_tensor_bytes(tensor) == storage->size;
    if (!whole || extent->crc_state == CKPT_CRC_ABSENT || tensor->extras || storage->big_endian)
        return NULL;
    return extent->record + strlen(storage->doc->archive->prefix);
}

bool ckpt_notes_find(uint8_t *flags, const ckpt_notes *notes, const ckpt_tensor *tensor)
{
    const char *name = notes ? record_name(tensor) : NULL;
    const note *noted = name ? ckpt_table_find(&notes->by_name, name, strlen(name)) : NULL;
    if (!noted || noted->seen != noted->size || noted->size != tensor->storage->size ||
        noted->crc != tensor->storage->extent->crc || noted->dtype != tensor->dtype)
        return false;
    *flags = noted->flags;
    return true;
}

typedef struct {
    ckpt_notes *notes;
    const uint8_t *scanned; /* the flags of a scan by value id, or NULL if they are still to come */
} noting;

static ckpt_walk_step take_note(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    const noting *n = context;
    ckpt_arena *arena = &n->notes->arena;
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    const char *name = tensor ? record_name(tensor) : NULL;
    if (!name || ckpt_dtype_classify(ckpt_dtype_component(tensor->dtype)) != CKPT_CLASS_FLOAT)
        return CKPT_WALK_INTO;
    note *made = ckpt_arena_alloc(arena, 1, sizeof *made);
    if (!made)
        return CKPT_WALK_STOP;
    const ckpt_extent *extent = tensor->storage->extent;
    *made = (note){(uintptr_t)extent, extent->size, extent->crc, tensor->dtype, CKPT_ALL_ZERO, 0};
    if (n->scanned && extent->crc_state == CKPT_CRC_SOUND) {
        made->flags = n->scanned[value->id];
        made->seen = made->size;
    }
    void **awaited = ckpt_table_at(&n->notes->by_extent, &made->extent, sizeof made->extent);
    if (awaited)
        *awaited = made;
    ckpt_table_put(&n->notes->by_name, ckpt_arena_copy(arena, name, strlen(name)), made);
    return CKPT_WALK_INTO;
}

static void see(const ckpt_onlooker *self, const ckpt_extent *extent, const void *bytes,
                size_t size)
{
    const uintptr_t key = (uintptr_t)extent;
    note *noted = ckpt_table_find(&((const ckpt_notes *)self)->by_extent, &key, sizeof key);
    if (!noted)
        return;
    ckpt_extremes found = {0};
    ckpt_extremes_add(&found, ckpt_dtype_component(noted->dtype), bytes, size);
    const uint8_t flags = ckpt_number_flags(found);
    noted->flags |= flags & ~CKPT_ALL_ZERO;
    noted->flags &= flags | ~CKPT_ALL_ZERO;
    noted->seen += size;
}

static bool has_large_record(const ckpt_doc *doc)
{
    for (size_t i = 0; doc->archive && i < doc->storage_count; i++)
        if (doc->storages[i]->size >= LEAST_NOTED)
            return true;
    return false;
}

static ckpt_notes *list_notes(ckpt_doc *doc, const uint8_t *scanned)
{
    ckpt_error ignored;
    ckpt_notes *notes = calloc(1, sizeof *notes);
    if (!notes)
        return NULL;
    notes->onlooker.see = see;
    notes->by_name.arena = notes->by_extent.arena = &notes->arena;
    ckpt_walk(doc, doc->root, CKPT_WALK_PARTS | CKPT_WALK_ONCE, take_note,
              &(noting){notes, scanned}, &ignored);
    return notes;
}

ckpt_notes *ckpt_notes_take(ckpt_doc *doc)
{
    ckpt_error ignored;
    ckpt_checker checker = {.doc = doc, .err = &ignored};
    if (!has_large_record(doc))
        return NULL;
    ckpt_doc_doubt(doc); /* so that a note is of the very bytes that have its checksum */
    return ckpt_scan_numbers(&checker) == CKPT_OK ? list_notes(doc, checker.number_flags) : NULL;
}

ckpt_notes *ckpt_notes_await(ckpt_doc *doc)
{
    ckpt_notes *notes = has_large_record(doc) ? list_notes(doc, NULL) : NULL;
    doc->onlooker = notes ? &notes->onlooker : NULL;
    return notes;
}

void ckpt_notes_free(ckpt_notes *notes)
{
    if (notes)
        ckpt_arena_free(&notes->arena);
    free(notes);
}
