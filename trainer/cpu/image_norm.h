/* A normalisation in progress: led by image_norm.c, whose passes are in simd/norm_passes.c. */
#ifndef TRAINER_CPU_IMAGE_NORM_H
#define TRAINER_CPU_IMAGE_NORM_H

#include "cpu/simd/simd.h"

/* Lines of coefficients. The result is SCALE * (source - CENTRE) + SHIFT, and the source's gradient
 * is SCALE * gradient + TILT * (source - CENTRE) + LEVEL. */
enum { CENTRE, SCALE, SHIFT, TILT, LEVEL, COEFFICIENTS };

typedef struct {
    int64_t channels, sections, pixels; /* pixels of one section */
    int64_t line, chunk;                /* in elements */
    int64_t chunks;                     /* of one section */
    int64_t group;                      /* the channels that share statistics */
} norm_tiling;

struct norm {
    norm_tiling tiles;
    const image_settings *settings;
    bool half, rectifies;
    float slope, ceiling; /* without a ceiling it is NaN, which no value reaches */
    const void *input, *addend, *result, *source;
    void *output;
    void *gated; /* holds the gradient from one pass to the next; if NULL, each pass gates it */
    const float *weight, *bias;
    float *statistics;
    double *totals;      /* two for each section and channel */
    float *coefficients; /* COEFFICIENTS lines for each section */
    float *sums;         /* two lines for each chunk */
};

static inline float *coefficients_of(const norm *n, int64_t section, int which)
{
    return n->coefficients + (section * COEFFICIENTS + which) * n->tiles.line;
}

#endif
