/* The list of changes, folded so that a person can read it. */
#include <stdio.h>
#include <string.h>

#include "fold.h"
#include "terminal.h"
#include "writing.h"

enum { SHOWN_LINES = 40, ALIKE_LINES = 6, GATHERED_KINDS = 16, GATHERED_PLACES = 8 };

/* What a file no longer has is always named. */
static bool removes(const ckpt_change *change)
{
    return strcmp(change->after, "dropped") == 0 || strcmp(change->after, "left out") == 0;
}

static bool is_of_file(const ckpt_change *change)
{
    return strcmp(change->path, CKPT_WHOLE_FILE) == 0;
}

/* Of a path's first key and the slash after it; 0 if it has only one key. */
static size_t top_size(const char *path)
{
    const char *slash = strchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

/* Joins the lines that are like `items[0]` into one for each top-level key, if there are many. */
static void gather(fold_item *items, size_t count)
{
    const uint64_t signature = items->signature;
    size_t lines = 0, places = 0;
    for (size_t i = 0; i < count; i++)
        lines += items[i].count > 0 && items[i].signature == signature;
    fold_item *leaders[GATHERED_PLACES];
    for (fold_item *item = items; item < items + count && lines > ALIKE_LINES; item++) {
        if (item->count == 0 || item->signature != signature)
            continue;
        size_t size = top_size(item->name), place = 0;
        while (place < places && (top_size(leaders[place]->name) != size ||
                                  strncmp(leaders[place]->name, item->name, size) != 0))
            place++;
        if (place < places) {
            char *name = allocate(size + sizeof "*", 1);
            *(char *)mempcpy(name, item->name, size) = '*';
            leaders[place]->name = name;
            leaders[place]->count += item->count;
            item->count = 0;
        } else if (places < GATHERED_PLACES) {
            leaders[places++] = item;
        }
    }
}

/* A new device or type for every tensor would otherwise crowd out the changes that differ. */
static void gather_alike(fold_item *items, const ckpt_change *changes, size_t count)
{
    uint64_t done[GATHERED_KINDS];
    size_t kinds = 0;
    for (size_t i = 0; i < count && kinds < GATHERED_KINDS; i++) {
        bool is_new = items[i].count > 0 && !removes(&changes[i]);
        for (size_t k = 0; k < kinds && is_new; k++)
            is_new = done[k] != items[i].signature;
        if (is_new) {
            done[kinds++] = items[i].signature;
            gather(items + i, count - i);
        }
    }
}

/* Takes them off the list. */
static void print_dropped(fold_item *items, const ckpt_change *changes, size_t count)
{
    size_t shown = 0, hidden = 0;
    for (size_t i = 0; i < count; i++) {
        if (items[i].count == 0 || strcmp(changes[i].after, "dropped") != 0)
            continue;
        if (shown >= SHOWN_LINES && !is_of_file(&changes[i]))
            hidden += items[i].count;
        else
            printf("%s%s", shown++ ? ", " : "dropped: ",
                   is_of_file(&changes[i]) ? changes[i].before : items[i].name);
        items[i].count = 0;
    }
    if (hidden > 0)
        printf(", and %s more; --all lists each", grouped(hidden).text);
    if (shown > 0)
        putchar('\n');
}

/* The change, with "*" for the last segments that its two names share, if they share any. */
static ckpt_change as_pattern(ckpt_change change)
{
    size_t sizes[] = {strlen(change.before), strlen(change.after)}, shared = 0;
    for (size_t n = 1; n <= sizes[0] && n <= sizes[1]; n++) {
        const char *a = change.before + sizes[0] - n, *b = change.after + sizes[1] - n;
        if (*a != *b)
            break;
        if ((n == sizes[0] || a[-1] == '.') && (n == sizes[1] || b[-1] == '.'))
            shared = n;
    }
    const char **names[] = {&change.before, &change.after};
    for (size_t i = 0; i < COUNT_OF(names) && shared > 0; i++) {
        char *pattern = duplicate(*names[i]);
        memcpy(pattern + sizes[i] - shared, "*", sizeof "*");
        *names[i] = pattern;
    }
    return change;
}

static bool are_same(const ckpt_change *a, const ckpt_change *b)
{
    return strcmp(a->path, b->path) == 0 && strcmp(a->before, b->before) == 0 &&
           strcmp(a->after, b->after) == 0;
}

/* Many names in one dict that change by the same prefix become alike, and so fold into one line. */
static const ckpt_change *with_patterns(const ckpt_change *changes, size_t count)
{
    bool renames = false;
    for (size_t i = ALIKE_LINES; i < count && !renames; i++)
        renames = strcmp(changes[i].path, changes[i - ALIKE_LINES].path) == 0;
    if (!renames)
        return changes;
    ckpt_change *shown = allocate(count, sizeof *shown);
    for (size_t i = 0; i < count; i++)
        shown[i] = as_pattern(changes[i]);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && are_same(&shown[first], &shown[end]))
            end++;
        if (end - first <= ALIKE_LINES)
            memcpy(shown + first, changes + first, (end - first) * sizeof *shown);
    }
    return shown;
}

void print_changes(const ckpt_outcome *outcome, const writing *w)
{
    const bool all = w->all;
    size_t count = outcome->change_count, lines = 0, hidden = 0;
    const ckpt_change *changes = all ? outcome->changes : with_patterns(outcome->changes, count);
    fold_item *items = allocate(count, sizeof *items);
    for (size_t i = 0; i < count; i++) {
        const ckpt_change *change = &changes[i];
        uint64_t signature = signature_add(signature_add(0, change->before, strlen(change->before)),
                                           change->after, strlen(change->after));
        items[i] = (fold_item){*change->path ? change->path : "(top level)", signature, 1};
    }
    if (!all) {
        fold(items, count);
        gather_alike(items, changes, count);
    }
    if (!all && w->selects)
        print_dropped(items, changes, count);
    size_t width = fold_width(items, count);
    for (size_t i = 0; i < count; i++) {
        const ckpt_change *change = &changes[i];
        if (items[i].count == 0)
            continue;
        if (lines++ >= SHOWN_LINES && !all && !is_of_file(change)) {
            hidden += items[i].count;
            continue;
        }
        printf("%s", paint(STYLE_KEY));
        print_padded(items[i].name, width);
        printf("%s  %s -> %s", paint(STYLE_PLAIN), change->before, change->after);
        print_group_size(&items[i]);
        printf("%s%s%s\n", paint(STYLE_WARNING), change->lossy ? "  (lossy)" : "",
               paint(STYLE_PLAIN));
    }
    if (hidden > 0)
        printf("and %s more; --all lists each\n", grouped(hidden).text);
}
