/* PNG and JPEG, through libpng and libjpeg, and scaling. */
#ifndef TRAINER_DATA_CODEC_H
#define TRAINER_DATA_CODEC_H

#include "base/base.h"

/* Bytes by row, then column, then channel. */
typedef struct {
    int64_t height, width, channels;
    uint8_t *bytes;
} bitmap;

/* Decodes a PNG or JPEG file, recognised by content, to grey or RGB. Like Pillow's `convert`, it
 * drops alpha and ignores gamma and orientation. The caller frees the bytes, even after a failure.
 */
ckpt_status bitmap_decode(bitmap *out, const void *file, size_t size, ckpt_error *err);
/* Writes grey or RGB as a PNG file. */
ckpt_status bitmap_encode(const bitmap *image, FILE *to, ckpt_error *err);

/* Scales bilinearly with antialiasing, as Pillow does. False when out of memory. */
bool bitmap_resize(bitmap *image, int64_t height, int64_t width);

#endif
