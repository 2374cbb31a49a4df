/* The one pass over a checkpoint's numbers, which the rules on them and on checksums share. */
#include "core/dtype.h"
#include "core/walk.h"
#include "io/pool.h"
#include "rules/checker.h"
#include "rules/notes.h"
#include "scan/extremes.h"
#include "util/bytes.h"
#include "util/error.h"

typedef struct {
    const ckpt_value *tensor;
    uint32_t index; /* among that tensor's parts */
    bool noted;     /* it stands for the whole tensor, whose flags are known */
    uint8_t flags;
} part;

/* A tensor that is not read, since an earlier one shows the same numbers. */
typedef struct tie {
    const ckpt_value *tensor, *original;
    const struct tie *next;
} tie;

typedef struct {
    ckpt_checker *c;
    ckpt_arena scratch;
    part *parts;
    size_t count;
    ckpt_table views;
    const tie *ties;
    ckpt_workload load;
    ckpt_appetite appetite;
} pass;

static ckpt_walk_step add_tie(pass *p, const ckpt_value *tensor, const ckpt_value *original)
{
    tie *made = ckpt_arena_alloc(&p->scratch, 1, sizeof *made);
    if (!made)
        return CKPT_WALK_STOP;
    *made = (tie){tensor, original, p->ties};
    p->ties = made;
    return CKPT_WALK_INTO;
}

static ckpt_walk_step collect(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    pass *p = context;
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (!tensor || !tensor->storage || tensor->storage->lost || tensor->count == 0 ||
        ckpt_dtype_classify(ckpt_dtype_component(tensor->dtype)) != CKPT_CLASS_FLOAT)
        return CKPT_WALK_INTO;
    ckpt_workload_add(&p->load, tensor, ckpt_min(ckpt_tensor_bytes(tensor), tensor->storage->size));
    if (ckpt_workload_check(&p->load, p->c->err) != CKPT_OK)
        return CKPT_WALK_STOP;
    const ckpt_value *original = ckpt_view_first_user(&p->views, tensor, value);
    if (original)
        return add_tie(p, value, original);
    ckpt_appetite_add(&p->appetite, ckpt_extremes_memory(tensor));
    uint8_t flags = 0;
    const bool noted = ckpt_notes_find(&flags, p->c->notes, tensor);
    for (size_t i = 0, count = noted ? 1 : ckpt_extremes_parts(tensor); i < count; i++) {
        part *parts = ckpt_arena_regrow(&p->scratch, p->parts, p->count, sizeof *parts);
        if (!parts)
            return CKPT_WALK_STOP;
        p->parts = parts;
        parts[p->count++] = (part){value, (uint32_t)i, noted, flags};
    }
    p->c->number_flags[value->id] = CKPT_ALL_ZERO; /* until a part shows otherwise */
    return CKPT_WALK_INTO;
}

uint8_t ckpt_number_flags(ckpt_extremes found)
{
    return (uint8_t)((found.nonzero ? 0 : CKPT_ALL_ZERO) |
                     (found.nonfinite ? CKPT_HAS_NONFINITE : 0) |
                     (found.negative ? CKPT_HAS_NEGATIVE : 0) |
                     (found.upward ? CKPT_HAS_POSITIVE_INFINITY : 0));
}

static ckpt_status read_part(part *own, ckpt_worker *worker)
{
    ckpt_extremes found;
    CKPT_TRY(
        ckpt_extremes_find(&found, own->tensor->tensor, own->index, &worker->reader, &worker->err));
    own->flags = ckpt_number_flags(found);
    return CKPT_OK;
}

/* Only the record's header is new, and an empty read checks that. */
static ckpt_status accept_noted(const part *own, ckpt_worker *worker)
{
    ckpt_extent *record = own->tensor->tensor->storage->extent;
    CKPT_TRY(ckpt_reader_read(&(uint8_t){0}, &worker->reader, record, 0, 0, &worker->err));
    record->crc_state = CKPT_CRC_SOUND;
    return CKPT_OK;
}

static ckpt_status scan_part(void *context, size_t index, ckpt_worker *worker)
{
    part *own = (part *)context + index;
    ckpt_status status = own->noted ? accept_noted(own, worker) : read_part(own, worker);
    return status == CKPT_DAMAGED || status == CKPT_TRUNCATED
               ? CKPT_OK
               : status; /* for the rule on checksums */
}

/* A tensor is all zero if every part is, and has whatever else any part has. */
static uint8_t joined_flags(uint8_t a, uint8_t b)
{
    return (uint8_t)((a & b) | ((a | b) & ~CKPT_ALL_ZERO));
}

static ckpt_status scan_parts(pass *p)
{
    ckpt_checker *c = p->c;
    CKPT_TRY(ckpt_walk(c->doc, c->doc->root, CKPT_WALK_PARTS | CKPT_WALK_ONCE, collect, p, c->err));
    CKPT_TRY(ckpt_workload_check(&p->load, c->err));
    c->doc->arena.failed |= p->scratch.failed;
    CKPT_TRY(ckpt_doc_check_whole(c->doc, c->err));
    CKPT_TRY(ckpt_pool_run_within(p->appetite, p->count, ckpt_doc_stored_bytes(c->doc), scan_part,
                                  p->parts, c->err));
    for (size_t i = 0; i < p->count; i++) {
        uint8_t *flags = &c->number_flags[p->parts[i].tensor->id];
        *flags = joined_flags(*flags, p->parts[i].flags);
        c->found_flags |= *flags;
    }
    for (const tie *t = p->ties; t; t = t->next)
        c->number_flags[t->tensor->id] = c->number_flags[t->original->id];
    return CKPT_OK;
}

ckpt_status ckpt_scan_numbers(ckpt_checker *c)
{
    if (c->number_flags)
        return CKPT_OK;
    if (!(c->number_flags = ckpt_arena_alloc(&c->doc->arena, c->doc->value_count, 1)))
        return ckpt_doc_exhausted(c->doc, c->err);
    pass p = {.c = c, .views.arena = &p.scratch};
    ckpt_status status = scan_parts(&p);
    ckpt_arena_free(&p.scratch);
    return status;
}
