/* CIFAR-10's binary files: records of one label byte and three planes of 32x32 bytes. */
#include "data/source.h"

enum { SIDE = 32, PLANES = 3, RECORD = 1 + PLANES * SIDE * SIDE };

static ckpt_status list(dataset *set, ckpt_error *err)
{
    phrase place = phrase_of("%s.cifar10", set->place.path.text);
    TRY(source_add_array(set, "image", place.text, err));
    return source_add_array(set, "label", place.text, err);
}

static ckpt_status load(dataset *set, ckpt_error *err)
{
    size_t size;
    TRY(source_join_files(&size, set, &set->place, "cifar10", RECORD,
                          "CIFAR-10's binary records of 3073 bytes", err));
    for (size_t i = 0; i < set->array_count; i++)
        array_borrow(&set->arrays[i], set, CELL_BYTE, (int64_t)(size / RECORD), RECORD);
    data_array *images = &set->arrays[0];
    images->stored = (shape){3, {PLANES, SIDE, SIDE}};
    images->offset = 1;
    images->image = images->pixels = true;
    return CKPT_OK;
}

const data_source source_cifar10 = {"cifar10", list, load};
