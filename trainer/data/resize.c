/* Scales a bitmap with a triangle filter that widens as the image shrinks. The weights and the
 * rounding between the two passes are Pillow's, which torchvision's Resize uses. */
#include "data/codec.h"

#include <math.h>
#include <stdlib.h>

enum { WEIGHT_BITS = 22, RUN = 32, RGB = 3 };

/* The old pixels that make one new one. */
typedef struct {
    int64_t first, count;
    int32_t *weights;
} taps;

static double triangle(int64_t pixel, double centre, double reach)
{
    return fmax(0, 1 - fabs(((double)pixel + 0.5 - centre) / reach));
}

static void find_taps(taps *out, int64_t index, int64_t before, int64_t after)
{
    double scale = (double)before / (double)after, reach = fmax(scale, 1);
    double centre = ((double)index + 0.5) * scale, total = 0;
    out->first = (int64_t)fmax(centre - reach + 0.5, 0);
    out->count = (int64_t)fmin(centre + reach + 0.5, (double)before) - out->first;
    for (int64_t i = 0; i < out->count; i++)
        total += triangle(out->first + i, centre, reach);
    for (int64_t i = 0; i < out->count; i++)
        out->weights[i] =
            (int32_t)(triangle(out->first + i, centre, reach) / total * (1 << WEIGHT_BITS) + 0.5);
}

/* Inlined with a constant `count`, so that the sums stay in registers. */
static inline void blend(uint8_t *restrict to, const uint8_t *restrict from, const taps *with,
                         int64_t stride, int count)
{
    int32_t sums[RUN];
    for (int i = 0; i < count; i++)
        sums[i] = 1 << (WEIGHT_BITS - 1);
    for (int64_t t = 0; t < with->count; t++)
        for (int i = 0; i < count; i++)
            sums[i] += with->weights[t] * from[(with->first + t) * stride + i];
    for (int i = 0; i < count; i++) {
        int32_t level = sums[i] >> WEIGHT_BITS;
        to[i] = (uint8_t)(level < UINT8_MAX ? level : UINT8_MAX);
    }
}

/* Makes `wanted` items of `inner` bytes: the pixels of one line, or the lines of the image. */
static void blend_items(uint8_t *to, const uint8_t *from, const taps *all, int64_t wanted,
                        int64_t inner)
{
    for (int64_t index = 0; index < wanted; index++, to += inner) {
        int64_t at = 0;
        for (; at + RUN <= inner; at += RUN)
            blend(to + at, from + at, &all[index], inner, RUN);
        for (; at + RGB <= inner; at += RGB)
            blend(to + at, from + at, &all[index], inner, RGB);
        for (; at < inner; at++)
            blend(to + at, from + at, &all[index], inner, 1);
    }
}

/* Scales the middle dimension of bytes that have the shape [outer, *side, inner]. */
static bool scale_axis(bitmap *image, int64_t outer, int64_t *side, int64_t inner, int64_t wanted)
{
    if (*side == wanted)
        return true;
    int64_t most_taps = 2 * (*side / wanted + 2);
    uint8_t *scaled = calloc((size_t)(outer * wanted), (size_t)inner);
    int32_t *weights = calloc((size_t)(wanted * most_taps), sizeof *weights);
    taps *all = calloc((size_t)wanted, sizeof *all);
    bool done = scaled && weights && all;
    for (int64_t index = 0; done && index < wanted; index++) {
        all[index].weights = weights + index * most_taps;
        find_taps(&all[index], index, *side, wanted);
    }
    for (int64_t i = 0; done && i < outer; i++)
        blend_items(scaled + i * wanted * inner, image->bytes + i * *side * inner, all, wanted,
                    inner);
    free(all);
    free(weights);
    free(image->bytes);
    image->bytes = scaled;
    *side = wanted;
    return done;
}

bool bitmap_resize(bitmap *image, int64_t height, int64_t width)
{
    return scale_axis(image, image->height, &image->width, image->channels, width) &&
           scale_axis(image, 1, &image->height, image->width * image->channels, height);
}
