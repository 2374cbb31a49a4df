/* Turns an image file into planes of the wanted channels and size, and keeps them if it can. */
#include "data/picture.h"

#include "base/files.h"
#include "cpu/cpu.h"
#include "data/codec.h"

#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

/* ITU-R 601 luma, in Pillow's fixed point. */
static void make_grey(bitmap *image)
{
    for (int64_t i = 0; i < image->height * image->width; i++) {
        const uint8_t *rgb = image->bytes + 3 * i;
        image->bytes[i] =
            (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 32768) >> 16);
    }
    image->channels = 1;
}

CPU_VECTOR_LOOP static void split_colours(uint8_t *planes, const uint8_t *rgb, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        planes[i] = rgb[3 * i];
        planes[count + i] = rgb[3 * i + 1];
        planes[2 * count + i] = rgb[3 * i + 2];
    }
}

static bool resize(bitmap *image, const int64_t size[2])
{
    if (size[1])
        return bitmap_resize(image, size[0], size[1]);
    int64_t shorter = image->height < image->width ? image->height : image->width;
    return bitmap_resize(image, size[0] * image->height / shorter,
                         size[0] * image->width / shorter);
}

static ckpt_status take_planes(picture *out, bitmap *image, const picture_format *format,
                               ckpt_error *err)
{
    if (image->channels > format->channels)
        make_grey(image);
    if (format->size[0] && !resize(image, format->size))
        return fail_memory(err);
    out->size[0] = image->height;
    out->size[1] = image->width;
    uint8_t *planes = out->pixels = malloc(picture_size(out, format));
    if (!planes)
        return fail_memory(err);
    const int64_t count = image->height * image->width;
    if (image->channels > 1)
        split_colours(planes, image->bytes, count);
    for (int64_t c = 0; image->channels == 1 && c < format->channels; c++)
        memcpy(planes + c * count, image->bytes, (size_t)count);
    return CKPT_OK;
}

static ckpt_status decode(picture *each, const picture_format *format, ckpt_error *err)
{
    char *file;
    size_t size;
    if (file_read(&file, &size, each->path, err) != CKPT_OK)
        return fail_advise(err, "restore or remove it");
    each->checksum = crc32_gzip_refl(0, (const uint8_t *)file, size);
    bitmap image;
    ckpt_status status = bitmap_decode(&image, file, size, err);
    if (status == CKPT_OK)
        status = take_planes(each, &image, format, err);
    else
        fail_advise(err, "replace or remove it");
    free(image.bytes);
    free(file);
    return status == CKPT_OK ? CKPT_OK : fail_within(err, "%s", each->path);
}

ckpt_status picture_load(picture *each, const picture_format *format, atomic_llong *room,
                         ckpt_error *err)
{
    TRY(decode(each, format, err));
    long long size = (long long)picture_size(each, format);
    if (atomic_fetch_sub(room, size) < size) {
        free(each->pixels);
        each->pixels = NULL;
    }
    return CKPT_OK;
}

void picture_free(picture *each)
{
    free(each->path);
    free(each->pixels);
}

ckpt_status picture_borrow(uint8_t **pixels, const picture *each, const picture_format *format,
                           ckpt_error *err)
{
    picture again = *each;
    if (!each->pixels)
        TRY(decode(&again, format, err));
    *pixels = again.pixels;
    if (again.checksum == each->checksum && again.size[0] == each->size[0] &&
        again.size[1] == each->size[1])
        return CKPT_OK;
    picture_give_back(each, again.pixels);
    ckpt_fail(err, CKPT_MISMATCH, "%s: has changed since the run began; put it back and --resume",
              each->path);
    return CKPT_MISMATCH;
}

void picture_give_back(const picture *each, uint8_t *pixels)
{
    if (!each->pixels)
        free(pixels);
}

ckpt_status for_each_in_parallel(ckpt_status (*task)(void *context, int64_t index, ckpt_error *err),
                                 void *context, int64_t count, ckpt_error *err)
{
    atomic_llong failed = count;
#pragma omp parallel for schedule(dynamic)
    for (int64_t i = 0; i < count; i++) {
        ckpt_error own;
        if (i > failed || task(context, i, &own) == CKPT_OK)
            continue;
#pragma omp critical
        if (i < failed) {
            failed = i;
            *err = own;
        }
    }
    return failed == count ? CKPT_OK : err->status;
}
