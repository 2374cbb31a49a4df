/* A folder of images, with a folder for each class. */
#include "data/image_files.h"

#include <string.h>

/* The length of the name of the picture's class folder, or 0 if it lies beside those. */
static size_t class_length(const data_array *array, const picture *each)
{
    const char *inner = image_inner_path(array, each), *slash = strchr(inner, '/');
    return slash ? (size_t)(slash - inner) : 0;
}

static bool is_class(const char *name, const data_array *array, const picture *each)
{
    size_t length = class_length(array, each);
    return strncmp(name, image_inner_path(array, each), length) == 0 && !name[length];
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
        classes[set->class_count++] = strndup(image_inner_path(images, each), length);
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
    TRY(image_files_add(set, "image", &set->place, "folder", err));
    TRY(find_classes(set, &set->arrays[0], err));
    return set->class_count ? source_add_array(set, "label", set->arrays[0].path, err) : CKPT_OK;
}

static ckpt_status load_classes(dataset *set, ckpt_error *err)
{
    if (set->class_count && set->arrays[1].used) {
        drop_unclassed(&set->arrays[0]);
        TRY(array_allocate(&set->arrays[1], CELL_INT, set->arrays[0].count, (shape){0}, err));
        TRY(number_classes(set, err));
    }
    return image_files_load(set, err);
}

const data_source source_folder = {"folder", list_classes, load_classes};
