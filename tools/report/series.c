/* Saves whose names differ only in their numbers. A script that writes model_N.pt and ema_N.pt, or
 * a file for each network of a GAN, makes several series, and a save follows on only from its own.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

typedef struct {
    uint64_t bytes;
    size_t shared; /* moments at which a larger series has a save too */
    size_t number; /* from 1 if it is set apart */
} series;

typedef struct {
    ckpt_save *save;
    const char *pattern;
    int64_t number; /* the last in its name, or -1 */
    series *series;
} member;

static member describe(const char *path)
{
    size_t end = strlen(path), start;
    while (end > 1 && path[end - 1] == '/')
        end--;
    for (start = end; start > 0 && path[start - 1] != '/';)
        start--;
    char *out = allocate(end - start + 1, 1);
    member m = {.pattern = out, .number = -1};
    for (const char *at = path + start; at < path + end;) {
        char *rest;
        if (isdigit((unsigned char)*at)) {
            m.number = strtoll(at, &rest, 10);
            at = rest;
            *out++ = '*';
        } else {
            *out++ = *at++;
        }
    }
    return m;
}

static int by_pattern(const void *left, const void *right)
{
    return strcmp(((const member *)left)->pattern, ((const member *)right)->pattern);
}

/* In order of series. */
static member *gather(save_list saves)
{
    member *members = allocate(saves.count, sizeof *members);
    for (size_t i = 0; i < saves.count; i++) {
        members[i] = describe(saves.items[i].path);
        members[i].save = &saves.items[i];
    }
    qsort(members, saves.count, sizeof *members, by_pattern);
    for (member *m = members; m < members + saves.count; m++) {
        m->series = m > members && by_pattern(m, m - 1) == 0 ? m[-1].series
                                                             : allocate(1, sizeof *m->series);
        m->series->bytes += m->save->bytes;
    }
    return members;
}

bool is_same_series(const ckpt_save *a, const ckpt_save *b)
{
    return strcmp(describe(a->path).pattern, describe(b->path).pattern) == 0;
}

void date_by_names(save_list saves)
{
    member *members = gather(saves), *end = members + saves.count;
    for (member *first = members, *next; first < end; first = next) {
        size_t dated = 0, agreeing = 0;
        for (next = first; next < end && next->series == first->series; next++) {
            dated += is_dated(next->save);
            agreeing += next->number >= 0 && next->save->step == next->number;
        }
        for (member *m = first; m < next && dated > 0 && agreeing == dated; m++)
            if (!is_dated(m->save) && m->number >= 0)
                m->save->step = m->number;
    }
}

static int64_t moment_of(const member *m)
{
    return m->save->step >= 0 ? m->save->step : m->save->epoch >= 0 ? m->save->epoch : m->number;
}

/* And at each moment, the largest series first. */
static int by_moment(const void *left, const void *right)
{
    const member *a = left, *b = right;
    ASCENDING(moment_of(a), moment_of(b));
    ASCENDING(b->series->bytes, a->series->bytes);
    return by_pattern(a, b);
}

word_list part_series(size_t *numbers, save_list saves)
{
    member *members = gather(saves), *end = members + saves.count;
    word_list patterns = {0};
    add_word(&patterns, NULL);
    qsort(members, saves.count, sizeof *members, by_moment);
    for (member *m = members + 1; m < end; m++)
        if (moment_of(m) >= 0 && moment_of(m) == moment_of(m - 1) && m->series != m[-1].series &&
            ++m->series->shared == 2) {
            m->series->number = patterns.count;
            add_word(&patterns, m->pattern);
        }
    for (const member *m = members; m < end; m++)
        numbers[m->save - saves.items] = m->series->number;
    return patterns;
}
