/* Proposing edits. Nothing changes until the engine, in plan.c, applies them all. Running out of
 * memory is not reported on the way: the document remembers it. */
#ifndef CKPT_PLAN_H
#define CKPT_PLAN_H

#include "core/doc.h"

/* Either the value in a container's slot, or a device tag, is replaced. */
typedef struct {
    ckpt_value **slot, *value;
    const char **tag, *device;
} ckpt_edit;

struct ckpt_plan {
    ckpt_doc *doc;
    const ckpt_roles *roles; /* found on first use */
    ckpt_edit *edits;
    ckpt_change *changes;
    ckpt_remark *remarks;
    size_t edit_count, change_count, remark_count;
    bool applied;
};

ckpt_status ckpt_plan_roles(const ckpt_roles **out, ckpt_plan *plan, ckpt_error *err);
void ckpt_plan_edit(ckpt_plan *plan, ckpt_edit edit);
/* What the user is told of one or more edits. The text is safe, and lasts as the document does. */
void ckpt_plan_list(ckpt_plan *plan, ckpt_change change);
void ckpt_plan_remark(ckpt_plan *plan, bool unresolved, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* A safe copy in the document's arena, or `previous` if that says the same. */
const char *ckpt_plan_text(ckpt_plan *plan, const char *text, const char *previous);

#endif
