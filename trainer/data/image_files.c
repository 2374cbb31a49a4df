/* Finding and decoding the PNG and JPEG files under a folder.
 * Every file is decoded before the first step, as a bad one could not be mended later without
 * changing the data set under the run. */
#include "data/image_files.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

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

ckpt_status image_files_add(dataset *set, const char *name, const section *in, const char *key,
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

const char *image_inner_path(const data_array *array, const picture *each)
{
    const char *rest = each->path + strlen(array->path);
    return rest + (*rest == '/');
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

ckpt_status image_files_load(dataset *set, ckpt_error *err)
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
