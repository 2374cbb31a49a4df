/* A rewrite keeps each record's name and checksum, and verifies the bytes as it copies them. So
 * what is known of a record in the input holds for it in the output. */
#include "rules/notes.h"

#include <stdlib.h>
#include <string.h>

#include "core/walk.h"
#include "formats/torch/torch.h"
#include "rules/checker.h"
#include "scan/verify.h"

/* A smaller record comes from the disk about as soon as its header alone does. */
enum { LEAST_NOTED = 256 << 10 };

struct ckpt_notes {
    ckpt_arena arena;
    ckpt_table by_name; /* of the record, within its archive's folder */
};

typedef struct {
    uint64_t size;
    uint32_t crc;
    uint8_t dtype, flags;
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

const uint8_t *ckpt_notes_find(const ckpt_notes *notes, const ckpt_tensor *tensor)
{
    const char *name = notes ? record_name(tensor) : NULL;
    const note *noted = name ? ckpt_table_find(&notes->by_name, name, strlen(name)) : NULL;
    return noted && noted->size == tensor->storage->size &&
                   noted->crc == tensor->storage->extent->crc && noted->dtype == tensor->dtype
               ? &noted->flags
               : NULL;
}

typedef struct {
    ckpt_notes *notes;
    ckpt_checker checker;
} noting;

static ckpt_walk_step take_note(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    noting *n = context;
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    const char *name = tensor ? record_name(tensor) : NULL;
    if (!name)
        return CKPT_WALK_INTO;
    note *made = ckpt_arena_alloc(&n->notes->arena, 1, sizeof *made);
    if (!made)
        return CKPT_WALK_STOP;
    const ckpt_extent *extent = tensor->storage->extent;
    *made = (note){extent->size, extent->crc, tensor->dtype, n->checker.number_flags[value->id]};
    if (extent->crc_state == CKPT_CRC_SOUND)
        ckpt_table_put(&n->notes->by_name, ckpt_arena_copy(&n->notes->arena, name, strlen(name)),
                       made);
    return CKPT_WALK_INTO;
}

static bool has_large_record(const ckpt_doc *doc)
{
    for (size_t i = 0; doc->archive && i < doc->storage_count; i++)
        if (doc->storages[i]->size >= LEAST_NOTED)
            return true;
    return false;
}

ckpt_notes *ckpt_notes_take(ckpt_doc *doc)
{
    ckpt_error ignored;
    noting n = {.checker = {.doc = doc, .err = &ignored}};
    if (!has_large_record(doc))
        return NULL;
    ckpt_doc_doubt(doc); /* so that a note is of the very bytes that have its checksum */
    if (ckpt_scan_numbers(&n.checker) != CKPT_OK || !(n.notes = calloc(1, sizeof *n.notes)))
        return NULL;
    n.notes->by_name.arena = &n.notes->arena;
    ckpt_walk(doc, doc->root, CKPT_WALK_PARTS | CKPT_WALK_ONCE, take_note, &n, &ignored);
    return n.notes;
}

void ckpt_notes_free(ckpt_notes *notes)
{
    if (notes)
        ckpt_arena_free(&notes->arena);
    free(notes);
}
