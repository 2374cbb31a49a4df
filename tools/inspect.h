/* The views that `ckpt inspect` offers. Each prints, and returns a library status. */
#ifndef TOOLS_INSPECT_H
#define TOOLS_INSPECT_H

#include "command.h"

typedef struct {
    ckpt_doc *doc;
    ckpt_error *err;
    word_list filters;
    bool all;      /* fold and shorten nothing */
    unsigned scan; /* CKPT_SCAN_ bits */
    /* The selected tensors, in the order of a walk. Their results are set only with `scan`. */
    ckpt_scan *tensors;
    size_t tensor_count;
} inspection;

ckpt_status print_summary(const inspection *in);
/* The part of the tree that the filters select, or if `top` is given, the part below that. */
ckpt_status print_tree(const inspection *in, const ckpt_value *top);
ckpt_status print_json(const inspection *in);
ckpt_status print_value(inspection *in, const char *key, bool as_json);

/* Starts a line of the summary. */
void print_label(const char *text);
/* The models of a torch.export archive; nothing for any other format. */
void print_graphs(const inspection *in);
void json_graphs(const inspection *in);

/* Fills `tensors`, and scans them. */
ckpt_status collect_tensors(inspection *in);
ckpt_status scan_tensors(const inspection *in);
/* Walks them again, with their paths. */
typedef void (*tensor_visitor)(void *context, const ckpt_scan *scan, const ckpt_path *path);
ckpt_status each_tensor(const inspection *in, tensor_visitor visit, void *context);
ckpt_status print_tensor_table(const inspection *in);
void print_scan(const inspection *in, const ckpt_scan *scan);

/* The members that describe a tensor. */
void json_tensor_members(const inspection *in, const ckpt_scan *scan);

#endif
