/* Average pooling and interpolation, one axis at a time: each result is a weighted sum of a run of
 * neighbouring inputs. The formulas are ATen's, rounding included. */
#ifndef TRAINER_MATHS_RESAMPLE_H
#define TRAINER_MATHS_RESAMPLE_H

#include "maths/portable.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum {
    RESAMPLE_NEAREST,
    RESAMPLE_NEAREST_EXACT,
    RESAMPLE_BILINEAR,
    RESAMPLE_BICUBIC,
    RESAMPLE_ADAPTIVE,      /* the mean of a cell in an even split */
    RESAMPLE_WINDOW,        /* the mean of what a window holds of the input */
    RESAMPLE_PADDED_WINDOW, /* the same, counting padding as zeros */
} resample_mode;

typedef struct {
    resample_mode mode;
    int inputs, results;       /* the axis' length before and after */
    int size, stride, padding; /* of a window */
    float step;                /* of interpolation: the inputs from one result to the next */
    bool align_corners;
} resample_axis;

/* Positions `first` to `end` - 1. Neither falls from one result to the next. */
typedef struct {
    int first, end;
} resample_span;

MATHS_FUNCTION int resample_clamp(int position, int last)
{
    return position < 0 ? 0 : position > last ? last : position;
}

/* Where an interpolated result lies among the inputs. */
MATHS_FUNCTION float resample_source(const resample_axis *axis, int result)
{
    if (axis->mode == RESAMPLE_NEAREST || axis->align_corners)
        return axis->step * (float)result;
    float centre = axis->step * ((float)result + 0.5f);
    return axis->mode == RESAMPLE_NEAREST_EXACT ? centre : centre - 0.5f;
}

/* What a result would read if the input had no edges. */
MATHS_FUNCTION resample_span resample_reach(const resample_axis *axis, int result)
{
    resample_span span;
    if (axis->mode == RESAMPLE_ADAPTIVE) {
        int64_t inputs = axis->inputs;
        span.first = (int)(result * inputs / axis->results);
        span.end = (int)(((result + 1) * inputs + axis->results - 1) / axis->results);
    } else if (axis->mode == RESAMPLE_WINDOW || axis->mode == RESAMPLE_PADDED_WINDOW) {
        int limit = axis->inputs + axis->padding;
        span.first = result * axis->stride - axis->padding;
        span.end = resample_clamp(span.first + axis->size, limit);
    } else {
        int taps = axis->mode == RESAMPLE_BICUBIC ? 4 : axis->mode == RESAMPLE_BILINEAR ? 2 : 1;
        span.first = (int)floorf(resample_source(axis, result)) - (taps == 4);
        span.end = span.first + taps;
    }
    return span;
}

MATHS_FUNCTION resample_span resample_inputs(const resample_axis *axis, int result)
{
    resample_span span = resample_reach(axis, result);
    span.first = resample_clamp(span.first, axis->inputs - 1);
    span.end = resample_clamp(span.end - 1, axis->inputs - 1) + 1;
    return span;
}

/* Keys' cubic with a = -0.75, for distances up to 2. */
MATHS_FUNCTION float resample_cubic(float distance)
{
    const float a = -0.75f;
    if (distance <= 1.0f)
        return ((a + 2.0f) * distance - (a + 3.0f)) * distance * distance + 1.0f;
    return ((a * distance - 5.0f * a) * distance + 8.0f * a) * distance - 4.0f * a;
}

/* The share of `result` that comes from `input`, which is one of its `resample_inputs`. */
MATHS_FUNCTION float resample_weight(const resample_axis *axis, int result, int input)
{
    resample_span reach = resample_reach(axis, result);
    if (axis->mode != RESAMPLE_BILINEAR && axis->mode != RESAMPLE_BICUBIC) {
        if (axis->mode == RESAMPLE_WINDOW)
            reach = resample_inputs(axis, result);
        return 1.0f / (float)(reach.end - reach.first);
    }
    /* Taps beyond an edge read the edge. */
    float source = resample_source(axis, result), weight = 0.0f;
    for (int tap = reach.first; tap < reach.end; tap++) {
        float distance = fabsf(source - (float)tap);
        if (resample_clamp(tap, axis->inputs - 1) == input)
            weight += axis->mode == RESAMPLE_BICUBIC ? resample_cubic(distance) : 1.0f - distance;
    }
    return weight;
}

#endif
