/* The order of a convolution's tiles: where each lies, and which points it needs. */
#ifndef TRAINER_CPU_SIMD_WINOGRAD_TILES_H
#define TRAINER_CPU_SIMD_WINOGRAD_TILES_H

#include "cpu/simd/vector.h"
#include "cpu/winograd.h"

typedef struct {
    int64_t first, end;
} interval;

/* Sorted tiles come in this order, so that the tall ones follow each other, as do the wide ones. */
typedef enum { ONLY_WIDE, WIDE_AND_TALL, ONLY_TALL, SMALL_TILE } tile_form;

/* A tile's first pixel, and the row and the column that it stops short of. */
typedef struct {
    int64_t sample, y, x, bottom, right;
    /* If sorted: its number, its form, and the number of the next that has another. */
    int64_t tile, form_end;
    tile_form form;
} corner;

INLINE bool is_tall(tile_form form)
{
    return form == WIDE_AND_TALL || form == ONLY_TALL;
}

INLINE bool is_wide(tile_form form)
{
    return form <= WIDE_AND_TALL;
}

/* Where the tiles of a form begin. */
INLINE int64_t top_of(const winograd_plan *p, tile_form form)
{
    return is_tall(form) ? 0 : p->tall * TILE;
}

INLINE int64_t left_of(const winograd_plan *p, tile_form form)
{
    return is_wide(form) ? 0 : p->wide * TILE;
}

INLINE int64_t tiles_across(const winograd_plan *p, tile_form form)
{
    return is_wide(form) ? p->wide : p->across - p->wide;
}

INLINE int64_t tiles_per_sample(const winograd_plan *p, tile_form form)
{
    return (is_tall(form) ? p->tall : p->down - p->tall) * tiles_across(p, form);
}

/* The samples whose tiles are sorted together with `tile`. The last of a part may be fewer. */
static inline interval sorted_with(const winograd_plan *p, int64_t tile)
{
    const int64_t samples = p->output.batch / p->tile_parts, own = tile / (p->down * p->across);
    const int64_t part = own - own % samples, first = own - (own - part) % p->sorted_samples;
    return (interval){first, smaller(first + p->sorted_samples, part + samples)};
}

/* Sets the bounds of a sorted tile. */
INLINE corner bounded(corner at, const winograd_plan *p)
{
    at.bottom = smaller(at.y + TILE - !is_tall(at.form), p->output.height);
    at.right = smaller(at.x + TILE - !is_wide(at.form), p->output.width);
    return at;
}

__attribute__((noinline, unused)) static corner sorted_corner(const winograd_plan *p, int64_t tile)
{
    const interval group = sorted_with(p, tile);
    const int64_t samples = group.end - group.first;
    int64_t rest = tile - group.first * p->down * p->across;
    tile_form form = ONLY_WIDE;
    for (; rest >= samples * tiles_per_sample(p, form); form++)
        rest -= samples * tiles_per_sample(p, form);
    const int64_t own = rest % tiles_per_sample(p, form);
    const corner at = {
        .sample = group.first + rest / tiles_per_sample(p, form),
        .y = top_of(p, form) + own / tiles_across(p, form) * (TILE - !is_tall(form)),
        .x = left_of(p, form) + own % tiles_across(p, form) * (TILE - !is_wide(form)),
        .tile = tile,
        .form_end = tile - rest + samples * tiles_per_sample(p, form),
        .form = form,
    };
    return bounded(at, p);
}

static inline corner corner_of(const winograd_plan *p, int64_t tile)
{
    if (p->sorted_samples)
        return sorted_corner(p, tile);
    const int64_t row = tile / p->across;
    return (corner){row / p->down, row % p->down * TILE, tile % p->across * TILE, p->output.height,
                    p->output.width};
}

INLINE corner sorted_after(corner at, const winograd_plan *p)
{
    if (++at.tile == at.form_end)
        return sorted_corner(p, at.tile);
    at.x = at.right;
    if (at.x == (is_wide(at.form) ? p->wide * TILE : p->output.width)) {
        at.x = left_of(p, at.form);
        at.y = at.bottom;
    }
    if (at.y == (is_tall(at.form) ? p->tall * TILE : p->output.height)) {
        at.y = top_of(p, at.form);
        at.sample++;
    }
    return bounded(at, p);
}

/* Unless tiles are sorted, their bounds are the image's. */
INLINE corner corner_after(corner at, const winograd_plan *p, bool sorted)
{
    if (sorted)
        return sorted_after(at, p);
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
INLINE interval tiles_needing(const winograd_plan *p, int64_t point, int64_t first, int64_t count)
{
    const bool last_row = point / SPAN == SPAN - 1, last_column = point % SPAN == SPAN - 1;
    if (!p->sorted_samples || !(last_row || last_column))
        return (interval){0, count};
    const interval group = sorted_with(p, first);
    const int64_t samples = group.end - group.first;
    const int64_t before = first - group.first * p->down * p->across;
    const int64_t start = last_row * tiles_per_sample(p, ONLY_WIDE);
    const int64_t end = p->down * p->wide + !last_column * tiles_per_sample(p, ONLY_TALL);
    const interval found = {larger(samples * start - before, 0),
                            smaller(samples * end - before, count)};
    return found.first < found.end ? found : (interval){0};
}

#endif
