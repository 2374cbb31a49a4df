/* The order of a convolution's tiles: where each lies, and which points it needs. */
#ifndef TRAINER_CPU_SIMD_WINOGRAD_TILES_H
#define TRAINER_CPU_SIMD_WINOGRAD_TILES_H

#include "cpu/simd/vector.h"
#include "cpu/winograd.h"

/* A tile's first pixel, the row and the column that it stops short of, and, if sorted, its number.
 */
typedef struct {
    int64_t sample, y, x, bottom, right, tile;
} corner;

typedef struct {
    int64_t first, end;
} tile_range;

/* Sorted tiles come in this order, so that the tall ones follow each other, as do the wide ones. */
typedef enum { ONLY_WIDE, WIDE_AND_TALL, ONLY_TALL, SMALL_TILE } tile_form;

INLINE bool is_tall(tile_form form)
{
    return form == WIDE_AND_TALL || form == ONLY_TALL;
}

INLINE bool is_wide(tile_form form)
{
    return form <= WIDE_AND_TALL;
}

INLINE int64_t tiles_across(const winograd_plan *p, tile_form form)
{
    return is_wide(form) ? p->wide : p->across - p->wide;
}

INLINE int64_t tiles_per_sample(const winograd_plan *p, tile_form form)
{
    return (is_tall(form) ? p->tall : p->down - p->tall) * tiles_across(p, form);
}

static corner sorted_corner(const winograd_plan *p, int64_t tile)
{
    const int64_t samples = p->output.batch / p->tile_parts, part_tiles = p->tiles / p->tile_parts;
    int64_t rest = tile % part_tiles;
    tile_form form = ONLY_WIDE;
    for (; rest >= samples * tiles_per_sample(p, form); form++)
        rest -= samples * tiles_per_sample(p, form);
    const int64_t own = rest % tiles_per_sample(p, form);
    const int64_t height = TILE - !is_tall(form), width = TILE - !is_wide(form);
    const int64_t y = !is_tall(form) * p->tall * TILE + own / tiles_across(p, form) * height;
    const int64_t x = !is_wide(form) * p->wide * TILE + own % tiles_across(p, form) * width;
    return (corner){tile / part_tiles * samples + rest / tiles_per_sample(p, form),
                    y,
                    x,
                    smaller(y + height, p->output.height),
                    smaller(x + width, p->output.width),
                    tile};
}

static corner corner_of(const winograd_plan *p, int64_t tile)
{
    if (p->sorted)
        return sorted_corner(p, tile);
    const int64_t row = tile / p->across;
    return (corner){row / p->down,    row % p->down * TILE, tile % p->across * TILE,
                    p->output.height, p->output.width,      tile};
}

/* Unless tiles are sorted, their bounds are the image's. */
INLINE corner corner_after(corner at, const winograd_plan *p, bool sorted)
{
    if (sorted)
        return sorted_corner(p, at.tile + 1);
    if ((at.x += TILE) < at.right)
        return at;
    at.x = 0;
    if ((at.y += TILE) < at.bottom)
        return at;
    at.y = 0;
    at.sample++;
    return at;
}

/* Which of `count` tiles of one part need a point, counted from `first`. Zeros if none does. */
INLINE tile_range tiles_needing(const winograd_plan *p, int64_t point, int64_t first, int64_t count)
{
    const bool last_row = point / SPAN == SPAN - 1, last_column = point % SPAN == SPAN - 1;
    if (!p->sorted || !(last_row || last_column))
        return (tile_range){0, count};
    const int64_t samples = p->output.batch / p->tile_parts;
    const int64_t before = first % (p->tiles / p->tile_parts);
    const int64_t start = last_row * tiles_per_sample(p, ONLY_WIDE);
    const int64_t end = p->down * p->wide + !last_column * tiles_per_sample(p, ONLY_TALL);
    const tile_range found = {larger(samples * start - before, 0),
                              smaller(samples * end - before, count)};
    return found.first < found.end ? found : (tile_range){0};
}

#endif
