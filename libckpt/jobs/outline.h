/* A document laid out as a tree: a node for each place, with its path and its role. A value that is
 * shared has a node for each of its places. */
#ifndef CKPT_OUTLINE_H
#define CKPT_OUTLINE_H

#include "core/doc.h"

/* Where safetensors' header metadata appears, beside the keys of the root. */
#define CKPT_METADATA_STEP "__metadata__"

typedef struct ckpt_node {
    ckpt_leaf leaf; /* its value is NULL for a step that only leads to others */
    ckpt_path step; /* what `leaf.path` points to, except at the root */
    struct ckpt_node *parent;
    struct ckpt_node *next;      /* in the order of the file, parents first */
    struct ckpt_node *partner;   /* in another outline; see align.h */
    const ckpt_value *name;      /* of a weight or its average: its key in the role's flat map */
    const ckpt_value *positions; /* of its items in the input, if an edit has dropped others */
    uint64_t place;              /* a hash of its path, in which 0 and "0" are different keys */
    uint32_t dropped_children;
    bool is_leaf : 1;
    bool heads_role : 1;    /* it is the value of `leaf.role`, which is not weights or an average */
    bool holds_weights : 1; /* it is the value of a role that is */
    bool in_recipe : 1;  /* it is among the arguments that rebuild a value, or outside the root */
    bool incidental : 1; /* bookkeeping that other containers leave out, such as `_metadata` */
    bool in_model_config : 1; /* it is from the config.json beside shards, which is never written */
    bool renamed : 1;         /* its partner is known by another name */
    bool is_copy : 1;         /* an edit has given it a tuple of its own */
    bool dropped : 1;         /* an edit takes it, or something above it, out */
    bool edited : 1;          /* an edit changes its own items */
} ckpt_node;

typedef struct {
    ckpt_doc *doc;
    const ckpt_roles *roles;
    ckpt_node *root; /* the first node */
    size_t count;
} ckpt_outline;

/* A sequence of scalars is one leaf, unless `every_item` is set. The outline lasts as long as the
 * arena of its nodes, and describes the document until that is edited. */
ckpt_status ckpt_outline_make(ckpt_outline *out, ckpt_arena *nodes, ckpt_doc *doc, bool every_item,
                              ckpt_error *err);

/* The nearest node, at or above it, that is a role's value; or NULL. */
const ckpt_node *ckpt_node_head(const ckpt_node *node);

enum { CKPT_NAME_SIZE = 2048 };

/* These write safe text to CKPT_NAME_SIZE bytes, with '.' for every '/'. They return `out`. */
char *ckpt_dotted_text(char *out, const char *text);
char *ckpt_dotted_key(char *out, const ckpt_value *key);
char *ckpt_node_dotted_path(char *out, const ckpt_node *node);
/* Its name as a weight, or else its path from its head. */
char *ckpt_node_dotted_name(char *out, const ckpt_node *node);
/* How much of a weight's dotted name is that of its layer. */
size_t ckpt_layer_name_size(const char *name);

static inline bool ckpt_node_has_role(const ckpt_node *node, ckpt_role_kind kind)
{
    return node->leaf.role && node->leaf.role->kind == kind;
}

/* Whether it is neither a container nor an object. */
static inline bool ckpt_value_is_scalar(const ckpt_value *value)
{
    return value->kind < CKPT_LIST || value->kind == CKPT_GLOBAL;
}

/* Mixes bytes into a hash. */
uint64_t ckpt_hash_add(uint64_t hash, const void *data, size_t size);
/* A hash of a value without tensors. The order of a set's items does not count. */
uint64_t ckpt_value_hash(const ckpt_value *value);

#endif
