/* Two folders of images whose files pair up, such as inputs and their targets. */
#include "data/image_files.h"

#include <stdlib.h>
#include <string.h>

/* Files pair by their paths below the folders, less the extension and the folder's `affix`. */
typedef struct {
    const data_array *array;
    size_t before, after;
} affix;

typedef struct {
    const char *text;
    size_t length;
} stem;

static stem stem_of(const picture *each, const affix *cut)
{
    const char *text = image_inner_path(cut->array, each) + cut->before;
    return (stem){text, (size_t)(strrchr(text, '.') - text) - cut->after};
}

static int compare_stems(stem a, stem b)
{
    int order = memcmp(a.text, b.text, a.length < b.length ? a.length : b.length);
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static int compare_pictures(const void *a, const void *b, void *cut)
{
    int order = compare_stems(stem_of(a, cut), stem_of(b, cut));
    return order ? order : strcmp(((const picture *)a)->path, ((const picture *)b)->path);
}

/* What all the names in a folder start and end with, such as "lr_" or "x2". */
static affix shared_affix(const data_array *array)
{
    const affix none = {array, 0, 0};
    stem first = stem_of(&array->pictures[0], &none);
    size_t before = first.length, after = first.length, shortest = first.length;
    for (int64_t i = 1; i < array->count; i++) {
        stem other = stem_of(&array->pictures[i], &none);
        shortest = other.length < shortest ? other.length : shortest;
        size_t head = 0, tail = 0;
        while (head < before && head < shortest && first.text[head] == other.text[head])
            head++;
        while (tail < after && tail < shortest &&
               first.text[first.length - 1 - tail] == other.text[other.length - 1 - tail])
            tail++;
        before = head;
        after = tail;
    }
    return (affix){array, before, after < shortest - before ? after : shortest - before};
}

/* Sorts both arrays by stem and counts the pairs. If a file has no partner, `err` names it. */
static int64_t match(affix cuts[2], ckpt_error *err)
{
    const data_array *sides[] = {cuts[0].array, cuts[1].array};
    for (int i = 0; i < 2; i++)
        qsort_r(sides[i]->pictures, (size_t)sides[i]->count, sizeof(picture), compare_pictures,
                &cuts[i]);
    int64_t at[2] = {0, 0}, pairs = 0;
    while (at[0] < sides[0]->count || at[1] < sides[1]->count) {
        int order = at[0] == sides[0]->count ? 1 : -1;
        if (at[0] < sides[0]->count && at[1] < sides[1]->count)
            order = compare_stems(stem_of(&sides[0]->pictures[at[0]], &cuts[0]),
                                  stem_of(&sides[1]->pictures[at[1]], &cuts[1]));
        int lone = order > 0;
        if (order && at[0] == pairs && at[1] == pairs)
            ckpt_fail(err, CKPT_MISMATCH, "%s: has no partner in %s; add one or remove it",
                      sides[lone]->pictures[at[lone]].path, sides[!lone]->path);
        pairs += order == 0;
        at[0] += order <= 0;
        at[1] += order >= 0;
    }
    return pairs;
}

static ckpt_status pair_up(const data_array *a, const data_array *b, ckpt_error *err)
{
    int64_t pairs = match((affix[]){{a, 0, 0}, {b, 0, 0}}, err);
    if (pairs == 0)
        pairs = match((affix[]){shared_affix(a), shared_affix(b)}, err);
    return pairs == a->count && pairs == b->count ? CKPT_OK : CKPT_MISMATCH;
}

static ckpt_status list_pairs(dataset *set, ckpt_error *err)
{
    section in;
    TRY(section_object(&in, &set->place, "pairs", SECTION_REQUIRED, err));
    if (cJSON_GetArraySize(in.json) != 2)
        return section_fail(&in, NULL, err, "must map two names, such as low and high, to folders");
    for (const cJSON *item = in.json->child; item; item = item->next)
        TRY(image_files_add(set, item->string, &in, item->string, err));
    TRY(allow_only_arrays(&in, set, err));
    return pair_up(&set->arrays[0], &set->arrays[1], err);
}

const data_source source_pairs = {"pairs", list_pairs, image_files_load};
