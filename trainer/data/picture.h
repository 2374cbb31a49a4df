/* Image files. Their pixels are bytes in planes: channel, then row, then column. */
#ifndef TRAINER_DATA_PICTURE_H
#define TRAINER_DATA_PICTURE_H

#include "base/base.h"

#include <stdatomic.h>

/* What decoding makes of every file. */
typedef struct {
    int64_t channels; /* 1 or 3 */
    int64_t size[2];  /* height and width; or the shorter side and 0; or zeros, to leave it */
} picture_format;

typedef struct {
    char *path;
    int64_t size[2];   /* height and width, once decoded */
    uint32_t checksum; /* of the file */
    uint8_t *pixels;   /* NULL if they are not kept in memory */
} picture;

/* Decodes the file at `each->path` and fills in the rest. The pixels are kept if they can be paid
 * for out of `room`, a number of bytes. */
ckpt_status picture_load(picture *each, const picture_format *format, atomic_llong *room,
                         ckpt_error *err);
void picture_free(picture *each);

/* Lends a loaded picture's pixels, decoding them again if need be. A changed file is an error. */
ckpt_status picture_borrow(uint8_t **pixels, const picture *each, const picture_format *format,
                           ckpt_error *err);
void picture_give_back(const picture *each, uint8_t *pixels);

static inline size_t picture_size(const picture *each, const picture_format *format)
{
    return (size_t)(format->channels * each->size[0] * each->size[1]);
}

/* Calls a task for 0 to count - 1 on all cores, and reports the failure with the lowest number. */
ckpt_status for_each_in_parallel(ckpt_status (*task)(void *context, int64_t index, ckpt_error *err),
                                 void *context, int64_t count, ckpt_error *err);

#endif
