/* The transforms of Winograd's F(4x4, 3x3), on a vector of channels at once. */
#ifndef TRAINER_CPU_SIMD_WINOGRAD_TRANSFORM_H
#define TRAINER_CPU_SIMD_WINOGRAD_TRANSFORM_H

#include "cpu/simd/vector.h"
#include "cpu/winograd.h"

/* The points are 0, ±P, ±Q and infinity. These round a few times less than the usual 1 and 2. */
#define P 0.625f
#define Q 1.5f

typedef enum {
    INPUT_TO_POINTS,
    POINTS_TO_TILE,
    TILE_TO_POINTS,
    TAPS_TO_POINTS,
    POINTS_TO_TAPS
} map;

#define AT_ZERO (1 / (P * P * Q * Q))
#define AT_P (1 / (2 * P * P * (P * P - Q * Q)))
#define AT_Q (1 / (2 * Q * Q * (Q * Q - P * P)))

INLINE vector add_times(vector sum, float factor, vector x)
{
    return multiply_add(broadcast(factor), x, sum);
}

/* With few registers, one product for both saves copies and constants, and the sums can go to
 * adders that would stand idle. */
INLINE void plus_and_minus(vector *out, vector even, float factor, vector odd)
{
    if (LANES < 16) {
        out[0] = even + factor * odd;
        out[1] = even - factor * odd;
    } else {
        out[0] = add_times(even, factor, odd);
        out[1] = add_times(even, -factor, odd);
    }
}

INLINE void input_to_points(vector *out, const vector *in)
{
    vector even_p = add_times(in[4], -Q * Q, in[2]), odd_p = add_times(in[3], -Q * Q, in[1]);
    vector even_q = add_times(in[4], -P * P, in[2]), odd_q = add_times(in[3], -P * P, in[1]);
    out[0] = add_times(even_p, -P * P, add_times(in[2], -Q * Q, in[0]));
    plus_and_minus(out + 1, even_p, P, odd_p);
    plus_and_minus(out + 3, even_q, Q, odd_q);
    out[5] = add_times(add_times(in[5], -Q * Q, in[3]), -P * P, odd_p);
}

/* The values at the points of a polynomial with `count` coefficients. */
INLINE void evaluate(vector *out, const vector *in, int count)
{
    vector even_p = add_times(in[0], P * P, in[2]), even_q = add_times(in[0], Q * Q, in[2]);
    vector odd_p = count == TILE ? add_times(in[1], P * P, in[3]) : in[1];
    vector odd_q = count == TILE ? add_times(in[1], Q * Q, in[3]) : in[1];
    out[0] = in[0];
    plus_and_minus(out + 1, even_p, P, odd_p);
    plus_and_minus(out + 3, even_q, Q, odd_q);
    out[5] = in[count - 1];
}

/* The transpose of `evaluate`. */
INLINE void collect(vector *out, const vector *in, int count)
{
    vector even_p = in[1] + in[2], odd_p = in[1] - in[2];
    vector even_q = in[3] + in[4], odd_q = in[3] - in[4];
    out[0] = in[0] + even_p + even_q;
    out[1] = add_times(odd_p * P, Q, odd_q);
    out[2] = add_times(even_p * (P * P), Q * Q, even_q);
    out[3] = add_times(odd_p * (P * P * P), Q * Q * Q, odd_q);
    out[count - 1] += in[5];
}

/* Lagrange's denominators, which go with the filters. */
INLINE void weigh(vector *line)
{
    static const float factors[SPAN] = {AT_ZERO, AT_P, AT_P, AT_Q, AT_Q, 1};
    FOR_EACH (i, SPAN)
        line[i] *= factors[i];
}

INLINE void transform_line(vector *out, vector *in, map which)
{
    if (which == POINTS_TO_TAPS)
        weigh(in);
    if (which == INPUT_TO_POINTS)
        input_to_points(out, in);
    else if (which == POINTS_TO_TILE || which == POINTS_TO_TAPS)
        collect(out, in, which == POINTS_TO_TILE ? TILE : TAPS);
    else
        evaluate(out, in, which == TILE_TO_POINTS ? TILE : TAPS);
    if (which == TAPS_TO_POINTS)
        weigh(out);
}

/* A square of vectors in memory. */
typedef struct {
    vector *at;
    int64_t down, across;
} square;

/* Transforms the columns of a square, then its rows. */
INLINE void transform(square to, square from, map which)
{
    const int before = which == TILE_TO_POINTS ? TILE : which == TAPS_TO_POINTS ? TAPS : SPAN;
    const int after = which == POINTS_TO_TILE ? TILE : which == POINTS_TO_TAPS ? TAPS : SPAN;
    vector half[SPAN][SPAN], in[SPAN], out[SPAN];
    FOR_EACH (x, before) {
        FOR_EACH (y, before)
            in[y] = from.at[y * from.down + x * from.across];
        transform_line(out, in, which);
        FOR_EACH (y, after)
            half[y][x] = out[y];
    }
    FOR_EACH (y, after) {
        transform_line(out, half[y], which);
        FOR_EACH (x, after)
            to.at[y * to.down + x * to.across] = out[x];
    }
}

#endif
