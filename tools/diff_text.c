/* A comparison for people: the summary by role, the layers, then the keys. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "diff.h"
#include "fold.h"
#include "selection.h"

enum { SHOWN_LAYERS = 8, SHOWN_LINES = 30, SHOWN_TENSORS = 10, CONTEXT = 20 };

typedef struct {
    char text[3 * PATH_TEXT_SIZE];
    size_t size;
} sentence;

/* Lines of a name and a remark on it, under a heading. */
typedef struct {
    fold_item *items;
    const char **remarks;
    size_t count;
} section;

__attribute__((format(printf, 2, 3))) static void add_clause(sentence *s, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (s->size > 0 && s->size + sizeof ", " < sizeof s->text)
        s->size = (size_t)(stpcpy(s->text + s->size, ", ") - s->text);
    vsnprintf(s->text + s->size, sizeof s->text - s->size, format, arguments);
    s->size += strlen(s->text + s->size);
    va_end(arguments);
}

static section new_section(size_t most)
{
    return (section){allocate(most, sizeof(fold_item)),
                     (const char **)allocate(most, sizeof(char *)), 0};
}

static void add_line(section *s, const char *name, const char *remark)
{
    bool repeats = s->count > 0 && strcmp(s->remarks[s->count - 1], remark) == 0;
    s->remarks[s->count] = repeats ? s->remarks[s->count - 1] : duplicate(remark);
    s->items[s->count++] = (fold_item){*name ? duplicate(name) : "(top level)",
                                       signature_add(0, remark, strlen(remark)), 1};
}

/* Prints at most `limit` lines. `unlisted` more were never added. */
static void print_section(const char *heading, const section *s, size_t limit, size_t unlisted)
{
    size_t end = 0;
    for (size_t lines = 0; end < s->count && lines < limit; end++)
        lines += s->items[end].count > 0;
    size_t width = fold_width(s->items, end);
    if (s->count > 0 && heading)
        printf("\n%s%s%s\n", paint(STYLE_BOLD), heading, paint(STYLE_PLAIN));
    for (size_t i = 0; i < s->count; i++) {
        unlisted += i >= end ? s->items[i].count : 0;
        if (i >= end || s->items[i].count == 0)
            continue;
        printf("  %s", paint(STYLE_KEY));
        print_padded(s->items[i].name, *s->remarks[i] ? width : 0);
        printf("%s%s%s", paint(STYLE_PLAIN), *s->remarks[i] ? "  " : "", s->remarks[i]);
        print_group_size(&s->items[i]);
        printf("\n");
    }
    if (unlisted > 0)
        printf("  and %s more; --all lists each\n", grouped(unlisted).text);
}

static void print_folded(const diff_view *view, const char *heading, section *s)
{
    if (!view->all)
        fold(s->items, s->count);
    print_section(heading, s, view->all ? SIZE_MAX : SHOWN_LINES, 0);
}

static void add_distance(sentence *s, const ckpt_gap *gap)
{
    add_clause(s, "relative %.3g, largest %.3g", ckpt_gap_relative(gap), gap->largest);
}

static const char *place_of(const ckpt_role *role)
{
    return *role->path ? role->path : "top level";
}

static void add_part(section *lines, const ckpt_diff_part *part)
{
    static const char *const phrases[CKPT_DIFF_KIND_COUNT] = {
        "removed",           "added",   "renamed",           "of another shape", "of another dtype",
        "on another device", "changed", "stored another way"};
    sentence name = {.size = 0}, s = {.size = 0};
    const ckpt_role *role = part->role, *other = part->counterpart;
    if (role && other && strcmp(role->path, other->path) != 0)
        add_clause(&name, "%s (%s -> %s)", ckpt_role_name(role->kind), place_of(role),
                   place_of(other));
    else if (role && *role->path && strcmp(role->path, ckpt_role_name(role->kind)) != 0)
        add_clause(&name, "%s (%s)", ckpt_role_name(role->kind), role->path);
    else
        add_clause(&name, "%s", role ? ckpt_role_name(role->kind) : "other");
    for (int kind = 0; kind < CKPT_DIFF_KIND_COUNT; kind++)
        if (part->counts[kind] > 0)
            add_clause(&s, "%s of %s %s", grouped(part->counts[kind]).text,
                       grouped(part->entries).text, phrases[kind]);
    if (s.size == 0)
        add_clause(&s, "%s equal%s", grouped(part->entries).text,
                   part->gap.unequal ? " within the tolerance" : "");
    if (part->gap.unequal > 0)
        add_distance(&s, &part->gap);
    add_line(lines, name.text, s.text);
}

static void print_layers(const diff_view *view)
{
    const ckpt_diff *diff = &view->diff;
    section moved = new_section(diff->layer_count), still = new_section(diff->layer_count);
    bool several_models = false;
    for (size_t i = 0; i < diff->layer_count; i++)
        several_models |= diff->layers[i].role != diff->layers[0].role;
    for (const ckpt_diff_layer *l = diff->layers; l < diff->layers + diff->layer_count; l++) {
        if (l->gap.differing > 0 && moved.count == SHOWN_LAYERS && !view->all)
            continue;
        char name[2 * PATH_TEXT_SIZE];
        sentence s;
        s.text[s.size = 0] = '\0';
        snprintf(name, sizeof name, "%s%s%s", several_models ? l->role->path : "",
                 several_models ? "/" : "", l->name);
        if (l->gap.differing > 0)
            add_distance(&s, &l->gap);
        add_line(l->gap.differing > 0 ? &moved : &still, name, s.text);
    }
    if (moved.count == 0)
        return;
    print_section("Layers that moved most", &moved, SIZE_MAX, 0);
    print_folded(view, "Layers that did not move", &still);
    if (still.count == 0)
        printf("  Every layer moved.\n");
}

snippet leaf_text(const ckpt_value *value)
{
    ckpt_tensor_info info;
    snippet s;
    int64_t integer;
    double real;
    if (!ckpt_tensor_describe(&info, value))
        return formatted(value);
    if (ckpt_value_int(&integer, value))
        snprintf(s.text, sizeof s.text, "%" PRId64, integer);
    else if (ckpt_value_float(&real, value))
        snprintf(s.text, sizeof s.text, "%.*g", ckpt_dtype_size(info.dtype) < 8 ? 8 : 17, real);
    else
        s = tensor_line(value);
    return s;
}

/* Long texts, such as a whole config, are shown from just before they part. */
static bool add_text_change(sentence *s, const ckpt_value *a, const ckpt_value *b)
{
    size_t sizes[2], same = 0;
    const char *texts[] = {ckpt_value_text(a, &sizes[0]), ckpt_value_text(b, &sizes[1])};
    while (texts[0] && texts[1] && same < sizes[0] && same < sizes[1] &&
           texts[0][same] == texts[1][same])
        same++;
    if (same <= 2 * CONTEXT)
        return false;
    char parts[2][3 * CONTEXT];
    for (int i = 0; i < 2; i++)
        ckpt_text_escape(parts[i], sizeof parts[i], texts[i] + same - CONTEXT,
                         sizes[i] - same + CONTEXT);
    add_clause(s, "'...%s' -> '...%s'", parts[0], parts[1]);
    return true;
}

static void add_value_change(sentence *s, const ckpt_diff_entry *entry)
{
    const ckpt_value *a = entry->a->value, *b = entry->b->value;
    const ckpt_gap *gap = &entry->gap;
    bool many = gap->count > (ckpt_value_kind(a) == CKPT_TENSOR ? 1 : 4);
    if (many && gap->differing > 0) {
        add_clause(s, "%s of %s differ", grouped(gap->differing).text, grouped(gap->count).text);
        add_distance(s, gap);
    } else if (!add_text_change(s, a, b)) {
        add_clause(s, "%s -> %s", leaf_text(a).text, leaf_text(b).text);
    }
}

static snippet storage_text(const ckpt_value *value)
{
    ckpt_kind kind = ckpt_value_kind(value);
    if (kind == CKPT_TENSOR)
        return tensor_line(value);
    return kind == CKPT_INT     ? escaped("integer")
           : kind == CKPT_FLOAT ? escaped("float")
                                : formatted(value);
}

static void add_storage_change(sentence *s, const ckpt_diff_entry *entry)
{
    snippet before = storage_text(entry->a->value), after = storage_text(entry->b->value);
    if (strcmp(before.text, after.text) != 0)
        add_clause(s, "stored as %s -> %s", before.text, after.text);
    else
        add_clause(s, "tied to another weight, and stored once");
}

static void add_tensor_changes(sentence *s, const ckpt_diff_entry *entry)
{
    ckpt_tensor_info a, b;
    if (!ckpt_tensor_describe(&a, entry->a->value) || !ckpt_tensor_describe(&b, entry->b->value))
        return;
    if (applies(entry, CKPT_DIFF_SHAPE))
        add_clause(s, "shape %s -> %s", formatted(entry->a->value).text,
                   formatted(entry->b->value).text);
    else if (applies(entry, CKPT_DIFF_DTYPE))
        add_clause(s, "dtype %s -> %s", ckpt_dtype_name(a.dtype), ckpt_dtype_name(b.dtype));
    if (applies(entry, CKPT_DIFF_DEVICE))
        add_clause(s, "device %s -> %s", escaped(a.device).text, escaped(b.device).text);
}

static void add_entry(section *lines, const ckpt_diff_entry *entry)
{
    char path[PATH_TEXT_SIZE];
    sentence s;
    s.text[s.size = 0] = '\0';
    const ckpt_leaf *leaf = entry->a ? entry->a : entry->b;
    if (!entry->a || !entry->b) {
        add_clause(&s, "%s: %s", entry->a ? "removed" : "added", leaf_text(leaf->value).text);
    } else {
        if (applies(entry, CKPT_DIFF_RENAMED)) {
            ckpt_path_format(path, sizeof path, entry->b->path);
            add_clause(&s, "renamed to %s", path);
        }
        add_tensor_changes(&s, entry);
        if (applies(entry, CKPT_DIFF_VALUE))
            add_value_change(&s, entry);
        if (applies(entry, CKPT_DIFF_STORAGE))
            add_storage_change(&s, entry);
        if (s.size == 0)
            add_clause(&s, entry->gap.unequal ? "equal within the tolerance" : "equal");
        if (entry->gap.unequal > 0 && entry->gap.differing == 0)
            add_distance(&s, &entry->gap);
    }
    ckpt_path_format(path, sizeof path, leaf->path);
    add_line(lines, path, s.text);
}

static bool is_moved_array(const ckpt_diff_entry *entry)
{
    return entry->kinds == 1U << CKPT_DIFF_VALUE && entry->gap.count > 1 &&
           ckpt_value_kind(entry->a->value) == CKPT_TENSOR;
}

/* The summary says all there is to say of a role that one side lacks. `part` is where the search
 * starts and ends, since neighbouring entries mostly share one. */
static bool is_in_lone_role(const ckpt_diff *diff, const ckpt_diff_entry *entry, size_t *part)
{
    for (size_t tried = 0; tried < diff->part_count && entry->role && !(entry->a && entry->b);
         tried++, *part = (*part + 1) % diff->part_count) {
        const ckpt_diff_part *p = &diff->parts[*part];
        if (p->role == entry->role)
            return p->entries > 1 &&
                   p->entries == p->counts[entry->a ? CKPT_DIFF_REMOVED : CKPT_DIFF_ADDED];
    }
    return false;
}

static void print_entries(const diff_view *view)
{
    const ckpt_diff *diff = &view->diff;
    section keys = new_section(diff->entry_count), arrays = new_section(diff->entry_count);
    size_t unlisted = 0, part = 0;
    for (const ckpt_diff_entry *e = diff->entries; e < diff->entries + diff->entry_count; e++) {
        if (!is_moved_array(e) && (view->all || (e->kinds && !is_in_lone_role(diff, e, &part))))
            add_entry(&keys, e);
        else if (is_moved_array(e) && (view->all || arrays.count < SHOWN_LINES))
            add_entry(&arrays, e);
        else
            unlisted += is_moved_array(e);
    }
    print_folded(view, "Keys and values", &keys);
    print_section("Tensors", &arrays, view->all || !unlisted ? SIZE_MAX : SHOWN_TENSORS, unlisted);
}

void print_diff(const diff_view *view)
{
    const ckpt_diff *diff = &view->diff;
    printf("%s%s and %s %s%s\n", paint(STYLE_BOLD), escaped(view->a).text, escaped(view->b).text,
           diff->equal ? "are equal" : "differ", paint(STYLE_PLAIN));
    section parts = new_section(diff->part_count);
    for (size_t i = 0; i < diff->part_count; i++)
        add_part(&parts, &diff->parts[i]);
    print_section(NULL, &parts, view->all ? SIZE_MAX : SHOWN_LINES, 0);
    print_layers(view);
    print_entries(view);
}
