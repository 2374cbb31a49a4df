/* The views that `ckpt diff` offers. */
#ifndef TOOLS_DIFF_H
#define TOOLS_DIFF_H

#include "command.h"
#include "terminal.h"

typedef struct {
    const char *a, *b; /* the paths as given */
    ckpt_diff diff;
    bool all; /* fold and shorten nothing, and list what is equal too */
} diff_view;

void print_diff(const diff_view *view);
void json_diff(const diff_view *view);
/* One checkpoint as lines of text that change only when its content does. */
ckpt_status print_textconv(ckpt_doc *doc, ckpt_error *err);

static inline bool applies(const ckpt_diff_entry *entry, ckpt_diff_kind kind)
{
    return entry->kinds >> kind & 1;
}

/* A value in a few words. A tensor of one element is shown as its number. */
snippet leaf_text(const ckpt_value *value);

#endif
