/* How a convolution by Winograd's method is cut up: made by winograd.c, followed by simd/. */
#ifndef TRAINER_CPU_WINOGRAD_H
#define TRAINER_CPU_WINOGRAD_H

#include "cpu/image.h"
#include "cpu/simd/simd.h"

enum { TAPS = 3, TILE = 4, SPAN = 6, POINTS = SPAN * SPAN };
enum {
    SLOTS = POINTS + 1
}; /* vectors for a tile: odd, so that tiles spread over the cache's sets */
enum { BLOCK_GRAIN = 2 * TILE_HEIGHT }; /* blocks hold a multiple of so many tiles */

struct winograd_plan {
    bool convolves, correlates; /* it makes an image, the gradient of the filters, or both */
    bool turned;                /* the input is g, and the output is shaped as x */
    cpu_image input, output;
    const void *partner; /* what the input is correlated with; it is shaped as the output */
    int64_t top, left;   /* padding */
    int64_t across, down, tiles;
    const float *weight, *bias;
    image_ending ending;

    /* A share is one part of the tiles with one part of the output's channels. It goes through the
     * tiles in blocks. */
    int64_t tile_parts, channel_parts, part_channels, block;
    /* It holds the transformed filters of a `slice` of the outputs and a `strip` of the inputs. If
     * that is not all of them, it is `in_strips`, and transforms them anew for each block. */
    int64_t slice, strip;
    bool in_strips;
    bool is_far; /* it holds them all, and they and a block overflow the second cache */
    /* A tile with three rows needs no last row of points, and likewise for columns. If tiles are
     * sorted by that, only so many in each direction have four, and they come first. */
    int64_t tall, wide;
    int64_t sorted_samples; /* whose tiles are sorted together; 0 if none are */
    bool is_scattered;      /* those are all of a part, and not just of a block */
    /* In floats. As far as it needs them, a share's scratch has a matrix of filters for each point,
     * one of their sums, a block of the partner's tiles, and one of the input's and the output's.
     */
    int64_t filter_pitch, share_size;
    /* Where each part of the tiles leaves its gradients: the first in the kernel's outputs, and the
     * others one after another. */
    float *of_weight, *of_bias, *more_of_weight, *more_of_bias;
};

static inline int64_t winograd_weights(const winograd_plan *p)
{
    return p->input.channels * p->output.channels * TAPS * TAPS;
}

static inline int64_t winograd_biases(const winograd_plan *p)
{
    return p->turned ? p->input.channels : p->output.channels;
}

#endif
