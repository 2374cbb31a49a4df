/* Scales a bitmap with a triangle filter that widens as the image shrinks. The weights and the
 * rounding between the two passes are Pillow's, which torchvision's Resize uses. */
#include "data/codec.h"

#include <math.h>
#include <stdlib.h>

enum { WEIGHT_BITS = 22 };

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

static void blend(uint8_t *restrict to, const uint8_t *restrict from, const taps *with,
                  int64_t inner)
{
    for (int64_t i = 0; i < inner; i++) {
        int32_t sum = 1 << (WEIGHT_BITS - 1);
        for (int64_t t = 0; t < with->count; t++)
            sum += with->weights[t] * from[(with->first + t) * inner + i];
        sum >>= WEIGHT_BITS;
        to[i] = (uint8_t)(sum < UINT8_MAX ? sum : UINT8_MAX);
    }
}

/* Scales the middle dimension of bytes that have the shape [outer, *side, inner]. */
static bool scale_axis(bitmap *image, int64_t outer, int64_t *side, int64_t inner, int64_t wanted)
{
    if (*side == wanted)
        return true;
    uint8_t *scaled = calloc((size_t)(outer * wanted), (size_t)inner);
    taps with = {.weights = calloc((size_t)*side, sizeof *with.weights)};
    bool done = scaled && with.weights;
    for (int64_t index = 0; done && index < wanted; index++) {
        find_taps(&with, index, *side, wanted);
        for (int64_t i = 0; i < outer; i++)
            blend(scaled + (i * wanted + index) * inner, image->bytes + i * *side * inner, &with,
                  inner);
    }
    free(with.weights);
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
