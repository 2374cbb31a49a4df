/* Comparing two checkpoints: what differs between each leaf and its partner. */
#include "jobs/diff.h"

#include <pthread.h>
#include <string.h>

#include "formats/formats.h"
#include "io/pool.h"
#include "jobs/align.h"
#include "scan/compare.h"
#include "scan/elements.h"
#include "scan/verify.h"
#include "scan/workload.h"
#include "util/bytes.h"
#include "util/error.h"

typedef struct {
    ckpt_diff_entry *entry;
    const ckpt_diff_entry *twin; /* an earlier pair of the same two views, or NULL */
} tensor_pair;

/* Some of the elements of a pair that is too large for one thread. */
typedef struct {
    ckpt_diff_entry *entry;
    uint64_t first;
    ckpt_gap gap; /* its count is set from the start */
} pair_part;

typedef struct {
    ckpt_outline sides[2];
    const ckpt_diff_options *options;
    ckpt_tolerance tolerance;
    ckpt_diff_entry *entries;
    tensor_pair *pairs;
    pair_part *parts;
    size_t entry_count, pair_count, part_count;
    const ckpt_diff_entry **first_pairs; /* by the index of A's storage */
    pthread_t owner;                     /* the thread that reports progress */
    ckpt_workload loads[2];
    ckpt_appetite appetite;
    uint64_t total_bytes;
    _Atomic uint64_t done_bytes;
    ckpt_error *err;
} comparison;

const char *ckpt_diff_kind_name(ckpt_diff_kind kind)
{
    static const char *const names[CKPT_DIFF_KIND_COUNT] = {
        "removed", "added", "renamed", "shape", "dtype", "device", "value", "storage"};
    return names[kind];
}

static bool names_devices(const ckpt_tensor *tensor, const ckpt_doc *doc)
{
    return doc->info.pickle_protocol >= 0 && tensor->form != CKPT_TENSOR_NUMPY;
}

static ckpt_status queue_parts(comparison *c, ckpt_diff_entry *entry, uint64_t count)
{
    ckpt_doc *doc = c->sides[0].doc;
    for (uint64_t first = 0; first < count; first += CKPT_SHARE) {
        if (!(c->parts = ckpt_arena_grow(&doc->arena, c->parts, c->part_count, sizeof *c->parts)))
            return ckpt_doc_exhausted(doc, c->err);
        c->parts[c->part_count++] =
            (pair_part){entry, first, {ckpt_min(CKPT_SHARE, count - first)}};
    }
    return CKPT_OK;
}

static ckpt_status queue_pair(comparison *c, ckpt_diff_entry *entry)
{
    const ckpt_tensor *a = entry->a->value->tensor, *b = entry->b->value->tensor;
    const ckpt_diff_entry **first = a->storage ? &c->first_pairs[a->storage->index] : NULL;
    bool tied = first && *first && !a->extras && !b->extras &&
                ckpt_tensor_same_view(a, (*first)->a->value->tensor) &&
                ckpt_tensor_same_view(b, (*first)->b->value->tensor);
    const ckpt_diff_entry *twin = tied ? *first : NULL;
    c->total_bytes += tied ? 0 : ckpt_tensor_bytes(a);
    for (int side = 0; side < 2 && !tied; side++) {
        ckpt_workload_add(&c->loads[side], side ? b : a, ckpt_tensor_bytes(side ? b : a));
        CKPT_TRY(ckpt_workload_check(&c->loads[side], c->err));
    }
    if (first && !*first && !a->extras && !b->extras)
        *first = entry;
    uint64_t count = ckpt_tensor_payload(a)->count;
    if (!twin && count > CKPT_SHARE && ckpt_tensors_are_divisible(a, b))
        return queue_parts(c, entry, count);
    if (!twin)
        ckpt_appetite_add(&c->appetite, ckpt_tensors_compare_memory(a, b));
    c->pairs[c->pair_count++] = (tensor_pair){entry, twin};
    return CKPT_OK;
}

static ckpt_status refuse_expansion(const comparison *c, const ckpt_diff_entry *entry, int side)
{
    char path[400];
    ckpt_path_format(path, sizeof path, (side ? entry->b : entry->a)->path);
    return CKPT_FAIL(c->err, CKPT_LIMIT, c->sides[side].doc->info.path,
                     "the tensor %s stands for far more elements than it stores; leave it out with "
                     "--filter",
                     path);
}

static ckpt_status compare_tensors(comparison *c, ckpt_diff_entry *entry)
{
    const ckpt_tensor *a = entry->a->value->tensor, *b = entry->b->value->tensor;
    bool sparse[] = {a->form == CKPT_TENSOR_SPARSE, b->form == CKPT_TENSOR_SPARSE};
    bool same_shape = ckpt_tensor_has_shape(a, b->rank, b->shape);
    bool moved = names_devices(a, c->sides[0].doc) && names_devices(b, c->sides[1].doc) &&
                 strcmp(ckpt_tensor_device(a), ckpt_tensor_device(b)) != 0;
    entry->kinds |= (unsigned)!same_shape << CKPT_DIFF_SHAPE |
                    (unsigned)(a->dtype != b->dtype) << CKPT_DIFF_DTYPE |
                    (unsigned)moved << CKPT_DIFF_DEVICE |
                    (unsigned)(sparse[0] != sparse[1]) << CKPT_DIFF_STORAGE;
    if (!same_shape || (!ckpt_tensor_has_data(a) && !ckpt_tensor_has_data(b)))
        return CKPT_OK;
    if (!ckpt_tensors_comparable(a, b))
        entry->kinds |= CKPT_BIT(CKPT_DIFF_VALUE);
    else if (ckpt_tensor_is_streamable(a) && ckpt_tensor_is_streamable(b))
        return queue_pair(c, entry);
    else if (!sparse[0] || !sparse[1]) /* else their parts are leaves of their own */
        return refuse_expansion(c, entry, ckpt_tensor_is_streamable(a));
    return CKPT_OK;
}

static bool are_same(const ckpt_value *a, const ckpt_value *b)
{
    if (a->kind != b->kind || ckpt_value_count(a) != ckpt_value_count(b))
        return false;
    if (a->kind == CKPT_OBJECT) /* its arguments and attributes are leaves of their own */
        return strcmp(ckpt_value_class(a), ckpt_value_class(b)) == 0;
    if (a->kind == CKPT_STRING || a->kind == CKPT_BYTES || a->kind == CKPT_BIGINT)
        return a->text.size == b->text.size &&
               memcmp(a->text.data, b->text.data, a->text.size) == 0;
    return ckpt_value_hash(a) == ckpt_value_hash(b);
}

static void compare_single(const comparison *c, ckpt_diff_entry *entry, const ckpt_value *a,
                           const ckpt_value *b)
{
    if (ckpt_numbers_compare(&entry->gap, a, b, c->tolerance))
        entry->kinds |= (unsigned)(a->kind != b->kind) << CKPT_DIFF_STORAGE;
    else if (!are_same(a, b))
        entry->kinds |= CKPT_BIT(CKPT_DIFF_VALUE);
}

static ckpt_status compare_leaves(comparison *c, ckpt_diff_entry *entry)
{
    const ckpt_value *a = entry->a->value, *b = entry->b->value;
    if (a->kind == CKPT_TENSOR && b->kind == CKPT_TENSOR)
        return compare_tensors(c, entry);
    if (ckpt_value_is_sequence(a) && ckpt_value_is_sequence(b) &&
        ckpt_value_count(a) == ckpt_value_count(b))
        for (size_t i = 0; i < ckpt_value_count(a); i++)
            compare_single(c, entry, ckpt_value_item(a, i), ckpt_value_item(b, i));
    else
        compare_single(c, entry, a, b);
    return CKPT_OK;
}

static bool is_wanted(const comparison *c, const ckpt_node *node, const ckpt_node *partner)
{
    const ckpt_diff_options *o = c->options;
    bool in_role = !o->roles, accepted = !o->accepts;
    const ckpt_node *const both[] = {node, partner};
    for (size_t i = 0; i < 2 && both[i]; i++) {
        const ckpt_leaf *leaf = &both[i]->leaf;
        in_role = in_role || (leaf->role && (o->roles & CKPT_BIT(leaf->role->kind)));
        accepted = accepted || o->accepts(o->context, leaf->path);
    }
    return in_role && accepted;
}

static bool both_could_have(const comparison *c, const ckpt_node *incidental)
{
    const ckpt_doc *a = c->sides[0].doc, *b = c->sides[1].doc;
    if (incidental->in_model_config)
        return a->model_config && b->model_config;
    return a->info.metadata && b->info.metadata && a->info.format == b->info.format;
}

/* An empty container is no news beside one with items, which are listed themselves. */
static bool is_news(const comparison *c, const ckpt_node *node, const ckpt_node *partner)
{
    if (!partner)
        return node->is_leaf && (!node->incidental || both_could_have(c, node));
    if (node->is_leaf && partner->is_leaf)
        return !node->incidental || !ckpt_value_is_scalar(node->leaf.value) ||
               !are_same(node->leaf.value, partner->leaf.value);
    const ckpt_node *leaf = node->is_leaf ? node : partner;
    return leaf->is_leaf &&
           (!ckpt_value_has_items(leaf->leaf.value) || ckpt_value_count(leaf->leaf.value) > 0);
}

static ckpt_status add_entry(comparison *c, const ckpt_node *a, const ckpt_node *b)
{
    const ckpt_node *node = a ? a : b, *partner = a ? b : NULL;
    if (!is_news(c, node, partner) || !is_wanted(c, node, partner))
        return CKPT_OK;
    ckpt_diff_entry *entry = &c->entries[c->entry_count++];
    *entry = (ckpt_diff_entry){.a = a ? &a->leaf : NULL, .b = b ? &b->leaf : NULL};
    entry->role = node->leaf.role || !partner ? node->leaf.role : partner->leaf.role;
    if (!partner) {
        entry->kinds = CKPT_BIT(a ? CKPT_DIFF_REMOVED : CKPT_DIFF_ADDED);
        return CKPT_OK;
    }
    if (a->partner != b || b->partner != a)
        entry->kinds = CKPT_BIT(CKPT_DIFF_STORAGE); /* a tie that the other file stores once */
    else if (a->renamed)
        entry->kinds = CKPT_BIT(CKPT_DIFF_RENAMED);
    return compare_leaves(c, entry);
}

/* Every entry is a leaf on at least one side. */
static size_t count_entries(const ckpt_outline sides[2])
{
    size_t count = 0;
    for (int side = 0; side < 2; side++)
        for (const ckpt_node *node = sides[side].root; node; node = node->next) {
            const ckpt_node *partner = node->partner;
            bool counted = side == 1 && partner && partner->partner == node;
            count += !counted && (node->is_leaf || (partner && partner->is_leaf));
        }
    return count;
}

static ckpt_status list_entries(comparison *c)
{
    ckpt_doc *doc = c->sides[0].doc;
    size_t most = count_entries(c->sides);
    c->entries = ckpt_arena_alloc(&doc->arena, most, sizeof *c->entries);
    c->pairs = ckpt_arena_alloc(&doc->arena, most, sizeof *c->pairs);
    c->first_pairs = (const ckpt_diff_entry **)ckpt_arena_alloc(&doc->arena, doc->storage_count,
                                                                sizeof(ckpt_diff_entry *));
    if (!c->entries || !c->pairs || !c->first_pairs)
        return ckpt_doc_exhausted(doc, c->err);
    for (const ckpt_node *a = c->sides[0].root; a; a = a->next)
        CKPT_TRY(add_entry(c, a, a->partner));
    for (const ckpt_node *b = c->sides[1].root; b; b = b->next)
        if (!b->partner || b->partner->partner != b)
            CKPT_TRY(add_entry(c, b->partner, b));
    return CKPT_OK;
}

static void report_progress(comparison *c, const ckpt_diff_entry *entry, uint64_t count)
{
    const ckpt_watcher *watcher = &c->sides[0].doc->watcher;
    uint64_t bytes = count * ckpt_dtype_size(entry->a->value->tensor->dtype);
    uint64_t done = watcher->report ? atomic_fetch_add(&c->done_bytes, bytes) : 0;
    if (watcher->report && pthread_equal(pthread_self(), c->owner))
        watcher->report(watcher->context, done, c->total_bytes);
}

/* Whole pairs come first, so that the parts even out the threads' ends. */
static ckpt_status measure_one(void *context, size_t index, ckpt_worker *worker)
{
    comparison *c = context;
    pair_part *part = index < c->pair_count ? NULL : &c->parts[index - c->pair_count];
    if (!part && c->pairs[index].twin)
        return CKPT_OK;
    ckpt_diff_entry *entry = part ? part->entry : c->pairs[index].entry;
    const ckpt_tensor *a = entry->a->value->tensor, *b = entry->b->value->tensor;
    CKPT_TRY(part ? ckpt_tensors_compare_part(&part->gap, a, b, part->first, part->gap.count,
                                              c->tolerance, &worker->reader, &worker->err)
                  : ckpt_tensors_compare(&entry->gap, a, b, c->tolerance, &worker->reader,
                                         &worker->err));
    report_progress(c, entry, part ? part->gap.count : entry->gap.count);
    return CKPT_OK;
}

/* Whatever was compared has been summed on the way, so this reads only the rest. */
static ckpt_status verify_side(const comparison *c, int side)
{
    ckpt_doc *doc = c->sides[side].doc;
    if (!c->options->roles && !c->options->accepts)
        CKPT_TRY(ckpt_doc_verify(doc, c->err));
    for (size_t i = 0; i < c->entry_count; i++) {
        const ckpt_leaf *leaf = side ? c->entries[i].b : c->entries[i].a;
        const ckpt_tensor *tensor = leaf ? ckpt_value_tensor(leaf->value) : NULL;
        uint64_t compared = c->entries[i].gap.count; /* one that is small was verified with that */
        if (tensor && (compared == 0 || compared > CKPT_SHARE))
            CKPT_TRY(ckpt_tensor_verify(tensor, &doc->reader, c->err));
    }
    return CKPT_OK;
}

static ckpt_status outline_side(void *sides, size_t index, ckpt_worker *worker)
{
    ckpt_outline *side = (ckpt_outline *)sides + index;
    return ckpt_outline_make(side, &side->doc->arena, side->doc, false, &worker->err);
}

static ckpt_status measure(comparison *c)
{
    CKPT_TRY(ckpt_align_renamed(c->sides, c->err));
    CKPT_TRY(list_entries(c));
    CKPT_TRY(ckpt_pool_run_within(c->appetite, c->pair_count + c->part_count, c->total_bytes,
                                  measure_one, c, c->err));
    for (size_t i = 0; i < c->part_count; i++)
        ckpt_gap_add(&c->parts[i].entry->gap, &c->parts[i].gap);
    for (size_t i = 0; i < c->pair_count; i++)
        if (c->pairs[i].twin)
            c->pairs[i].entry->gap = c->pairs[i].twin->gap;
    CKPT_TRY(verify_side(c, 0));
    return verify_side(c, 1);
}

static bool settle(const comparison *c)
{
    unsigned harmless = CKPT_BIT(CKPT_DIFF_STORAGE), found = 0;
    if (c->options->values_only)
        harmless |=
            CKPT_BIT(CKPT_DIFF_RENAMED) | CKPT_BIT(CKPT_DIFF_DTYPE) | CKPT_BIT(CKPT_DIFF_DEVICE);
    for (ckpt_diff_entry *entry = c->entries; entry < c->entries + c->entry_count; entry++) {
        entry->kinds |= (unsigned)(entry->gap.differing > 0) << CKPT_DIFF_VALUE;
        found |= entry->kinds;
    }
    return (found & ~harmless) == 0;
}

ckpt_status ckpt_docs_diff(ckpt_diff *out, ckpt_doc *a, ckpt_doc *b,
                           const ckpt_diff_options *options, ckpt_error *err)
{
    if (!(options->atol >= 0 && options->rtol >= 0))
        return ckpt_fail(err, CKPT_INVALID, "a tolerance cannot be negative; give 0 or more");
    comparison c = {.options = options,
                    .tolerance = {options->atol, options->rtol},
                    .owner = pthread_self(),
                    .err = err};
    if (a == b)
        return CKPT_FAIL(err, CKPT_INVALID, a->info.path,
                         "to compare it with itself, open it twice");
    c.sides[0].doc = a;
    c.sides[1].doc = b;
    CKPT_TRY(ckpt_pool_run(2, CKPT_MUCH_WORK, outline_side, c.sides, err));
    CKPT_TRY(ckpt_align_by_name(c.sides, options->roles == CKPT_BIT(CKPT_ROLE_EMA), err));
    ckpt_status status = measure(&c);
    /* A file that changes while it is read looks damaged, so ask that first. */
    CKPT_TRY(ckpt_doc_check_unchanged(a, false, err));
    CKPT_TRY(ckpt_doc_check_unchanged(b, false, err));
    if (status != CKPT_OK) {
        ckpt_name_damage(b, err);
        return ckpt_name_damage(a, err);
    }
    if (c.entry_count == 0 && (options->roles || options->accepts))
        return CKPT_FAIL(err, CKPT_INVALID, a->info.path,
                         "nothing in it or in %s is selected; `ckpt inspect --tree` lists the keys",
                         b->info.path);
    *out = (ckpt_diff){.equal = settle(&c), .entries = c.entries, .entry_count = c.entry_count};
    return ckpt_diff_summarise(out, c.sides, err);
}
