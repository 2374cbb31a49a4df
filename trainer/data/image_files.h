/* What the sources that read folders of images share. */
#ifndef TRAINER_DATA_IMAGE_FILES_H
#define TRAINER_DATA_IMAGE_FILES_H

#include "data/source.h"

/* Adds an array with every image under the folder at `key`, in the order of their names. */
ckpt_status image_files_add(dataset *set, const char *name, const section *in, const char *key,
                            ckpt_error *err);
/* Decodes those of every array that is used. */
ckpt_status image_files_load(dataset *set, ckpt_error *err);
/* A picture's path below its array's folder. */
const char *image_inner_path(const data_array *array, const picture *each);

#endif
