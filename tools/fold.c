/* Folding numbered names. */
#include "fold.h"

#include <inttypes.h>
#include <isa-l/crc64.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "terminal.h"

enum { MAX_DIGITS = 18, LISTED_RUNS = 4, WIDEST_NAME = 56 };

typedef struct {
    uint64_t group;
    size_t index;
    const char *rest; /* of its name, while the group's name is being written */
} member;

uint64_t signature_add(uint64_t signature, const void *data, size_t size)
{
    return crc64_ecma_refl(signature + size + 1, data, size);
}

static size_t segment_size(const char *segment)
{
    return strcspn(segment, "./");
}

static bool is_number(const char *segment)
{
    size_t size = segment_size(segment);
    return size > 0 && size <= MAX_DIGITS && strspn(segment, "0123456789") == size &&
           (size == 1 || *segment != '0');
}

static uint64_t group_of(const fold_item *item)
{
    uint64_t group = item->signature;
    for (const char *segment = item->name;; segment++) {
        size_t size = segment_size(segment), skipped = is_number(segment) ? size : 0;
        group = signature_add(group + (skipped > 0), segment + skipped, size - skipped + 1);
        segment += size;
        if (!*segment)
            return group;
    }
}

static int by_group(const void *left, const void *right)
{
    const member *a = left, *b = right;
    return a->group != b->group ? (a->group > b->group) - (a->group < b->group)
                                : (a->index > b->index) - (a->index < b->index);
}

static int by_value(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* As a shell would: {0..11}, {0..22..2} or {0,1,5..9}. Too many runs end in "...,last". */
static void print_numbers(FILE *out, uint64_t *numbers, size_t count)
{
    qsort(numbers, count, sizeof *numbers, by_value);
    size_t distinct = 1;
    for (size_t i = 1; i < count; i++)
        if (numbers[i] != numbers[distinct - 1])
            numbers[distinct++] = numbers[i];
    fputs(distinct > 1 ? "{" : "", out);
    for (size_t first = 0, runs = 0; first < distinct; first++, runs++) {
        if (runs == LISTED_RUNS && first + 1 < distinct) {
            fputs(",...", out);
            first = distinct - 1;
        }
        fprintf(out, "%s%" PRIu64, first ? "," : "", numbers[first]);
        size_t last = first + 1;
        uint64_t step = last < distinct ? numbers[last] - numbers[first] : 0;
        while (last + 1 < distinct && numbers[last + 1] - numbers[last] == step)
            last++;
        if (last - first < (step == 1 ? 2U : 3U))
            continue;
        fprintf(out, "..%" PRIu64, numbers[last]);
        if (step > 1)
            fprintf(out, "..%" PRIu64, step);
        first = last;
    }
    fputs(distinct > 1 ? "}" : "", out);
}

static const char *name_group(member *members, size_t count, uint64_t *numbers)
{
    char name[1024] = {0};
    FILE *out = fmemopen(name, sizeof name - 1, "w");
    if (!out)
        exit(complain("out of memory; free some and try again"));
    for (bool more = true; more;) {
        const char *segment = members[0].rest;
        size_t size = segment_size(segment);
        for (size_t i = 0; i < count; i++) {
            numbers[i] = strtoull(members[i].rest, NULL, 10);
            members[i].rest += segment_size(members[i].rest);
            members[i].rest += *members[i].rest != '\0';
        }
        if (is_number(segment))
            print_numbers(out, numbers, count);
        else
            fwrite(segment, 1, size, out);
        if ((more = segment[size] != '\0'))
            fputc(segment[size], out);
    }
    fclose(out);
    return duplicate(name);
}

void fold(fold_item *items, size_t count)
{
    member *members = allocate(count, sizeof *members);
    uint64_t *numbers = allocate(count, sizeof *numbers);
    for (size_t i = 0; i < count; i++) {
        members[i] = (member){group_of(&items[i]), i, items[i].name};
        items[i].count = 0;
    }
    qsort(members, count, sizeof *members, by_group);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && members[end].group == members[first].group)
            end++;
        fold_item *leader = &items[members[first].index];
        leader->count = end - first;
        if (leader->count > 1)
            leader->name = name_group(members + first, leader->count, numbers);
    }
}

size_t fold_width(const fold_item *items, size_t count)
{
    size_t width = 0;
    for (size_t i = 0; i < count; i++) {
        size_t used = items[i].count ? display_width(items[i].name) : 0;
        width = used > width && used <= WIDEST_NAME ? used : width;
    }
    return width;
}

void print_group_size(const fold_item *item)
{
    if (item->count > 1)
        printf("  %sx%s%s", paint(STYLE_DIM), grouped(item->count).text, paint(STYLE_PLAIN));
}
