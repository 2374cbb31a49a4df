/* What the edits by key share: finding the places that a key names, and changing them. */
#ifndef CKPT_KEYS_H
#define CKPT_KEYS_H

#include "jobs/outline.h"
#include "plan/plan.h"

/* Commits what the plan holds, then outlines its document item by item. The items of a sequence
 * keep their paths when the plan has dropped others from it. */
ckpt_status ckpt_plan_outline(ckpt_outline *out, ckpt_plan *plan, ckpt_error *err);
/* The same, for an outline that need not last as long as the document. */
ckpt_status ckpt_plan_outline_in(ckpt_outline *out, ckpt_arena *nodes, ckpt_plan *plan,
                                 ckpt_error *err);

/* Both are dotted. With `or_below`, whatever lies below the key matches too. */
bool ckpt_key_matches(const char *key, const char *path, bool or_below);

/* The map, sequence or attributes that the node is an item of; NULL if it is part of a recipe. */
ckpt_value *ckpt_node_container(const ckpt_node *node);
/* Whether it is an entry of safetensors' header metadata. */
bool ckpt_node_is_metadata(const ckpt_node *node);
/* Where the node's value is kept, for a node that has a container. Tuples on the way there are
 * copied first, since equal ones are shared by accident. NULL when out of memory. */
ckpt_value **ckpt_node_slot(ckpt_doc *doc, ckpt_node *node);

/* Drops whatever the document has of the roles, a bit for each kind, and commits. */
ckpt_status ckpt_outline_drop_roles(ckpt_plan *plan, const ckpt_outline *outline, unsigned kinds,
                                    ckpt_error *err);

/* Names the places that change along with an edited node, because they hold the same value. */
void ckpt_outline_tell_sharing(ckpt_plan *plan, const ckpt_outline *outline);
/* Lists a change at the node, whose value is what it was before. */
void ckpt_node_tell(ckpt_plan *plan, const ckpt_node *node, const char *after, bool lossy);
ckpt_status ckpt_fail_no_key(const ckpt_outline *outline, const char *key, ckpt_error *err);

typedef struct {
    char text[200];
} ckpt_brief;

/* A value in a few words: a one-element tensor with its number, a large container by its size. */
ckpt_brief ckpt_value_brief(const ckpt_value *value);

#endif
