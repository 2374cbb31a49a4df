/* What the CPU's kernels for images share. */
#ifndef TRAINER_CPU_IMAGE_H
#define TRAINER_CPU_IMAGE_H

#include "cpu/cpu.h"

#include <string.h>

/* Each also does its kernel's gradient or inverse. */
extern const cpu_task cpu_convolution, cpu_image_norm, cpu_max_pool, cpu_pixel_shuffle,
    cpu_resample;
/* Takes over the convolutions that it `supports`, where the processor has that function. */
extern const cpu_task cpu_winograd;

/* Inlined with constant flags, such as `half`, so that its loops hold no branch. */
#define IMAGE_INLINE __attribute__((always_inline)) static inline

/* Channels that a loop sums at once, on the stack. */
enum { CHANNEL_STRIP = 128 };

typedef struct {
    void *elements;
    int64_t batch, channels, height, width;
    bool half; /* bf16, not float */
} cpu_image;

static inline bool is_half(const tensor *of)
{
    return of->type == ELEMENT_BF16;
}

static inline cpu_image image_shaped_as(const tensor *of)
{
    const int64_t *sizes = of->shape.sizes;
    return (cpu_image){NULL, sizes[0], sizes[1], sizes[2], sizes[3], is_half(of)};
}

static inline cpu_image cpu_image_of(const device *cpu, const tensor *of)
{
    cpu_image image = image_shaped_as(of);
    image.elements = cpu->block + of->offset;
    return image;
}

/* The number of a pixel's first element. */
IMAGE_INLINE int64_t pixel_at(const cpu_image *of, int64_t sample, int64_t y, int64_t x)
{
    return ((sample * of->height + y) * of->width + x) * of->channels;
}

IMAGE_INLINE float load_element(const void *elements, int64_t at, bool half)
{
    return half ? bf16_to_float(((const uint16_t *)elements)[at]) : ((const float *)elements)[at];
}

IMAGE_INLINE void store_element(void *elements, int64_t at, bool half, float value)
{
    if (half)
        ((uint16_t *)elements)[at] = bf16_from_float(value);
    else
        ((float *)elements)[at] = value;
}

IMAGE_INLINE void store_strip(const cpu_image *to, int64_t at, const float *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        store_element(to->elements, at + i, to->half, values[i]);
}

static inline int64_t divide_up(int64_t count, int64_t by)
{
    return (count + by - 1) / by;
}

/* Whether a pass over so many elements saves more than waking threads costs. */
static inline bool worth_threads(int64_t elements)
{
    return elements >= 1 << 15;
}

#endif
