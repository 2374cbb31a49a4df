/* The part of a convolution by Winograd's method that a thread has in hand, and its stages.
 *
 * Channels come in panels of LANES, and panels in lines of the cache. Transformed tiles lie as
 * [line][tile][SLOTS][panel], so that the transforms reach every point at a constant distance, and
 * filters as [point][panel][input]. */
#ifndef TRAINER_CPU_SIMD_WINOGRAD_PIECE_H
#define TRAINER_CPU_SIMD_WINOGRAD_PIECE_H

#include "cpu/simd/winograd_transform.h"

enum { LINE = CPU_LINE_WORDS / LANES, TILE_SIZE = SLOTS * LINE }; /* in vectors */

typedef struct {
    const winograd_plan *plan;
    vector *inputs;
    vector *filters, *outputs;  /* of a convolution */
    vector *sums, *partners;    /* of a correlation; they lie as filters and outputs do */
    int64_t first_input, depth; /* of the input's channels, in whole panels */
    int64_t first_channel, channels, panels; /* of the output */
    int64_t first_tile, tiles;
    bool follows_block;         /* so the gradients hold something already */
    bool has_sums, has_outputs; /* which the products add to */
} piece;

INLINE vector *tile_in(vector *tiles, const winograd_plan *p, int64_t panel, int64_t row)
{
    return tiles + ((uint64_t)panel / LINE * p->block + row) * TILE_SIZE + (uint64_t)panel % LINE;
}

INLINE square filter_in(vector *filters, const piece *work, int64_t point, int64_t panel,
                        int64_t input)
{
    const int64_t pitch = work->plan->filter_pitch / LANES;
    return (square){filters + point * pitch + panel * work->depth + input, SPAN * pitch, pitch};
}

#define winograd_exchange_tiles SIMD(winograd_exchange_tiles)
#define winograd_read_partners SIMD(winograd_read_partners)
#define winograd_sum_pixels SIMD(winograd_sum_pixels)
#define winograd_read_filters SIMD(winograd_read_filters)
#define winograd_write_filters SIMD(winograd_write_filters)
#define winograd_convolve SIMD(winograd_convolve)
#define winograd_correlate SIMD(winograd_correlate)

/* Writes the `finished` tiles before the block in hand, and transforms the block's inputs. */
void winograd_exchange_tiles(const piece *work, int64_t finished);
void winograd_read_partners(const piece *work);
/* Adds the block's share of g's pixels to the gradient of the bias. The first block sets it. */
void winograd_sum_pixels(float *of_bias, const piece *work);
/* Transform the filters in hand from the weight, or back into its gradient. */
void winograd_read_filters(const piece *work);
void winograd_write_filters(float *gradient, bool adds, const piece *work);
/* At every point: outputs += inputs filters; and sums += inputsᵀ partners. */
void winograd_convolve(const piece *work);
void winograd_correlate(const piece *work);

#endif
