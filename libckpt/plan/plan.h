/* Proposing edits. Nothing changes until the engine, in plan.c, commits them together. Running out
 * of memory is not reported on the way: the document remembers it. */
#ifndef CKPT_PLAN_H
#define CKPT_PLAN_H

#include "core/doc.h"
#include "core/locate.h"
#include "formats/folders/shards.h"

/* The container that a document has been made to fit, with all that this loses told already. */
typedef struct {
    ckpt_format format;
    ckpt_sharding sharding; /* without a path for one file */
} ckpt_conversion;

struct ckpt_plan {
    ckpt_doc *doc;
    const ckpt_roles *roles; /* found on first use, and again after a commit */
    struct ckpt_edit *edits; /* since the last commit */
    ckpt_change *changes;
    ckpt_place *places; /* of the changes that have no path yet, in order */
    ckpt_remark *remarks;
    size_t edit_count, change_count, place_count, remark_count;
    const ckpt_conversion *conversion; /* or NULL */
    ckpt_table positions; /* a shortened sequence's path -> where its items were in the input */
    bool applied, has_outcome;
};

ckpt_status ckpt_plan_roles(const ckpt_roles **out, ckpt_plan *plan, ckpt_error *err);

/* A slot of a container, or any other pointer to a value, such as the root. */
void ckpt_plan_set(ckpt_plan *plan, ckpt_value **slot, ckpt_value *value);
/* Changes a value in place, so that every reference to it follows. */
void ckpt_plan_become(ckpt_plan *plan, ckpt_value *value, const ckpt_value *replacement);
void ckpt_plan_put(ckpt_plan *plan, ckpt_value *map, const char *key, ckpt_value *value);
void ckpt_plan_remove(ckpt_plan *plan, ckpt_value *map, size_t index);
/* Does nothing if the key is absent. */
void ckpt_plan_remove_key(ckpt_plan *plan, ckpt_value *map, const char *key);
/* Overwrites any other part of the document, such as a device tag, with a copy of `bytes`. */
void ckpt_plan_overwrite(ckpt_plan *plan, void *part, const void *bytes, size_t size);
#define CKPT_PLAN_ASSIGN(plan, part, value)                                                        \
    ckpt_plan_overwrite(plan, (void *)&(part), (const void *)&(__typeof__(part)[]){value},         \
                        sizeof(part))
/* Gives a tensor another storage, offset and strides, and its recipe too, which keeps its class and
 * attributes. The type may change only between those that have storage classes. */
void ckpt_plan_move_view(ckpt_plan *plan, ckpt_tensor *tensor, const ckpt_tensor *moved);

/* What the user is told of one or more edits. Text is copied and made safe. A place without a value
 * is the whole file. */
void ckpt_plan_tell(ckpt_plan *plan, ckpt_place place, const char *before, const char *after,
                    bool lossy);
/* The same with a path that is known already, and safe. */
void ckpt_plan_tell_path(ckpt_plan *plan, const char *path, const char *before, const char *after,
                         bool lossy);
void ckpt_plan_remark(ckpt_plan *plan, bool unresolved, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Applies the edits proposed so far to the document in memory. */
ckpt_status ckpt_plan_commit(ckpt_plan *plan, ckpt_error *err);

/* Gives a name's replacement, which lasts as long as the document, or NULL to keep it. */
typedef const char *(*ckpt_renamer)(void *context, const char *name);
/* Renames in weights, averages, their `_metadata` and optimizers' `param_names` alike. Proposes
 * nothing, and fails with CKPT_MISMATCH, if two names would become one. */
ckpt_status ckpt_plan_rename_with(ckpt_plan *plan, ckpt_renamer rename, void *context,
                                  ckpt_error *err);

#endif
