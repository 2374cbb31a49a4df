/* Pairing nodes in passes, from the most certain evidence to the least. Each pass gives the nodes
 * that are still single a key, and pairs those whose key is equal. */
#include "jobs/align.h"

#include <stdlib.h>
#include <string.h>

#include "state/wrappers.h"
#include "util/error.h"
#include "util/text.h"

enum { NO_KEY = 0, LONGEST_PREFIX = 3 /* segments */ };

typedef struct pass {
    uint64_t (*key)(const struct pass *self, const ckpt_node *node, int side);
    bool in_order; /* equal keys pair up in order; otherwise only one with one */
    bool renames;
    int skipped[2];          /* leading segments of each side's names that do not count */
    bool average_as_weights; /* as for ckpt_align_by_name */
} pass;

typedef struct {
    uint64_t key;
    uint32_t side, order;
    ckpt_node *node;
} candidate;

static uint64_t hash_text(uint64_t hash, const char *text)
{
    return ckpt_hash_add(hash, text, strlen(text));
}

static uint64_t hash_shape(uint64_t hash, const ckpt_tensor *tensor)
{
    return tensor->rank ? ckpt_hash_add(hash, tensor->shape, tensor->rank * sizeof(int64_t))
                        : hash + 1;
}

/* Places in state dicts are told apart by role: MMEngine puts its EMA where others put weights. */
static uint64_t by_place_and_role(const pass *self, const ckpt_node *node, int side)
{
    (void)self, (void)side;
    return node->place + 1 + (node->name ? 1 + node->leaf.role->kind : 0);
}

static uint64_t by_place(const pass *self, const ckpt_node *node, int side)
{
    (void)self, (void)side;
    return node->place + 1;
}

static uint64_t by_dotted_path(const pass *self, const ckpt_node *node, int side)
{
    (void)self, (void)side;
    char path[CKPT_NAME_SIZE];
    return node->is_leaf ? hash_text(0, ckpt_node_dotted_path(path, node)) : NO_KEY;
}

/* Besides its tensors, a state dict can hold extra state and lists, which go by their names too. */
static bool is_in_state_dict(const ckpt_node *node)
{
    const ckpt_node *head = node->is_leaf && !node->incidental ? ckpt_node_head(node) : NULL;
    return node->name || (head && head->holds_weights);
}

static uint64_t role_key(const pass *self, const ckpt_node *node)
{
    if (!node->leaf.role)
        return is_in_state_dict(node) ? CKPT_ROLE_WEIGHTS : CKPT_ROLE_COUNT;
    bool as_weights = self->average_as_weights && node->leaf.role->kind == CKPT_ROLE_EMA;
    return as_weights ? CKPT_ROLE_WEIGHTS : node->leaf.role->kind;
}

static uint64_t by_name(const pass *self, const ckpt_node *node, int side)
{
    (void)side;
    char name[CKPT_NAME_SIZE];
    return node->is_leaf && (node->leaf.role || is_in_state_dict(node))
               ? hash_text(role_key(self, node), ckpt_node_dotted_name(name, node))
               : NO_KEY;
}

/* For files with several roles of a kind, such as the two optimizers of a GAN. */
static uint64_t by_role_and_name(const pass *self, const ckpt_node *node, int side)
{
    uint64_t key = node->leaf.role ? by_name(self, node, side) : NO_KEY;
    return key == NO_KEY ? NO_KEY : hash_text(key, node->leaf.role->name);
}

static uint64_t by_unwrapped_name(const pass *self, const ckpt_node *node, int side)
{
    char name[CKPT_NAME_SIZE];
    if (!is_in_state_dict(node))
        return NO_KEY;
    uint64_t key = role_key(self, node) + 1;
    int skipped = self->skipped[side], counted = 0;
    for (char *rest = ckpt_node_dotted_name(name, node); rest;) {
        bool is_wrapper = ckpt_wrapper_size(rest) > 0;
        const char *segment = strsep(&rest, ".");
        if (!is_wrapper && skipped-- <= 0) {
            key = hash_text(key, segment);
            counted++;
        }
    }
    if (self->skipped[0] + self->skipped[1] > 0 && node->name)
        key = hash_shape(key, node->leaf.value->tensor);
    return counted > 0 ? key : NO_KEY;
}

static int by_key(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return a->side != b->side ? (int)a->side - (int)b->side : a->order < b->order ? -1 : 1;
}

/* After sorting: finds the end of the run of equal keys, and where the second side starts in it. */
static size_t end_of_run(size_t *middle, const candidate *all, size_t first, size_t count)
{
    size_t end = *middle = first;
    for (; end < count && all[end].key == all[first].key; end++)
        *middle += all[end].side == 0;
    return end;
}

static void join(ckpt_node *a, ckpt_node *b, bool renamed)
{
    a->partner = b;
    b->partner = a;
    a->renamed = b->renamed = renamed;
}

static void join_equal_keys(candidate *all, size_t count, const pass *p)
{
    qsort(all, count, sizeof *all, by_key);
    for (size_t first = 0, middle, end; first < count; first = end) {
        end = end_of_run(&middle, all, first, count);
        if (p->in_order || end - first == 2)
            for (size_t a = first, b = middle; a < middle && b < end; a++, b++)
                join(all[a].node, all[b].node, p->renames);
    }
}

static bool has_singles(const ckpt_outline *outline)
{
    const ckpt_node *node = outline->root;
    while (node && (node->partner || !node->is_leaf))
        node = node->next;
    return node != NULL;
}

static size_t list_singles(candidate *out, const ckpt_outline sides[2], const pass *p)
{
    uint32_t count = 0;
    for (uint32_t side = 0; side < 2; side++)
        for (ckpt_node *node = sides[side].root; node; node = node->next) {
            uint64_t key = node->partner || !node->leaf.value ? NO_KEY : p->key(p, node, (int)side);
            if (key != NO_KEY) {
                out[count] = (candidate){key, side, count, node};
                count++;
            }
        }
    return count;
}

/* Returns false if every leaf had a partner already. */
static bool run_pass(candidate *all, const ckpt_outline sides[2], const pass *p)
{
    if (!has_singles(&sides[0]) && !has_singles(&sides[1]))
        return false;
    size_t count = list_singles(all, sides, p);
    if (count > 0 && all[0].side != all[count - 1].side)
        join_equal_keys(all, count, p);
    return true;
}

/* Room for every node of both sides, or NULL. */
static candidate *new_candidates(const ckpt_outline sides[2])
{
    return malloc((sides[0].count + sides[1].count) * sizeof(candidate));
}

/* Two saves of one run have the same places in the same order, which needs no sorting. */
static void join_common_start(ckpt_outline sides[2])
{
    for (ckpt_node *a = sides[0].root, *b = sides[1].root;
         a && b && by_place_and_role(NULL, a, 0) == by_place_and_role(NULL, b, 1);
         a = a->next, b = b->next)
        if (a->leaf.value && b->leaf.value)
            join(a, b, false);
}

/* A file that is one bare array, against one that had to give it a name. */
static void join_lone_tensor(ckpt_node *bare, ckpt_node *other_root)
{
    ckpt_node *named = ckpt_value_count(other_root->leaf.value) == 1 ? other_root->next : NULL;
    if (named && ckpt_value_tensor(bare->leaf.value) && ckpt_value_tensor(named->leaf.value)) {
        join(bare, named, false);
        other_root->partner = NULL;
    }
}

static bool has_average(const ckpt_outline *outline)
{
    return ckpt_roles_nth(outline->roles, CKPT_ROLE_EMA, 0) != NULL;
}

static bool is_below_module(const ckpt_node *node)
{
    return ckpt_below_module(ckpt_value_string(node->name)) != NULL;
}

/* AveragedModel keeps its counter beside the model, which is below "module.". Plain weights have no
 * place for it. */
static void excuse_counters(const ckpt_outline *averaged)
{
    const ckpt_role *wrapped = NULL;
    for (const ckpt_node *node = averaged->root; node && !wrapped; node = node->next)
        if (node->partner && is_below_module(node) && !is_below_module(node->partner))
            wrapped = node->leaf.role;
    for (ckpt_node *node = averaged->root; node && wrapped; node = node->next)
        if (node->leaf.role == wrapped && node->name && !node->partner && !is_below_module(node) &&
            node->leaf.value->tensor->count == 1)
            node->incidental = true;
}

static void join_average_to_weights(candidate *all, const ckpt_outline sides[2])
{
    bool averaged[] = {has_average(&sides[0]), has_average(&sides[1])};
    if (averaged[0] == averaged[1])
        return;
    const pass passes[] = {{.key = by_name, .average_as_weights = true},
                           {.key = by_unwrapped_name, .average_as_weights = true}};
    for (const pass *p = passes; p < passes + CKPT_COUNT_OF(passes); p++) {
        size_t count = list_singles(all, sides, p), kept = 0;
        for (size_t i = 0; i < count; i++)
            if (ckpt_node_has_role(all[i].node,
                                   averaged[all[i].side] ? CKPT_ROLE_EMA : CKPT_ROLE_WEIGHTS))
                all[kept++] = all[i];
        join_equal_keys(all, kept, p);
    }
    excuse_counters(&sides[averaged[1]]);
}

static ckpt_status join_tied(const ckpt_outline *outline, const ckpt_outline *other,
                             ckpt_error *err)
{
    ckpt_doc *doc = outline->doc;
    if (other->doc->info.pickle_protocol >= 0) /* a pickle can tie, so it has no excuse */
        return CKPT_OK;
    ckpt_node **paired =
        (ckpt_node **)ckpt_arena_alloc(&doc->arena, doc->storage_count, sizeof(ckpt_node *));
    if (!paired)
        return ckpt_doc_exhausted(doc, err);
    for (int joining = 0; joining < 2; joining++)
        for (ckpt_node *node = outline->root; node; node = node->next) {
            const ckpt_tensor *tensor = node->name ? node->leaf.value->tensor : NULL;
            ckpt_node **twin = tensor && tensor->storage ? &paired[tensor->storage->index] : NULL;
            if (twin && !joining && node->partner && !*twin)
                *twin = node;
            if (twin && joining && !node->partner && *twin &&
                (*twin)->leaf.role == node->leaf.role &&
                ckpt_tensor_same_view(tensor, (*twin)->leaf.value->tensor))
                node->partner = (*twin)->partner;
        }
    return CKPT_OK;
}

/* Frameworks differ in where they keep a role, and a bare state dict keeps it at the top. Between
 * files of one kind, a role that moved has been renamed. */
static void mark_moved_roles(const ckpt_outline sides[2])
{
    if (sides[0].doc->info.format != sides[1].doc->info.format ||
        strcmp(sides[0].roles->layout, sides[1].roles->layout) != 0)
        return;
    bool may_be_swapped = has_average(&sides[0]) != has_average(&sides[1]);
    for (ckpt_node *a = sides[0].root; a; a = a->next) {
        ckpt_node *b = a->partner;
        if (!b || b->partner != a || a->place == b->place)
            continue;
        const ckpt_role *from = a->leaf.role, *to = b->leaf.role;
        bool moved = from && to && from->kind == to->kind && *from->path && *to->path &&
                     strcmp(from->path, to->path) != 0;
        if (moved && !may_be_swapped)
            join(a, b, true);
    }
}

ckpt_status ckpt_align_by_name(ckpt_outline sides[2], bool average_as_weights, ckpt_error *err)
{
    const pass passes[] = {
        {.key = by_place_and_role, .in_order = true},
        {.key = by_role_and_name},
        {.key = by_name},
        {.key = by_place, .in_order = true},
        {.key = by_dotted_path, .renames = sides[0].doc->info.format == sides[1].doc->info.format},
        {.key = by_unwrapped_name, .renames = true},
    };
    candidate *all = new_candidates(sides);
    if (!all)
        return CKPT_FAIL_MEMORY(err, sides[0].doc->info.path);
    if (average_as_weights)
        join_average_to_weights(all, sides);
    else
        join_common_start(sides);
    for (size_t i = 0; i < CKPT_COUNT_OF(passes); i++)
        if (!run_pass(all, sides, &passes[i]))
            break;
    free(all);
    join_lone_tensor(sides[0].root, sides[1].root);
    join_lone_tensor(sides[1].root, sides[0].root);
    mark_moved_roles(sides);
    CKPT_TRY(join_tied(&sides[0], &sides[1], err));
    return join_tied(&sides[1], &sides[0], err);
}

/* One element says too little about where it came from, unless it is a weight. */
static uint64_t by_shape(const pass *self, const ckpt_node *node, int side)
{
    (void)side;
    const ckpt_tensor *tensor = ckpt_value_tensor(node->leaf.value);
    if (!tensor || (tensor->count <= 1 && !node->name))
        return NO_KEY;
    return hash_shape(role_key(self, node) << 8 | tensor->dtype, tensor);
}

/* Keeps the candidates whose key occurs on both sides. */
static size_t keep_rivals(candidate *all, size_t count)
{
    size_t kept = 0;
    qsort(all, count, sizeof *all, by_key);
    for (size_t first = 0, middle, end; first < count; first = end) {
        end = end_of_run(&middle, all, first, count);
        for (size_t i = first; i < end && first < middle && middle < end; i++)
            all[kept++] = all[i];
    }
    return kept;
}

static ckpt_status join_by_content(ckpt_outline sides[2], candidate *all, ckpt_error *err)
{
    const pass p = {.key = by_shape, .in_order = true, .renames = true};
    size_t count = keep_rivals(all, list_singles(all, sides, &p)), kept = 0;
    ckpt_scan *scans = calloc(count + 1, sizeof *scans);
    if (!scans)
        return CKPT_FAIL_MEMORY(err, sides[0].doc->info.path);
    for (size_t i = 0; i < count; i++)
        scans[i].tensor = all[i].node->leaf.value;
    ckpt_status status = ckpt_tensors_scan(scans, count, CKPT_SCAN_HASH, err);
    for (size_t i = 0; i < count && status == CKPT_OK; i++)
        if (scans[i].has_hash) {
            all[kept] = all[i];
            all[kept++].key = ckpt_hash_add(all[i].key, scans[i].sha256, sizeof scans[i].sha256);
        }
    free(scans);
    join_equal_keys(all, kept, &p);
    return status;
}

ckpt_status ckpt_align_renamed(ckpt_outline sides[2], ckpt_error *err)
{
    if (!has_singles(&sides[0]) || !has_singles(&sides[1]))
        return CKPT_OK;
    candidate *all = new_candidates(sides);
    if (!all)
        return CKPT_FAIL_MEMORY(err, sides[0].doc->info.path);
    for (int i = 0; i < 2 * LONGEST_PREFIX; i++) {
        pass p = {.key = by_unwrapped_name, .renames = true};
        p.skipped[i % 2] = 1 + i / 2;
        run_pass(all, sides, &p);
    }
    ckpt_status status = join_by_content(sides, all, err);
    free(all);
    return status;
}
