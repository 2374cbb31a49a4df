/* The passes over an image that its normalisation takes; see ../image_norm.c. */
#include "cpu/image_norm.h"
#include "cpu/simd/vector.h"

enum { AHEAD = 2048 }; /* bytes */

/* Element `at` of the tensors, which is element `i` of a line. */
typedef struct {
    const float *map;
    int64_t at, i;
    lane_set lanes;
    bool half;
} place;

INLINE vector fetch(const void *elements, place p)
{
    prefetch(elements, p.at * (p.half ? 2 : 4) + AHEAD, 1);
    return load(elements, p.at, p.lanes, p.half);
}

INLINE vector coefficient(const norm *n, int which, place p)
{
    return load(p.map, which * n->tiles.line + p.i, p.lanes, false);
}

INLINE vector normalised(const norm *n, vector offset, place p)
{
    return multiply_add(offset, coefficient(n, SCALE, p), coefficient(n, SHIFT, p));
}

INLINE vector gated_gradient(const norm *n, vector offset, place p)
{
    vector gradient = fetch(n->input, p);
    if (n->addend)
        gradient += fetch(n->addend, p);
    if (!n->rectifies)
        return gradient;
    const vector result = n->result ? fetch(n->result, p) : normalised(n, offset, p);
    return choose(is_above(result, broadcast(0)) & ~is_at_most(broadcast(n->ceiling), result),
                  gradient, gradient * n->slope);
}

INLINE void pass_vector(const norm *n, norm_pass kind, float *sums, place p)
{
    const bool forward = kind == SUM_VALUES || kind == MAP_VALUES;
    const vector offset = fetch(forward ? n->input : n->source, p) - coefficient(n, CENTRE, p);
    if (kind == MAP_VALUES) {
        const vector ceiling = broadcast(n->ceiling);
        vector value = normalised(n, offset, p);
        if (n->addend)
            value += fetch(n->addend, p);
        value = choose(is_above(value, ceiling), ceiling, rectify(value, n->slope));
        store(n->output, p.at, p.lanes, p.half, value);
    } else if (kind == MAP_GRADIENTS) {
        vector value = n->gated ? fetch(n->gated, p) : gated_gradient(n, offset, p);
        value = multiply_add(value, coefficient(n, SCALE, p), coefficient(n, LEVEL, p));
        value = multiply_add(offset, coefficient(n, TILT, p), value);
        store(n->output, p.at, p.lanes, p.half, value);
    } else {
        const vector value = forward ? offset : gated_gradient(n, offset, p);
        if (!forward && n->gated)
            store(n->gated, p.at, p.lanes, p.half, value);
        float *products = sums + n->tiles.line;
        store(sums, p.i, p.lanes, false, load(sums, p.i, p.lanes, false) + value);
        store(products, p.i, p.lanes, false,
              multiply_add(value, offset, load(products, p.i, p.lanes, false)));
    }
}

/* Leaves a summing pass's results for each channel at the start of the chunk's two lines. */
INLINE void pass_chunk(norm n, norm_pass kind, int64_t index, bool half)
{
    const norm_tiling t = n.tiles;
    const bool summing = kind == SUM_VALUES || kind == SUM_GRADIENTS;
    const int64_t section = index / t.chunks, size = t.pixels * t.channels;
    const int64_t start = section * size + index % t.chunks * t.chunk;
    const int64_t end = smaller(start + t.chunk, (section + 1) * size);
    const float *map = coefficients_of(&n, section, 0);
    float *sums = n.sums + index * 2 * t.line;
    if (summing)
        memset(sums, 0, 2 * t.line * sizeof *sums);
    for (int64_t at = start; at < end; at += t.line) {
        const int64_t count = smaller(t.line, end - at), whole = count / LANES * LANES;
        for (int64_t i = 0; i < whole; i += LANES)
            pass_vector(&n, kind, sums, (place){map, at + i, i, ALL_LANES, half});
        if (whole < count)
            pass_vector(&n, kind, sums,
                        (place){map, at + whole, whole, first_lanes(count - whole), half});
    }
    for (float *line = sums; summing && line < sums + 2 * t.line; line += t.line)
        for (int64_t pixel = t.channels; pixel < t.line; pixel += t.channels)
            for (int64_t c = 0; c < t.channels; c++)
                line[c] += line[pixel + c];
}

INLINE void pass_chunk_as(const norm *n, norm_pass kind, int64_t index, bool half)
{
    if (kind == SUM_VALUES)
        pass_chunk(*n, SUM_VALUES, index, half);
    else if (kind == MAP_VALUES)
        pass_chunk(*n, MAP_VALUES, index, half);
    else if (kind == SUM_GRADIENTS)
        pass_chunk(*n, SUM_GRADIENTS, index, half);
    else
        pass_chunk(*n, MAP_GRADIENTS, index, half);
}

void simd_norm_chunk(const norm *n, norm_pass kind, int64_t index)
{
    if (n->half)
        pass_chunk_as(n, kind, index, true);
    else
        pass_chunk_as(n, kind, index, false);
}
