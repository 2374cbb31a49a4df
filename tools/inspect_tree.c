/* inspect --tree: every key, with alike neighbours folded into one line. */
#include <stdio.h>
#include <string.h>

#include "fold.h"
#include "inspect.h"
#include "selection.h"
#include "terminal.h"

enum { LONGEST_LIST = 12, NODE_ALLOWANCE = 1 << 20, FILE_BYTES_A_NODE = 2 };

typedef struct node {
    struct node *parent, *first, *last, *next;
    const char *name, *description;
    size_t children;
    int depth;
    uint64_t signature; /* of what is shown of it and below it */
    bool shown;
} node;

typedef struct {
    const inspection *in;
    const ckpt_value *wanted;
    node *top, *current;
    uint64_t nodes_left; /* shared values can stand for far more than the file holds */
} builder;

static bool is_scalar(const ckpt_value *value)
{
    return ckpt_value_kind(value) < CKPT_LIST || ckpt_value_kind(value) == CKPT_GLOBAL;
}

/* Lists of numbers and the like read better on one line. */
static bool fits_one_line(const ckpt_value *value, bool all)
{
    if (ckpt_value_kind(value) == CKPT_MAP || ckpt_value_kind(value) > CKPT_MAP ||
        ckpt_value_class(value))
        return false;
    for (size_t i = 0; i < ckpt_value_count(value); i++)
        if (!is_scalar(ckpt_value_item(value, i)))
            return false;
    return !all || ckpt_value_count(value) <= LONGEST_LIST / 3;
}

static const char *describe(const ckpt_value *value, bool one_line)
{
    char text[600] = "";
    ckpt_tensor_info info;
    double number;
    size_t count = ckpt_value_count(value);
    if (ckpt_tensor_describe(&info, value) && info.rank == 0 && ckpt_value_float(&number, value))
        snprintf(text, sizeof text, "%s = %.*g", tensor_line(value).text,
                 info.dtype == CKPT_INT64 ? 19 : 7, number);
    else if (ckpt_value_kind(value) == CKPT_TENSOR)
        snprintf(text, sizeof text, "%s", tensor_line(value).text);
    else if (one_line && count > LONGEST_LIST)
        snprintf(text, sizeof text, "%s (%s)", formatted(value).text, counted(count, "item").text);
    else if (ckpt_value_class(value))
        snprintf(text, sizeof text, "%s", escaped(ckpt_value_class(value)).text);
    else if (one_line || count == 0)
        snprintf(text, sizeof text, "%s", formatted(value).text);
    return duplicate(text);
}

/* Module versions, and the empty tables of hooks that every pickled module has. */
static bool is_clutter(const ckpt_value *value, const ckpt_path *path)
{
    const char *name = path && !path->plain ? ckpt_value_text(path->key, NULL) : NULL;
    bool empty = ckpt_value_kind(value) == CKPT_NONE ||
                 (ckpt_value_kind(value) >= CKPT_SET && ckpt_value_kind(value) <= CKPT_MAP &&
                  ckpt_value_count(value) == 0);
    return name && (strcmp(name, "_metadata") == 0 || (*name == '_' && empty));
}

static void attach(builder *b, node *child)
{
    node *parent = b->current;
    while (parent && parent->depth >= child->depth)
        parent = parent->parent;
    b->current = child;
    if (!parent)
        return;
    child->parent = parent;
    *(parent->last ? &parent->last->next : &parent->first) = child;
    parent->last = child;
    parent->children++;
}

static ckpt_walk_step add_node(void *context, ckpt_value *value, const ckpt_path *path)
{
    builder *b = context;
    int depth = 0;
    for (const ckpt_path *step = path; step; step = step->parent)
        depth++;
    if (!b->top && b->wanted && value != b->wanted)
        return CKPT_WALK_INTO;
    if (b->top && depth <= b->top->depth)
        return CKPT_WALK_STOP;
    if (b->top && !b->in->all && is_clutter(value, path))
        return CKPT_WALK_PAST;
    if (--b->nodes_left == 0)
        return CKPT_WALK_STOP;

    char name[PATH_TEXT_SIZE] = "";
    if (path)
        ckpt_path_format(name, sizeof name,
                         &(ckpt_path){.key = path->key, .part = path->part, .index = path->index});
    bool one_line = fits_one_line(value, b->in->all || value == b->wanted);
    node *child = allocate(1, sizeof *child);
    *child =
        (node){.name = duplicate(name), .description = describe(value, one_line), .depth = depth};
    attach(b, child);
    if (!b->top)
        b->top = child;
    for (node *n = is_selected(path, &b->in->filters) ? child : NULL; n && !n->shown; n = n->parent)
        n->shown = true;
    return one_line ? CKPT_WALK_PAST : CKPT_WALK_INTO;
}

/* A call with simple arguments, such as torch.device('cuda', 1), takes one line. */
static void absorb_arguments(node *n)
{
    const node *only = n->children == 1 ? n->first : NULL;
    if (!only || only->first || strcmp(only->name, "(args)") != 0)
        return;
    char *joined = allocate(strlen(n->description) + strlen(only->description) + 1, 1);
    char *end = stpcpy(stpcpy(joined, n->description), only->description);
    if (end - joined > 2 && end[-2] == ',') /* a call has no comma after its one argument */
        stpcpy(end - 2, ")");
    n->description = joined;
    n->first = NULL;
}

static void sign(node *n)
{
    absorb_arguments(n);
    n->signature = signature_add(0, n->description, strlen(n->description));
    for (node *child = n->first; child; child = child->next) {
        if (!child->shown)
            continue;
        sign(child);
        n->signature = signature_add(n->signature, child->name, strlen(child->name));
        n->signature = signature_add(n->signature, &child->signature, sizeof child->signature);
    }
}

static void print_children(const node *parent, int indent, bool all)
{
    fold_item *items = allocate(parent->children, sizeof *items);
    size_t count = 0;
    for (const node *child = parent->first; child; child = child->next)
        if (child->shown)
            items[count++] = (fold_item){child->name, child->signature, 1};
    if (!all)
        fold(items, count);
    size_t width = fold_width(items, count);
    const fold_item *item = items;
    for (const node *child = parent->first; child; child = child->next) {
        if (!child->shown || item++->count == 0)
            continue;
        bool more = *child->description || item[-1].count > 1;
        printf("%*s%s", indent, "", paint(child->first ? STYLE_BOLD : STYLE_KEY));
        print_padded(item[-1].name, more ? width : 0);
        printf("%s%s%s", paint(STYLE_PLAIN), *child->description ? "  " : "", child->description);
        print_group_size(&item[-1]);
        printf("\n");
        if (child->first)
            print_children(child, indent + 2, all);
    }
}

ckpt_status print_tree(const inspection *in, const ckpt_value *top)
{
    const ckpt_doc_info *file = ckpt_doc_describe(in->doc);
    builder b = {.in = in,
                 .wanted = top,
                 .nodes_left = NODE_ALLOWANCE + file->file_size / FILE_BYTES_A_NODE};
    ckpt_status status = ckpt_doc_walk(in->doc, add_node, &b, in->err);
    if (status != CKPT_OK)
        return status;
    if (b.nodes_left == 0)
        return ckpt_fail(in->err, CKPT_LIMIT,
                         "%s: its shared values expand to too many keys to list; leave out --tree",
                         file->path);
    if (!b.top || !b.top->shown)
        return ckpt_fail(in->err, CKPT_INVALID,
                         "%s: no key matches the filter; %s--tree alone lists them all", file->path,
                         suggest_pattern(&in->doc, 1, &in->filters));
    sign(b.top);
    if (*b.top->description)
        printf("%s\n", b.top->description);
    print_children(b.top, *b.top->description ? 2 : 0, in->all);
    return CKPT_OK;
}
