/* Adding up a comparison by role and by layer. */
#include <stdlib.h>
#include <string.h>

#include "core/dtype.h"
#include "jobs/diff.h"
#include "scan/compare.h"
#include "util/error.h"

typedef struct {
    ckpt_diff_layer layer;
    size_t order;
} numbered_layer;

/* Counters would drown the weights and moments beside them. */
static bool counts_as_movement(const ckpt_diff_entry *entry)
{
    const ckpt_tensor *tensor = entry->gap.count ? ckpt_value_tensor(entry->a->value) : NULL;
    return tensor && ckpt_dtype_classify(ckpt_dtype_component(tensor->dtype)) == CKPT_CLASS_FLOAT &&
           (tensor->count > 1 || ckpt_leaf_node(entry->a)->name);
}

/* Parts are numbered: A's roles, then B's, then one for the rest. */
static size_t part_number(const ckpt_outline sides[2], const ckpt_diff_entry *entry)
{
    const ckpt_roles *a = sides[0].roles, *b = sides[1].roles;
    if (!entry->role)
        return a->count + b->count;
    return entry->a && entry->a->role ? (size_t)(entry->role - a->roles)
                                      : a->count + (size_t)(entry->role - b->roles);
}

static void add_to_part(ckpt_diff_part *part, const ckpt_diff_entry *entry)
{
    if (part->entries++ == 0)
        part->role = entry->role;
    const ckpt_role *other = entry->role && entry->b ? entry->b->role : NULL;
    /* A flat file's tensors all look like weights, whatever they were. */
    if (other && !part->counterpart && (other->kind == entry->role->kind || entry->role->tensors))
        part->counterpart = other;
    for (int kind = 0; kind < CKPT_DIFF_KIND_COUNT; kind++)
        part->counts[kind] += entry->kinds >> kind & 1;
    if (counts_as_movement(entry))
        ckpt_gap_add(&part->gap, &entry->gap);
}

static ckpt_status sum_parts(ckpt_diff *diff, const ckpt_outline sides[2], ckpt_error *err)
{
    ckpt_doc *doc = sides[0].doc;
    size_t in_a = sides[0].roles->count, most = in_a + sides[1].roles->count + 1;
    ckpt_diff_part *numbered = ckpt_arena_alloc(&doc->arena, most, sizeof *numbered),
                   *parts = ckpt_arena_alloc(&doc->arena, most, sizeof *parts);
    /* What B's role adds is counted with the role of A that it lines up with. */
    size_t *joined = ckpt_arena_alloc(&doc->arena, most, sizeof *joined);
    if (!numbered || !parts || !joined)
        return ckpt_doc_exhausted(doc, err);
    for (size_t i = 0; i < most; i++)
        joined[i] = i;
    for (const ckpt_diff_entry *e = diff->entries; e < diff->entries + diff->entry_count; e++) {
        size_t number = joined[part_number(sides, e)];
        add_to_part(&numbered[number], e);
        if (number < in_a && e->b && e->b->role)
            joined[in_a + (size_t)(e->b->role - sides[1].roles->roles)] = number;
    }
    for (ckpt_role_kind kind = 0; kind <= CKPT_ROLE_COUNT; kind++)
        for (const ckpt_diff_part *part = numbered; part < numbered + most; part++)
            if (part->entries > 0 && (part->role ? part->role->kind : CKPT_ROLE_COUNT) == kind)
                parts[diff->part_count++] = *part;
    diff->parts = parts;
    return CKPT_OK;
}

static int by_movement(const void *left, const void *right)
{
    const numbered_layer *a = left, *b = right;
    if ((a->layer.gap.differing > 0) != (b->layer.gap.differing > 0))
        return a->layer.gap.differing > 0 ? -1 : 1;
    double x = ckpt_gap_relative(&a->layer.gap), y = ckpt_gap_relative(&b->layer.gap);
    if (x != y && a->layer.gap.differing > 0)
        return x > y ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

/* The layer that a weight belongs to, added to the list if it is new; NULL when out of memory. */
static ckpt_diff_layer *layer_of(numbered_layer *list, ckpt_table *known, const ckpt_node *weight)
{
    struct {
        const ckpt_role *role;
        char name[CKPT_NAME_SIZE];
    } key;
    key.role = weight->leaf.role;
    size_t size =
        sizeof(ckpt_role *) + ckpt_layer_name_size(ckpt_node_dotted_name(key.name, weight));
    ckpt_diff_layer *found = ckpt_table_find(known, &key, size);
    if (found)
        return found;
    const char *kept = ckpt_arena_copy(known->arena, &key, size);
    void **slot = kept ? ckpt_table_at(known, kept, size) : NULL;
    if (!slot)
        return NULL;
    size_t order = known->count - 1;
    list[order] = (numbered_layer){{.role = key.role, .name = kept + sizeof(ckpt_role *)}, order};
    return *slot = &list[order].layer;
}

static bool belongs_to_layer(const ckpt_diff_entry *entry)
{
    return counts_as_movement(entry) && ckpt_leaf_node(entry->a)->name &&
           entry->a->role->kind == CKPT_ROLE_WEIGHTS;
}

static ckpt_status sum_layers(ckpt_diff *diff, ckpt_doc *doc, ckpt_error *err)
{
    size_t most = 0;
    for (size_t i = 0; i < diff->entry_count; i++)
        most += belongs_to_layer(&diff->entries[i]);
    ckpt_table known = {.arena = &doc->arena};
    numbered_layer *list = ckpt_arena_alloc(&doc->arena, most, sizeof *list);
    if (!list || !ckpt_table_reserve(&known, most))
        return ckpt_doc_exhausted(doc, err);
    for (const ckpt_diff_entry *e = diff->entries; e < diff->entries + diff->entry_count; e++) {
        ckpt_diff_layer *layer =
            belongs_to_layer(e) ? layer_of(list, &known, ckpt_leaf_node(e->a)) : NULL;
        if (layer)
            ckpt_gap_add(&layer->gap, &e->gap);
    }
    qsort(list, known.count, sizeof *list, by_movement);
    ckpt_diff_layer *layers = &list->layer; /* compacted in place, without their `order` */
    for (size_t i = 0; i < known.count; i++)
        memmove(&layers[i], &list[i].layer, sizeof *layers);
    diff->layers = layers;
    diff->layer_count = known.count;
    return ckpt_doc_check_whole(doc, err);
}

ckpt_status ckpt_diff_summarise(ckpt_diff *diff, const ckpt_outline sides[2], ckpt_error *err)
{
    CKPT_TRY(sum_parts(diff, sides, err));
    return sum_layers(diff, sides[0].doc, err);
}
