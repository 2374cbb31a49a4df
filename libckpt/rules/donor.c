/* A donor's bytes are proved by the checksum that the lost record should have. Without one, the two
 * files must agree in structure, in every plain value and in every tensor that survives in both. */
#include "rules/donor.h"

#include <string.h>

#include "core/walk.h"
#include "util/bytes.h"

typedef struct {
    ckpt_doc *doc;
    ckpt_arena *arena;
    uint32_t signature;
    ckpt_value **tensors; /* with storages, in the order of a walk */
    size_t count;
} outline;

static ckpt_walk_step add_to_outline(void *context, ckpt_value *value, const ckpt_path *path)
{
    outline *o = context;
    char text[1024];
    size_t size = ckpt_path_format(text, sizeof text, path);
    o->signature = ckpt_crc32(o->signature, text, size + 1);
    if (value->kind < CKPT_LIST || value->kind == CKPT_TENSOR)
        o->signature = ckpt_crc32(o->signature, text, ckpt_value_format(text, sizeof text, value));
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (!tensor || !tensor->storage)
        return CKPT_WALK_INTO;
    const uint64_t placement[] = {tensor->storage->size, (uint64_t)tensor->offset,
                                  tensor->storage->big_endian};
    o->signature = ckpt_crc32(ckpt_crc32(o->signature, placement, sizeof placement),
                              tensor->strides, tensor->rank * sizeof *tensor->strides);
    ckpt_value **tensors = (ckpt_value **)ckpt_arena_grow(o->arena, (void *)o->tensors, o->count,
                                                          sizeof(ckpt_value *));
    if (!tensors)
        return CKPT_WALK_STOP;
    o->tensors = tensors;
    tensors[o->count++] = value;
    return CKPT_WALK_INTO;
}

/* Fails with CKPT_DAMAGED if the storage is lost or fails its checksum. */
static ckpt_status sum_of(uint32_t *out, const ckpt_storage *storage, ckpt_error *err)
{
    ckpt_reader *reader = &storage->doc->reader;
    uint8_t piece[32 << 10];
    *out = 0;
    for (uint64_t done = 0; done < storage->size; done += sizeof piece) {
        size_t size = ckpt_min(sizeof piece, storage->size - done);
        CKPT_TRY(ckpt_reader_read(piece, reader, storage->extent, done, size, err));
        *out = ckpt_crc32(*out, piece, size);
    }
    return ckpt_reader_verify(reader, storage->extent, err);
}

static ckpt_status compare_survivors(bool *same, ckpt_checker *c, const outline *own,
                                     const outline *other)
{
    bool *compared = ckpt_arena_alloc(&c->doc->arena, c->doc->storage_count, sizeof *compared);
    if (!compared)
        return ckpt_doc_exhausted(c->doc, c->err);
    *same = own->signature == other->signature && own->count == other->count;
    for (size_t i = 0; i < own->count && *same; i++) {
        const ckpt_storage *mine = own->tensors[i]->tensor->storage;
        uint32_t my_sum, their_sum;
        if (mine->lost || compared[mine->index])
            continue;
        compared[mine->index] = true;
        CKPT_TRY(sum_of(&my_sum, mine, c->err));
        ckpt_status status = sum_of(&their_sum, other->tensors[i]->tensor->storage, c->err);
        if (status != CKPT_OK && status != CKPT_DAMAGED)
            return status;
        *same = status == CKPT_DAMAGED || my_sum == their_sum;
    }
    return CKPT_OK;
}

static bool has_checksum(const ckpt_storage *storage)
{
    return storage->record && storage->record->crc_state != CKPT_CRC_ABSENT &&
           storage->record->size == storage->size;
}

static ckpt_status try_storage(bool *taken, ckpt_checker *c, ckpt_storage *lost,
                               const ckpt_storage *offered)
{
    uint32_t sum;
    if (offered->size != lost->size ||
        (has_checksum(lost) && has_checksum(offered) && offered->record->crc != lost->record->crc))
        return CKPT_OK;
    ckpt_status status = sum_of(&sum, offered, c->err);
    if (status == CKPT_OK && (!has_checksum(lost) || sum == lost->record->crc)) {
        lost->extent = offered->extent;
        lost->lost = false;
        *taken = true;
    }
    return status == CKPT_DAMAGED ? CKPT_OK : status;
}

/* Frozen weights agree between any two saves of a run. A counter or a moment does not. */
static bool identifies_save(const ckpt_checker *c)
{
    return c->roles->epoch >= 0 || ckpt_roles_steps(c->roles) >= 0;
}

ckpt_status ckpt_restore_from_donor(ckpt_checker *c)
{
    outline own = {.doc = c->doc, .arena = &c->doc->arena},
            other = {.doc = c->options.donor, .arena = &c->doc->arena};
    CKPT_TRY(ckpt_walk(own.doc, own.doc->root, CKPT_WALK_PARTS | CKPT_WALK_ONCE, add_to_outline,
                       &own, c->err));
    CKPT_TRY(ckpt_walk(other.doc, other.doc->root, CKPT_WALK_PARTS | CKPT_WALK_ONCE, add_to_outline,
                       &other, c->err));
    CKPT_TRY(ckpt_doc_check_whole(c->doc, c->err));
    bool same, any = false, identified = identifies_save(c);
    CKPT_TRY(compare_survivors(&same, c, &own, &other));
    const char *after = ckpt_arena_print(&c->doc->arena, "restored from %s", other.doc->info.path);
    for (size_t i = 0; i < own.count; i++) {
        ckpt_storage *storage = own.tensors[i]->tensor->storage;
        bool taken = false;
        if (storage->lost && same)
            CKPT_TRY(try_storage(&taken, c, storage, other.tensors[i]->tensor->storage));
        for (size_t j = 0; j < other.count && storage->lost && !same && has_checksum(storage); j++)
            CKPT_TRY(try_storage(&taken, c, storage, other.tensors[j]->tensor->storage));
        bool proved = has_checksum(storage) || identified;
        if (taken)
            ckpt_plan_tell(c->plan, ckpt_at(own.tensors[i], NULL),
                           proved ? "lost"
                                  : "lost, with nothing left to tell this save from another",
                           after, !proved);
        any |= taken;
    }
    if (any || same)
        return CKPT_OK;
    return CKPT_FAIL(c->err, CKPT_MISMATCH, other.doc->info.path,
                     "it is not a copy of %s, and another save's tensors would not belong; name a "
                     "copy of the same save",
                     c->doc->info.path);
}
