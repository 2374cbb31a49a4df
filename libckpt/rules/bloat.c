/* A saved view takes its whole storage along. */
#include <inttypes.h>
#include <stdio.h>

#include "core/walk.h"
#include "rules/checker.h"
#include "scan/derive.h"

enum { WORTH_SAYING = 256 << 10 };

typedef struct {
    uint64_t first, end; /* the bytes that its views reach */
    uint64_t viewed;     /* the sum of their sizes */
    ckpt_value *view;    /* the first */
    size_t views;
    bool fixed;            /* some view cannot be moved */
    ckpt_value *compacted; /* the tensor that holds what is kept */
} usage;

typedef struct {
    ckpt_checker *c;
    usage *storages;
} survey;

static ckpt_walk_step measure(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    const ckpt_tensor *tensor = ckpt_value_tensor(value);
    if (!tensor || !tensor->storage)
        return CKPT_WALK_INTO;
    usage *u = &((survey *)context)->storages[tensor->storage->index];
    uint64_t unit = ckpt_dtype_size(tensor->dtype);
    if (u->views++ == 0)
        *u = (usage){.first = UINT64_MAX, .view = value, .views = 1};
    u->fixed |= tensor->form != CKPT_TENSOR_DENSE || tensor->extras ||
                tensor->dtype != u->view->tensor->dtype || tensor->storage->lost;
    if (tensor->count > 0 && (uint64_t)tensor->offset * unit < u->first)
        u->first = (uint64_t)tensor->offset * unit;
    if (tensor->count > 0 && ckpt_tensor_end(tensor) > u->end)
        u->end = ckpt_tensor_end(tensor);
    if (__builtin_add_overflow(u->viewed, tensor->count * unit, &u->viewed))
        u->viewed = UINT64_MAX;
    return CKPT_WALK_INTO;
}

/* A lone view is copied out. Several keep the span that they share, so that they stay aliases. */
static bool copies_out(const usage *u)
{
    return u->views == 1 && u->viewed <= u->end - u->first;
}

static ckpt_walk_step move_view(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    const survey *s = context;
    ckpt_tensor *tensor = ckpt_value_tensor(value);
    const usage *u = tensor && tensor->storage ? &s->storages[tensor->storage->index] : NULL;
    if (!u || !u->compacted)
        return CKPT_WALK_INTO;
    ckpt_tensor moved = *tensor;
    moved.storage = u->compacted->tensor->storage;
    moved.offset =
        tensor->count ? tensor->offset - (int64_t)(u->first / ckpt_dtype_size(tensor->dtype)) : 0;
    if (copies_out(u))
        moved.strides = u->compacted->tensor->strides;
    ckpt_plan_move_view(s->c->plan, tensor, &moved);
    return CKPT_WALK_INTO;
}

static void compact(ckpt_checker *c, usage *u, uint64_t kept)
{
    static const int64_t unit_stride = 1;
    const ckpt_tensor *view = u->view->tensor;
    uint64_t unit = ckpt_dtype_size(view->dtype);
    int64_t *length = ckpt_arena_alloc(&c->doc->arena, 1, sizeof *length);
    if (!length)
        return;
    *length = (int64_t)(kept / unit);
    ckpt_tensor span = {.storage = view->storage,
                        .shape = length,
                        .strides = &unit_stride,
                        .offset = (int64_t)(u->first / unit),
                        .count = kept / unit,
                        .dtype = view->dtype,
                        .rank = 1};
    u->compacted = ckpt_tensor_derive(c->doc, copies_out(u) ? view : &span, view->dtype);
    char before[48], after[48];
    snprintf(before, sizeof before, "a storage of %" PRIu64 " bytes", view->storage->size);
    snprintf(after, sizeof after, "%" PRIu64 " bytes", kept);
    ckpt_plan_tell(c->plan, ckpt_at(u->view, NULL), before, after, false);
}

static ckpt_status detect(ckpt_checker *c)
{
    uint32_t count = c->doc->storage_count, small = 0;
    while (small < count && c->doc->storages[small]->size < WORTH_SAYING)
        small++;
    if (small == count)
        return CKPT_OK;
    survey s = {c, ckpt_arena_alloc(&c->doc->arena, count, sizeof *s.storages)};
    if (!s.storages)
        return ckpt_doc_exhausted(c->doc, c->err);
    CKPT_TRY(
        ckpt_walk(c->doc, c->doc->root, CKPT_WALK_PARTS | CKPT_WALK_ONCE, measure, &s, c->err));
    bool any = false;
    for (usage *u = s.storages; u < s.storages + count; u++) {
        if (!u->view || u->fixed || u->end == 0)
            continue;
        uint64_t size = u->view->tensor->storage->size,
                 kept = copies_out(u) ? u->viewed : u->end - u->first;
        if (size - kept < WORTH_SAYING || kept > size / 2 ||
            !ckpt_found(c, CKPT_ISSUE(CKPT_NOTE, CKPT_FIX_EXACT), ckpt_at(u->view, NULL),
                        "it needs %" PRIu64
                        " bytes, but is a view that saved a whole storage of %" PRIu64,
                        kept, size))
            continue;
        compact(c, u, kept);
        any = true;
    }
    return any ? ckpt_walk(c->doc, c->doc->root, CKPT_WALK_PARTS | CKPT_WALK_ONCE, move_view, &s,
                           c->err)
               : CKPT_OK;
}

const ckpt_rule ckpt_rule_bloat = {
    {"bloat", "A small view saved the large storage behind it",
     "Clone views before saving. `ckpt repair --fix bloat` keeps only what they reach.",
     CKPT_NO_SYMPTOMS},
    detect,
    .mends = true,
};
