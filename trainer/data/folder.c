/* Folders of PNG and JPEG files: one with a folder for each class, or several whose files pair up.
 * Every file is decoded before the first step, as a bad one could not be mended later without
 * changing the data set under the run. */
#include "data/source.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { CHANNELS };
static const setting decode_table[] = {[CHANNELS] = {"channels", SETTING_INT, {3, 0}, 1, 3}, {0}};
static const double default_memory_mb = 2048;

/* All that torchvision's ImageFolder takes. Those that cannot be decoded are then refused by name,
 * where passing over them would lose samples and renumber classes. */
static bool is_image_name(const char *name)
{
    return fnmatch("*.@(png|jpg|jpeg|bmp|ppm|pgm|tif|tiff|webp)", name,
                   FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* What file managers, archivers and notebooks leave behind. */
static bool is_hidden(const char *name)
{
    return name[0] == '.' || strcmp(name, "__MACOSX") == 0 || strcmp(name, "@eaDir") == 0;
}

static int compare_entries(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static ckpt_status add_picture(data_array *array, const char *path, ckpt_error *err)
{
    picture *pictures = array_grow(array->pictures, (size_t)array->count, sizeof *pictures);
    if (!pictures)
        return fail_memory(err);
    array->pictures = pictures;
    pictures[array->count] = (picture){.path = strdup(path)};
    return pictures[array->count++].path ? CKPT_OK : fail_memory(err);
}

static ckpt_status visit_entries(const dataset *set, data_array *array, FTS *walk, ckpt_error *err)
{
    for (FTSENT *entry; (entry = fts_read(walk));) {
        int kind = entry->fts_info;
        bool root = entry->fts_level == FTS_ROOTLEVEL;
        bool folder = kind == FTS_D || kind == FTS_DP || kind == FTS_DC;
        if (!root && is_hidden(entry->fts_name)) {
            fts_set(walk, entry, FTS_SKIP);
        } else if (kind == FTS_DNR || kind == FTS_ERR || (root && !folder)) {
            errno = entry->fts_errno ? entry->fts_errno : ENOTDIR;
            fail_system(err, entry->fts_path, "list it");
            return root ? source_fail_missing(set, err) : fail_advise(err, "mend or remove it");
        } else if (!folder && is_image_name(entry->fts_name)) {
            TRY(add_picture(array, entry->fts_path, err));
        }
    }
    return CKPT_OK;
}

/* Adds an array with every image under a folder, in the order of their names. */
static ckpt_status add_folder(dataset *set, const char *name, const section *in, const char *key,
                              ckpt_error *err)
{
    char *path;
    TRY(source_path(&path, in, key, err));
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/'; end--)
        path[end - 1] = '\0';
    ckpt_status status = source_add_array(set, name, *path ? path : ".", err);
    free(path);
    TRY(status);
    data_array *array = &set->arrays[set->array_count - 1];
    FTS *walk = fts_open((char *[]){array->path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, compare_entries);
    if (!walk)
        return fail_system(err, array->path, "list it");
    status = visit_entries(set, array, walk, err);
    fts_close(walk);
    if (status == CKPT_OK && !array->count)
        return ckpt_fail(err, CKPT_INVALID, "%s: holds no .png, .jpg or .jpeg file; correct %s.%s",
                         array->path, in->path.text, key);
    return status;
}

/* A picture's path below its array's folder. */
static const char *inner_path(const data_array *array, const picture *each)
{
    const char *rest = each->path + strlen(array->path);
    return rest + (*rest == '/');
}

/* The length of the name of the picture's class folder, or 0 if it lies beside those. */
static size_t class_length(const data_array *array, const picture *each)
{
    const char *inner = inner_path(array, each), *slash = strchr(inner, '/');
    return slash ? (size_t)(slash - inner) : 0;
}

static bool is_class(const char *name, const data_array *array, const picture *each)
{
    size_t length = class_length(array, each);
    return strncmp(name, inner_path(array, each), length) == 0 && !name[length];
}

static ckpt_status find_classes(dataset *set, const data_array *images, ckpt_error *err)
{
    for (int64_t i = 0; i < images->count; i++) {
        const picture *each = &images->pictures[i];
        size_t length = class_length(images, each), known = set->class_count;
        if (!length || (known && is_class(set->classes[known - 1], images, each)))
            continue;
        char **classes = array_grow(set->classes, known, sizeof *classes);
        if (!classes)
            return fail_memory(err);
        set->classes = classes;
        classes[set->class_count++] = strndup(inner_path(images, each), length);
        if (!classes[known])
            return fail_memory(err);
    }
    return CKPT_OK;
}

static void drop_unclassed(data_array *images)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < images->count; i++) {
        if (class_length(images, &images->pictures[i]))
            images->pictures[kept++] = images->pictures[i];
        else
            picture_free(&images->pictures[i]);
    }
    images->count = kept;
}

/* A held-out set takes the training set's numbers, as it may lack some classes. */
static ckpt_status number_classes(const dataset *set, ckpt_error *err)
{
    const data_array *images = &set->arrays[0];
    const dataset *namer = set->original && set->original->classes ? set->original : set;
    int32_t *labels = set->arrays[1].values;
    size_t label = 0; /* both lists are sorted */
    for (int64_t i = 0; i < images->count; i++) {
        const picture *each = &images->pictures[i];
        while (label < namer->class_count && !is_class(namer->classes[label], images, each))
            label++;
        if (label == namer->class_count)
            return ckpt_fail(err, CKPT_MISMATCH,
                             "%s: its class has no images in %s; rename or remove its folder",
                             each->path, namer->arrays[0].path);
        labels[i] = (int32_t)label;
    }
    return CKPT_OK;
}

static ckpt_status list_classes(dataset *set, ckpt_error *err)
{
    TRY(add_folder(set, "image", &set->place, "folder", err));
    TRY(find_classes(set, &set->arrays[0], err));
    return set->class_count ? source_add_array(set, "label", set->arrays[0].path, err) : CKPT_OK;
}

static ckpt_status read_decoding(atomic_llong *room, dataset *set, ckpt_error *err)
{
    section in;
    settings values;
    TRY(section_object(&in, &set->options, "decode", SECTION_IMPLIED, err));
    TRY(section_read(&values, &in, decode_table, KEYS("resize", "memory_mb"), err));
    set->decoding.channels = (int64_t)values.at[CHANNELS].value;
    if (set->decoding.channels == 2)
        return section_fail(&in, "channels", err, "must be 1 for grey or 3 for RGB");
    const cJSON *given = section_get(&in, "memory_mb");
    double megabytes = given ? cJSON_GetNumberValue(given) : default_memory_mb;
    if (!(megabytes >= 0 && megabytes <= INT32_MAX))
        return section_fail(&in, "memory_mb", err, "must be a number from 0 up");
    *room = (long long)(megabytes * (1 << 20));
    return read_extent(set->decoding.size, &in, "resize", err);
}

typedef struct {
    picture *pictures;
    const picture_format *format;
    atomic_llong room;
} loading_pictures;

static ckpt_status load_picture(void *context, int64_t index, ckpt_error *err)
{
    loading_pictures *job = context;
    return picture_load(&job->pictures[index], job->format, &job->room, err);
}

static ckpt_status load_pictures(dataset *set, ckpt_error *err)
{
    loading_pictures job = {.format = &set->decoding};
    TRY(read_decoding(&job.room, set, err));
    for (size_t i = 0; i < set->array_count; i++) {
        data_array *array = &set->arrays[i];
        if (!array->used || !array->pictures)
            continue;
        job.pictures = array->pictures;
        TRY(for_each_in_parallel(load_picture, &job, array->count, err));
        const int64_t *size = array->pictures[0].size;
        array->stored = (shape){3, {set->decoding.channels, size[0], size[1]}};
        array->image = array->pixels = true;
    }
    return CKPT_OK;
}

static ckpt_status load_classes(dataset *set, ckpt_error *err)
{
    if (set->class_count && set->arrays[1].used) {
        drop_unclassed(&set->arrays[0]);
        TRY(array_allocate(&set->arrays[1], CELL_INT, set->arrays[0].count, (shape){0}, err));
        TRY(number_classes(set, err));
    }
    return load_pictures(set, err);
}

const data_source source_folder = {"folder", list_classes, load_classes};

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
    const char *text = inner_path(cut->array, each) + cut->before;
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
        TRY(add_folder(set, item->string, &in, item->string, err));
    TRY(allow_only_arrays(&in, set, err));
    return pair_up(&set->arrays[0], &set->arrays[1], err);
}

const data_source source_pairs = {"pairs", list_pairs, load_pictures};
