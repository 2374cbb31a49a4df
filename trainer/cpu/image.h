/* What the CPU's kernels for images share. */
#ifndef TRAINER_CPU_IMAGE_H
#define TRAINER_CPU_IMAGE_H

#include "cpu/cpu.h"

#include <string.h>

/* Each also does its kernel's gradient or inverse. */
extern const cpu_task cpu_convolution, cpu_image_norm, cpu_pixel_shuffle, cpu_resample;
/* Each takes over the convolutions that it `supports`. */
extern const cpu_task cpu_winograd, cpu_depthwise, cpu_thin, cpu_direct;

/* Inlined with constant flags, such as `half`, so that its loops hold no branch. */
#define IMAGE_INLINE __attribute__((always_inline)) static inline

/* Channels that a loop sums at once, on the stack. */
enum { CHANNEL_STRIP = 128 };

typedef struct {
    void *elements;
    int64_t batch, channels, height, width;
    bool half; /* bf16, not float */
} cpu_image;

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

/* A convolution adds an image to its sums, if given, and then rectifies them or gates them by
 * `result`. All are shaped as the output. */
typedef struct {
    void *output;
    const void *addend, *result;
    float slope;
} image_ending;

static inline image_ending image_ending_of(const device *cpu, const kernel *job)
{
    return (image_ending){
        cpu_address(cpu, job->outputs), cpu_address(cpu, &job->inputs[IMAGE_ADDEND]),
        cpu_address(cpu, &job->inputs[GRADIENT_RESULT]), image_slope(&job->as.image)};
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

#endif
