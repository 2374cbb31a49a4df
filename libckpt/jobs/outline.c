/* Building the tree of a document's places, and giving each its role. */
#include "jobs/outline.h"

#include <isa-l/crc64.h>
#include <string.h>

#include "core/walk.h"
#include "formats/torch/torch.h"
#include "scan/elements.h"
#include "util/error.h"
#include "util/text.h"

/* A walk takes two steps from a map to one of its keys. */
enum { MAX_STEPS = 2 * CKPT_MAX_DEPTH + 2 };

/* A role that a value has at one of its places, which the walk has yet to reach. */
typedef struct {
    const ckpt_role *role;
    const ckpt_value *name; /* NULL where the value is the role's own */
    uint32_t next;          /* of the same value */
} claim;

enum { NO_CLAIM = 0 }; /* they are numbered from 1 */

typedef struct {
    ckpt_outline *outline;
    bool every_item;
    ckpt_arena *nodes, scratch;
    claim *claims;
    uint32_t claim_count;
    uint32_t *first_claims; /* by value id */
    ckpt_node **latest;     /* by its depth below `top` */
    ckpt_node *top;         /* where the present walk started */
    ckpt_node *last;        /* of all nodes so far */
} builder;

uint64_t ckpt_hash_add(uint64_t hash, const void *data, size_t size)
{
    return crc64_ecma_refl(hash * 0x9E3779B97F4A7C15 + size + 1, data, size);
}

static uint64_t hash_scalar(const ckpt_value *value)
{
    char text[CKPT_NAME_SIZE];
    if (value->kind == CKPT_STRING || value->kind == CKPT_BYTES || value->kind == CKPT_BIGINT)
        return ckpt_hash_add(value->kind, value->text.data, value->text.size);
    if (value->kind == CKPT_INT)
        return ckpt_hash_add(CKPT_INT, &value->integer, sizeof value->integer);
    return ckpt_hash_add(value->kind, text, ckpt_value_format(text, sizeof text, value));
}

uint64_t ckpt_value_hash(const ckpt_value *value)
{
    if (!ckpt_value_has_items(value))
        return hash_scalar(value);
    uint64_t hash = 0;
    for (size_t i = 0; i < value->items.used; i++) {
        uint64_t item = hash_scalar(value->items.slots[i]);
        item = ckpt_hash_add(item + (value->kind == CKPT_SET ? 0 : hash), &i, 0);
        hash += item ^ item >> 29;
    }
    return hash;
}

static uint64_t hash_step(const ckpt_path *step)
{
    if (step->part)
        return ckpt_hash_add(0, step->part, strlen(step->part));
    if (step->key && step->key->kind != CKPT_TENSOR && step->key->kind != CKPT_OBJECT)
        return ckpt_value_hash(step->key);
    return ckpt_hash_add(CKPT_INT, &step->index, sizeof step->index);
}

static ckpt_node *add_node(builder *b, ckpt_node *parent, ckpt_path step)
{
    ckpt_node *node = ckpt_arena_alloc(b->nodes, 1, sizeof *node);
    if (!node)
        return NULL;
    uint64_t hash = hash_step(&step);
    const ckpt_role *role = parent->leaf.role;
    step.parent = parent->leaf.path;
    *node = (ckpt_node){
        .leaf = {.path = &node->step, .role = role && !role->tensors ? role : NULL},
        .step = step,
        .parent = parent,
        .place = ckpt_hash_add(parent->place, &hash, sizeof hash),
        .in_recipe = parent->in_recipe || step.part,
        .in_model_config = parent->in_model_config,
        .incidental =
            parent->incidental || (!step.plain && ckpt_value_equals(step.key, "_metadata")),
    };
    b->outline->count++;
    return b->last = b->last->next = node;
}

/* The walk goes depth first, so a step that has a node is the latest at its depth. */
static ckpt_node *child_at(builder *b, ckpt_node *parent, const ckpt_path *step, size_t depth)
{
    ckpt_node *child = b->latest[depth];
    if (child && child->parent == parent && child->step.key == step->key &&
        child->step.part == step->part && child->step.index == step->index)
        return child;
    return b->latest[depth] = parent ? add_node(b, parent, *step) : NULL;
}

/* Adds the number of steps to `depth`. */
static ckpt_node *node_at(builder *b, const ckpt_path *path, size_t *depth)
{
    if (!path)
        return b->top;
    ckpt_node *parent = node_at(b, path->parent, depth);
    return child_at(b, parent, path, (*depth)++);
}

/* Also marks the holder of a weight. */
static bool is_place_of(ckpt_node *node, const claim *c)
{
    char path[1024];
    if (!c->name) {
        ckpt_path_format(path, sizeof path, node->leaf.path);
        return node->leaf.value->kind > CKPT_BYTES || strcmp(path, c->role->path) == 0;
    }
    while (node && node->leaf.value != c->role->value)
        node = node->parent;
    if (node)
        node->holds_weights = true;
    return node || c->role->optimizer || c->role->shards;
}

static void take_claim(builder *b, ckpt_node *node)
{
    uint32_t *link = &b->first_claims[node->leaf.value->id];
    while (*link != NO_CLAIM && !is_place_of(node, &b->claims[*link]))
        link = &b->claims[*link].next;
    if (*link == NO_CLAIM)
        return;
    const claim *c = &b->claims[*link];
    node->leaf.role = c->role;
    node->name = c->name;
    node->heads_role = !node->name;
    *link = c->next;
}

static bool is_leaf(const builder *b, const ckpt_value *value)
{
    if (value->kind == CKPT_MAP)
        return value->items.used == 0;
    if (!ckpt_value_is_sequence(value))
        return true;
    for (size_t i = 0; i < value->items.used; i++)
        if (b->every_item || !ckpt_value_is_scalar(value->items.slots[i]))
            return false;
    return true;
}

static bool holds_only_plain_items(const ckpt_value *set)
{
    for (size_t i = 0; i < set->items.used; i++)
        if (set->items.slots[i]->kind == CKPT_TENSOR)
            return false;
    return true;
}

static ckpt_walk_step visit(void *context, ckpt_value *value, const ckpt_path *path)
{
    builder *b = context;
    size_t depth = 0;
    ckpt_node *parent = path ? node_at(b, path->parent, &depth) : NULL;
    if (parent && parent->is_leaf && !path->key && !path->part && ckpt_value_is_scalar(value))
        return CKPT_WALK_PAST; /* an item of a leaf that was entered for its arguments or state */
    ckpt_node *node = path ? child_at(b, parent, path, depth) : b->top;
    if (!node)
        return CKPT_WALK_STOP;
    /* A sparse tensor is its dense form, unless that is too large to go through. */
    const ckpt_tensor *owner = parent ? ckpt_value_tensor(parent->leaf.value) : NULL;
    if (owner && owner->form == CKPT_TENSOR_SPARSE && value == owner->extras->parts &&
        ckpt_tensor_is_streamable(owner))
        return CKPT_WALK_PAST;
    node->leaf.value = value;
    node->is_leaf = is_leaf(b, value);
    if (value == b->outline->doc->model_config)
        node->in_model_config = node->incidental = true;
    take_claim(b, node);
    if (owner && !node->leaf.role && value != owner->attributes)
        node->leaf.role = parent->leaf.role;
    bool closed = value->kind == CKPT_SET ? holds_only_plain_items(value)
                                          : node->is_leaf && ckpt_value_is_sequence(value);
    return closed && !value->recipe ? CKPT_WALK_PAST : CKPT_WALK_INTO;
}

static void add_claim(builder *b, const ckpt_value *value, claim c)
{
    c.next = b->first_claims[value->id];
    b->claims[b->first_claims[value->id] = ++b->claim_count] = c;
}

static size_t most_claims(const ckpt_roles *roles)
{
    size_t most = roles->count;
    for (size_t i = 0; i < roles->count; i++)
        most += ckpt_value_count(roles->roles[i].tensors);
    return most;
}

/* Backwards, so that each value's claims end up in order. */
static void collect_claims(builder *b)
{
    const ckpt_roles *roles = b->outline->roles;
    for (size_t r = roles->count; r-- > 0;) {
        const ckpt_role *role = &roles->roles[r];
        for (size_t i = ckpt_value_count(role->tensors); i-- > 0;)
            add_claim(b, ckpt_value_item(role->tensors, i),
                      (claim){.role = role, .name = ckpt_value_key(role->tensors, i)});
        if (!role->tensors && role->value->kind >= CKPT_STRING)
            add_claim(b, role->value, (claim){.role = role});
    }
}

/* The walk may enter what objects share only once, but a module's tied weights have each a name. */
static void add_unreached_weights(builder *b, const ckpt_role *role)
{
    ckpt_node *holder = NULL;
    for (size_t i = 0; i < ckpt_value_count(role->tensors); i++) {
        ckpt_value *tensor = ckpt_value_item(role->tensors, i);
        const claim *c = &b->claims[b->first_claims[tensor->id]];
        if (c->role != role) /* NO_CLAIM has none */
            continue;
        b->first_claims[tensor->id] = c->next;
        if (!holder)
            holder = *role->path ? add_node(b, b->outline->root, (ckpt_path){.part = role->path})
                                 : b->outline->root;
        ckpt_node *node = holder ? add_node(b, holder, (ckpt_path){.key = c->name}) : NULL;
        if (!node)
            return;
        node->leaf = (ckpt_leaf){&node->step, tensor, role};
        node->name = c->name;
        node->is_leaf = true;
    }
}

/* A TorchScript archive's source files, each as its checksum; NULL for any other document. */
static ckpt_value *script_checksums(ckpt_doc *doc)
{
    const ckpt_torch_archive *archive = doc->info.constants ? doc->archive : NULL;
    ckpt_value *checksums = archive ? ckpt_map_new(doc) : NULL;
    for (size_t i = 0; checksums && i < archive->zip.count; i++) {
        const ckpt_extent *record = &archive->zip.records[i];
        if (ckpt_name_starts(record->record, archive->prefix) &&
            ckpt_name_ends(record->record, ".py"))
            ckpt_map_add(doc, checksums,
                         ckpt_string_new(doc, record->record + strlen(archive->prefix)),
                         ckpt_int_new(doc, record->crc));
    }
    return checksums;
}

/* Adds something that the file keeps outside its root. */
static ckpt_status add_annex(builder *b, const char *name, ckpt_value *value, ckpt_error *err)
{
    ckpt_doc *doc = b->outline->doc;
    if (ckpt_value_count(value) == 0)
        return CKPT_OK;
    if (!(b->top = add_node(b, b->outline->root, (ckpt_path){.part = name})))
        return ckpt_doc_exhausted(doc, err);
    b->top->leaf.role = NULL;
    b->top->incidental = value == doc->info.metadata;
    b->top->in_recipe = value != doc->info.metadata;
    return ckpt_walk(doc, value, CKPT_WALK_KEEPS_ENTRIES, visit, b, err);
}

static ckpt_status build(builder *b, ckpt_error *err)
{
    ckpt_outline *out = b->outline;
    ckpt_doc *doc = out->doc;
    ckpt_value *code = script_checksums(doc);
    b->top = b->last = out->root = ckpt_arena_alloc(b->nodes, 1, sizeof *out->root);
    b->latest = (ckpt_node **)ckpt_arena_alloc(&b->scratch, MAX_STEPS, sizeof(ckpt_node *));
    b->claims = ckpt_arena_alloc(&b->scratch, 1 + most_claims(out->roles), sizeof *b->claims);
    b->first_claims = ckpt_arena_alloc(&b->scratch, doc->value_count, sizeof *b->first_claims);
    if (!out->root || !b->latest || !b->claims || !b->first_claims)
        return ckpt_doc_exhausted(doc, err);
    collect_claims(b);
    CKPT_TRY(ckpt_walk(doc, doc->root,
                       CKPT_WALK_PARTS | CKPT_WALK_REPEATS | CKPT_WALK_KEEPS_ENTRIES, visit, b,
                       err));
    for (size_t i = 0; i < out->roles->count; i++)
        add_unreached_weights(b, &out->roles->roles[i]);
    CKPT_TRY(add_annex(b, CKPT_METADATA_STEP, doc->info.metadata, err));
    if (doc->info.format == CKPT_FORMAT_SHARDED) /* other folders have it in their root */
        CKPT_TRY(add_annex(b, "config.json", doc->model_config, err));
    CKPT_TRY(add_annex(b, "(losses)", doc->info.losses, err));
    CKPT_TRY(add_annex(b, "(checksums)", code, err));
    doc->arena.failed |= b->nodes->failed;
    return ckpt_doc_check_whole(doc, err);
}

ckpt_status ckpt_outline_make(ckpt_outline *out, ckpt_arena *nodes, ckpt_doc *doc, bool every_item,
                              ckpt_error *err)
{
    *out = (ckpt_outline){.doc = doc, .count = 1};
    CKPT_TRY(ckpt_roles_find(&out->roles, doc, err));
    builder b = {out, every_item, nodes};
    ckpt_status status = build(&b, err);
    ckpt_arena_free(&b.scratch);
    return status;
}

char *ckpt_dotted_text(char *out, const char *text)
{
    ckpt_text_escape(out, CKPT_NAME_SIZE, text, strlen(text));
    return ckpt_path_use_dots(out);
}

char *ckpt_dotted_key(char *out, const ckpt_value *key)
{
    ckpt_path_format(out, CKPT_NAME_SIZE, &(ckpt_path){.key = key});
    return ckpt_path_use_dots(out);
}

size_t ckpt_layer_name_size(const char *name)
{
    const char *last_dot = strrchr(name, '.');
    return last_dot ? (size_t)(last_dot - name) : strlen(name);
}

char *ckpt_node_dotted_path(char *out, const ckpt_node *node)
{
    ckpt_path_format(out, CKPT_NAME_SIZE, node->leaf.path);
    return ckpt_path_use_dots(out);
}

const ckpt_node *ckpt_node_head(const ckpt_node *node)
{
    while (node && !node->heads_role && !node->holds_weights)
        node = node->parent;
    return node;
}

char *ckpt_node_dotted_name(char *out, const ckpt_node *node)
{
    if (node->name)
        return ckpt_dotted_key(out, node->name);
    const ckpt_node *head = ckpt_node_head(node);
    size_t skipped = head ? strlen(ckpt_node_dotted_path(out, head)) : 0;
    const char *rest = ckpt_node_dotted_path(out, node);
    rest += strnlen(rest, skipped);
    rest += skipped > 0 && *rest == '.';
    return memmove(out, rest, strlen(rest) + 1);
}

ckpt_status ckpt_doc_leaves(const ckpt_leaf **out, size_t *count, ckpt_doc *doc, ckpt_error *err)
{
    ckpt_outline outline;
    CKPT_TRY(ckpt_outline_make(&outline, &doc->arena, doc, false, err));
    ckpt_leaf *leaves = ckpt_arena_alloc(&doc->arena, outline.count, sizeof *leaves);
    if (!leaves)
        return ckpt_doc_exhausted(doc, err);
    *count = 0;
    for (const ckpt_node *node = outline.root; node; node = node->next)
        if (node->is_leaf)
            leaves[(*count)++] = node->leaf;
    *out = leaves;
    return CKPT_OK;
}
