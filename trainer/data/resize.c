/* Scales a bitmap with a triangle filter that widens as the image shrinks. The weights and the
 * rounding between the two passes are Pillow's, which torchvision's Resize uses. */
#include "cpu/cpu.h"
#include "data/codec.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WEIGHT_BITS = 22, PIXEL_LANES = 4 };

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

/* The taps of every new pixel along one axis. The caller frees it. NULL when out of memory. */
static taps *find_all_taps(int64_t before, int64_t after)
{
    const int64_t most = 2 * (before / after + 2);
    taps *all = malloc((size_t)after * (sizeof *all + (size_t)most * sizeof *all->weights));
    for (int64_t index = 0; all && index < after; index++) {
        all[index].weights = (int32_t *)(all + after) + index * most;
        find_taps(&all[index], index, before, after);
    }
    return all;
}

MATHS_FUNCTION void round_levels(uint8_t *restrict to, const int32_t *restrict sums, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        const int32_t level = (sums[i] + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS;
        to[i] = (uint8_t)(level < UINT8_MAX ? level : UINT8_MAX);
    }
}

/* Each pixel is summed as one short vector, whose spare lanes the next pixel overwrites. So `room`
 * holds an old line and a new one, each with a vector more. */
CPU_VECTOR_LOOP static void blend_pixels(bitmap to, bitmap from, const taps *all, int32_t *room)
{
    typedef int32_t pixel __attribute__((vector_size(PIXEL_LANES * sizeof(int32_t))));
    const int64_t channels = from.channels, before = from.width * channels;
    int32_t *const sums = room + before + PIXEL_LANES;
    for (int64_t y = 0; y < to.height; y++) {
        for (int64_t i = 0; i < before; i++)
            room[i] = from.bytes[y * before + i];
        for (int64_t x = 0; x < to.width; x++) {
            pixel sum = {0}, old;
            for (int64_t t = 0; t < all[x].count; t++) {
                memcpy(&old, room + (all[x].first + t) * channels, sizeof old);
                sum += old * all[x].weights[t];
            }
            memcpy(sums + x * channels, &sum, sizeof sum);
        }
        round_levels(to.bytes + y * to.width * channels, sums, to.width * channels);
    }
}

CPU_VECTOR_LOOP static void blend_lines(bitmap to, bitmap from, const taps *all, int32_t *sums)
{
    const int64_t size = to.width * to.channels;
    for (int64_t y = 0; y < to.height; y++) {
        memset(sums, 0, (size_t)size * sizeof *sums);
        for (int64_t t = 0; t < all[y].count; t++) {
            const uint8_t *line = from.bytes + (all[y].first + t) * size;
            const int32_t weight = all[y].weights[t];
            for (int64_t i = 0; i < size; i++)
                sums[i] += weight * line[i];
        }
        round_levels(to.bytes + y * size, sums, size);
    }
}

/* Changes at most one side. It shrinks in place, as no line is written before its last reading. */
static bool scale_to(bitmap *image, int64_t height, int64_t width)
{
    const bool across = width != image->width;
    if (!across && height == image->height)
        return true;
    const size_t channels = (size_t)image->channels;
    const bool grows = height * width > image->height * image->width;
    const bitmap scaled = {height, width, image->channels,
                           grows ? calloc(height * width, channels) : image->bytes};
    taps *all = across ? find_all_taps(image->width, width) : find_all_taps(image->height, height);
    int32_t *room = calloc((image->width + width) * channels + 2 * PIXEL_LANES, sizeof *room);
    const bool done = scaled.bytes && all && room;
    if (done && across)
        blend_pixels(scaled, *image, all, room);
    else if (done)
        blend_lines(scaled, *image, all, room);
    free(room);
    free(all);
    if (grows)
        free(image->bytes);
    *image = scaled;
    return done;
}

bool bitmap_resize(bitmap *image, int64_t height, int64_t width)
{
    return scale_to(image, image->height, width) && scale_to(image, height, width);
}
