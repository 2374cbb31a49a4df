/* Brings matrices into the forms that products read. */
#include "cpu/simd/vector.h"

enum { ROWS_AHEAD = 8 };

/* A word of two bf16 numbers from each lane. `exact` if they need no rounding. */
INLINE vector pair_up(vector first, vector second, bool exact)
{
#ifdef __AVX512BF16__
    if (!exact) {
        const vector_bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        return (vector)_mm512_permutexvar_epi16((__m512i)(lanes | (lanes + LANES) << 16),
                                                (__m512i)_mm512_cvtne2ps_pbh(second, first));
    }
#endif
    (void)exact;
    return (vector)((vector_bits)first >> 16 | (vector_bits)second);
}

/* A vector of words from a row that has `count` elements left. */
INLINE vector load_words(const void *elements, int64_t at, int64_t count, bool half, bool paired)
{
#ifdef __AVX512BF16__
    const lane_set low = first_lanes(count), high = first_lanes(count - LANES);
    if (paired && half)
        return (vector)_mm512_maskz_loadu_epi16(low | (__mmask32)high << LANES,
                                                (const uint16_t *)elements + at);
    if (paired)
        return (vector)_mm512_cvtne2ps_pbh(load(elements, at + LANES, high, false),
                                           load(elements, at, low, false));
#endif
    (void)paired;
    return load(elements, at, first_lanes(count), half);
}

INLINE vector load_step(const void *row, int64_t at, int64_t pitch, lane_set lanes, bool has_second,
                        bool half, bool paired)
{
    const vector first = load(row, at, lanes, half);
    if (!paired)
        return first;
    return pair_up(first, load(row, at + pitch, has_second ? lanes : 0, half), half);
}

INLINE void pack_down(panels to, matrix from, int64_t depth, int64_t columns, bool half,
                      bool paired)
{
    const int64_t size = half ? 2 : 4, whole = columns / LANES * LANES;
    for (int64_t k = 0; k < depth; k += 1 + paired, to.first += to.pitch) {
        const void *row = matrix_from(from, k, 0).first;
        const bool has_second = k + 1 < depth;
        for (int i = 0; i <= paired && k + ROWS_AHEAD < depth; i++)
            prefetch(row, (ROWS_AHEAD + i) * from.pitch * size, columns * size);
        word *panel = to.first;
        int64_t within = 0;
        for (int64_t column = 0; column < whole; column += LANES) {
            *(vector *)(panel + within) =
                load_step(row, column, from.pitch, ALL_LANES, has_second, half, paired);
            within += LANES;
            if (within == to.width) {
                within = 0;
                panel += to.panel_pitch;
            }
        }
        if (whole < columns)
            *(vector *)(panel + within) = load_step(
                row, whole, from.pitch, first_lanes(columns - whole), has_second, half, paired);
    }
}

INLINE void pack_across(panels to, matrix from, int64_t depth, int64_t columns, bool half,
                        bool paired)
{
    const int64_t steps = paired ? (depth + 1) / 2 : depth, size = half ? 2 : 4;
    for (int64_t column = 0; column < columns; column += LANES) {
        word *out = to.first + column / to.width * to.panel_pitch + column % to.width;
        const int64_t rows = columns - column;
        for (int64_t step = 0; step < steps; step += LANES) {
            const int64_t k = step << paired;
            const char *row = matrix_from(from, column, k).first;
            vector square[LANES];
            FOR_EACH (i, LANES) {
                square[i] = i < rows ? load_words(row, 0, depth - k, half, paired) : broadcast(0);
                prefetch(row, LANES * from.pitch * size, 1);
                row += from.pitch * size;
            }
            transpose(square);
            FOR_EACH (i, LANES)
                if (step + i < steps)
                    *(vector *)(out + (step + i) * to.pitch) = square[i];
        }
    }
}

#define FOR_EACH_FORM(pack)                                                                        \
    void simd_##pack(panels to, matrix from, int64_t depth, int64_t columns, bool paired)          \
    {                                                                                              \
        if (HAS_PAIRS && paired && from.half)                                                      \
            pack(to, from, depth, columns, true, true);                                            \
        else if (HAS_PAIRS && paired)                                                              \
            pack(to, from, depth, columns, false, true);                                           \
        else if (from.half)                                                                        \
            pack(to, from, depth, columns, true, false);                                           \
        else                                                                                       \
            pack(to, from, depth, columns, false, false);                                          \
    }

FOR_EACH_FORM(pack_down)
FOR_EACH_FORM(pack_across)

INLINE void convert(matrix to, matrix from, int64_t rows, int64_t columns, float factor,
                    bool to_half, bool half)
{
    const int64_t size = half ? 2 : 4, whole = columns / LANES * LANES;
    const lane_set last = first_lanes(columns - whole);
    for (int64_t row = 0; row < rows; row++) {
        const void *in = matrix_from(from, row, 0).first;
        void *out = matrix_from(to, row, 0).first;
        if (row + ROWS_AHEAD < rows)
            prefetch(in, ROWS_AHEAD * from.pitch * size, columns * size);
        for (int64_t i = 0; i < whole; i += LANES)
            store(out, i, ALL_LANES, to_half, load(in, i, ALL_LANES, half) * factor);
        if (last)
            store(out, whole, last, to_half, load(in, whole, last, half) * factor);
    }
}

void simd_convert(matrix to, matrix from, int64_t rows, int64_t columns, float factor)
{
    if (to.half && from.half)
        convert(to, from, rows, columns, factor, true, true);
    else if (to.half)
        convert(to, from, rows, columns, factor, true, false);
    else if (from.half)
        convert(to, from, rows, columns, factor, false, true);
    else
        convert(to, from, rows, columns, factor, false, false);
}

void simd_widen(float *to, const uint16_t *from, int64_t count)
{
    convert((matrix){to}, (matrix){(uint16_t *)from, 0, true}, 1, count, 1, false, true);
}

void simd_narrow(uint16_t *to, const float *from, int64_t count)
{
    convert((matrix){to, 0, true}, (matrix){(float *)from}, 1, count, 1, true, false);
}
