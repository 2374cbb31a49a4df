/* Products of matrices that are in the cache, a tile of the result at a time in registers.
 * ../product.c, which says why it does not call oneDNN, and attention.c are built on them. */
#include "cpu/simd/vector.h"

enum {
    SHORT_TILE = 4, /* rows; two of these finish what whole tiles do not divide */
    TALL_TILE = 8,  /* for narrow results, where fewer sums would wait for each other */
    NARROW = WIDEST_TILE / 2,
    LOOKS_AHEAD = LANES >= 16, /* slower products lose more by it than their packing gains */
};

INLINE void finish_tile(const tile_product *p, vector sums[][WIDEST_TILE], int64_t row,
                        int64_t column, int height, int wide)
{
    const matrix c = matrix_from(p->c, row, column), addend = p->addend;
    const int64_t rows = p->rows - row;
    const lane_set last = first_lanes(p->columns - column - (wide - 1) * LANES);
    const bool rectifies = p->rectifies;
    FOR_EACH (i, height) {
        if (i >= rows)
            continue;
        vector line[WIDEST_TILE];
        FOR_EACH (j, wide)
            line[j] = sums[i][j];
        if (addend.first) {
            FOR_EACH (j, wide)
                line[j] += load(addend.first, (row + i) * addend.pitch + column + j * LANES,
                                j == wide - 1 ? last : ALL_LANES, false);
        }
        if (rectifies) {
            FOR_EACH (j, wide)
                line[j] = choose(is_above(broadcast(0), line[j]), broadcast(0), line[j]);
        }
        if (c.half) {
            FOR_EACH (j, wide)
                store(c.first, i * c.pitch + j * LANES, j == wide - 1 ? last : ALL_LANES, true,
                      line[j]);
        } else {
            FOR_EACH (j, wide)
                store(c.first, i * c.pitch + j * LANES, j == wide - 1 ? last : ALL_LANES, false,
                      line[j]);
        }
    }
}

INLINE void fetch_ahead(lookahead *next)
{
    for (int64_t lines = next->lines; lines > 0 && next->rows > 0; lines--) {
        prefetch(next->row, next->done, 1);
        if ((next->done += CACHE_LINE) >= next->size) {
            next->done = 0;
            next->row += next->pitch;
            next->rows--;
        }
    }
}

/* Rows past the last repeat it, and are not stored. */
INLINE void multiply_tile(const tile_product *p, int64_t row, int64_t panel, int height, int wide,
                          bool paired)
{
    const int64_t a_step = p->a_step, b_pitch = p->b.pitch, column = panel * PANEL_WIDTH;
    const char *a[TALL_TILE];
    const word *b = p->b.first + panel * p->b.panel_pitch;
    vector sums[TALL_TILE][WIDEST_TILE];
    FOR_EACH (i, height) {
        const int64_t own = smaller(row + i, p->rows - 1);
        a[i] = (const char *)p->a + own * p->a_pitch;
        FOR_EACH (j, wide)
            sums[i][j] = broadcast(0);
        prefetch(matrix_from(p->c, own, column).first, 0, wide * sizeof(vector) >> p->c.half);
    }
    const int64_t stretch = LOOKS_AHEAD ? FETCH_STEPS : p->depth;
    for (int64_t left = p->depth, at = 0; left > 0; left -= stretch) {
        for (int i = 0; LOOKS_AHEAD && p->ahead && i < LOOKAHEADS; i++)
            fetch_ahead(&p->ahead[i]);
        const word *const end = b + smaller(left, stretch) * b_pitch;
        for (; b != end; at += a_step, b += b_pitch) {
            FOR_EACH (i, height) {
                const vector factor = broadcast_word(a[i] + at);
                FOR_EACH (j, wide)
                    sums[i][j] =
                        multiply_add_words(factor, ((const vector *)b)[j], sums[i][j], paired);
            }
        }
    }
    finish_tile(p, sums, row, column, height, wide);
}

INLINE void multiply_strip(const tile_product *p, int64_t row, int height, bool paired)
{
    const int widest = height == TALL_TILE ? NARROW : WIDEST_TILE;
    for (int64_t panel = 0; panel * PANEL_WIDTH < p->columns; panel++) {
        const int64_t columns = p->columns - panel * PANEL_WIDTH;
        /* The next strip of `a` may have to come from memory. */
        for (int64_t i = 2 * panel; p->a_step == WORD_SIZE && i < smaller(2 * panel + 2, height);
             i++)
            prefetch(p->a, (row + height + i) * p->a_pitch, smaller(p->depth, 128) * 4);
        if (widest > 3 && columns > 3 * LANES)
            multiply_tile(p, row, panel, height, WIDEST_TILE, paired);
        else if (widest > 2 && columns > 2 * LANES)
            multiply_tile(p, row, panel, height, WIDEST_TILE - 1, paired);
        else if (widest > 1 && columns > LANES)
            multiply_tile(p, row, panel, height, 2, paired);
        else
            multiply_tile(p, row, panel, height, 1, paired);
    }
}

INLINE void multiply_words(const tile_product *p, bool paired)
{
    int64_t row = 0;
    for (; p->columns <= NARROW * LANES && row < p->rows; row += TALL_TILE)
        multiply_strip(p, row, TALL_TILE, paired);
    while (row < p->rows) {
        const int64_t left = p->rows - row;
        if (left > 2 * SHORT_TILE || (left > SHORT_TILE && left <= TILE_HEIGHT)) {
            multiply_strip(p, row, TILE_HEIGHT, paired);
            row += TILE_HEIGHT;
        } else {
            multiply_strip(p, row, SHORT_TILE, paired);
            row += SHORT_TILE;
        }
    }
}

void simd_multiply(const tile_product *product)
{
    if (HAS_PAIRS && product->paired)
        multiply_words(product, true);
    else
        multiply_words(product, false);
}
