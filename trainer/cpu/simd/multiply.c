/* Products of matrices that are in the cache, a tile of the result at a time in registers.
 * ../product.c, which says why it does not call oneDNN, and attention.c are built on them. */
#include "cpu/simd/vector.h"

enum {
    TALL_TILE = 8, /* rows, for narrow results, where fewer sums would wait for each other */
    NARROW = WIDEST_TILE / 2,
    LOOKS_AHEAD = LANES >= 16, /* slower products lose more by it than their packing gains */
};

/* A tile of the result, `height` rows by `wide` vectors. A `whole` one is in fp32 and reaches past
 * no edge, which spares it most of the work around its sums. All but the place are constants. */
typedef struct {
    int64_t row, panel;
    int height, wide;
    bool whole, paired;
} tile;

INLINE void finish_tile(const tile_product *p, vector sums[][WIDEST_TILE], tile t)
{
    const int64_t column = t.panel * PANEL_WIDTH, rows = t.whole ? t.height : p->rows - t.row;
    const lane_set last =
        t.whole ? ALL_LANES : first_lanes(p->columns - column - (t.wide - 1) * LANES);
    if (p->addend.first) {
        const float *addend = (const float *)p->addend.first + t.row * p->addend.pitch + column;
        FOR_EACH (i, t.height) {
            FOR_EACH (j, t.wide)
                sums[i][j] += load(addend, j * LANES, j == t.wide - 1 ? last : ALL_LANES, false);
            addend = hidden(addend + (i + 1 < rows ? p->addend.pitch : 0));
        }
    }
    if (p->rectifies) {
        FOR_EACH (i, t.height) {
            FOR_EACH (j, t.wide)
                sums[i][j] = choose(is_above(broadcast(0), sums[i][j]), broadcast(0), sums[i][j]);
        }
    }
    matrix c = matrix_from((matrix){p->c.first, p->c.pitch, !t.whole && p->c.half}, t.row, column);
    FOR_EACH (i, t.height) {
        if (i >= rows)
            continue;
        if (c.half) {
            FOR_EACH (j, t.wide)
                store(c.first, j * LANES, j == t.wide - 1 ? last : ALL_LANES, true, sums[i][j]);
        } else {
            FOR_EACH (j, t.wide)
                store(c.first, j * LANES, j == t.wide - 1 ? last : ALL_LANES, false, sums[i][j]);
        }
        c.first = (void *)hidden(matrix_from(c, 1, 0).first);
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
INLINE void multiply_tile(const tile_product *p, tile t)
{
    const int64_t a_step = p->a_step, b_pitch = p->b.pitch;
    const int64_t rows = t.whole ? t.height : p->rows - t.row;
    const bool half = !t.whole && p->c.half;
    const char *a[TALL_TILE], *c = matrix_from(p->c, t.row, t.panel * PANEL_WIDTH).first;
    const word *b = p->b.first + t.panel * p->b.panel_pitch;
    vector sums[TALL_TILE][WIDEST_TILE];
    FOR_EACH (i, t.height) {
        a[i] = hidden(i ? a[i - 1] + (i < rows ? p->a_pitch : 0)
                        : (const char *)p->a + t.row * p->a_pitch);
        FOR_EACH (j, t.wide)
            sums[i][j] = broadcast(0);
        prefetch(c, 0, t.wide * sizeof(vector) >> half);
        c = hidden(c + p->c.pitch * (half ? 2 : 4));
    }
    const int64_t stretch = LOOKS_AHEAD ? FETCH_STEPS : p->depth;
    for (int64_t left = p->depth, at = 0; left > 0; left -= stretch) {
        for (int i = 0; LOOKS_AHEAD && p->ahead && i < LOOKAHEADS; i++)
            fetch_ahead(&p->ahead[i]);
        const word *const end = b + smaller(left, stretch) * b_pitch;
        for (; b != end; at += a_step, b += b_pitch) {
            FOR_EACH (i, t.height) {
                const vector factor = broadcast_word(a[i] + at);
                FOR_EACH (j, t.wide)
                    sums[i][j] =
                        multiply_add_words(factor, ((const vector *)b)[j], sums[i][j], t.paired);
            }
        }
    }
    finish_tile(p, sums, t);
}

/* The next strip of `a` may have to come from memory. Each panel asks for two of its rows. */
INLINE void foresee_strip(const tile_product *p, int64_t row, int64_t panel, int height)
{
    for (int64_t i = 2 * panel; i < smaller(2 * panel + 2, height) && p->a_step == WORD_SIZE; i++)
        prefetch(p->a, (row + height + i) * p->a_pitch, smaller(p->depth, 128) * 4);
}

INLINE void multiply_strip(const tile_product *p, int64_t row, int height, bool paired)
{
    const int widest = height == TALL_TILE ? NARROW : WIDEST_TILE;
    const bool usual = height == TILE_HEIGHT && row + height <= p->rows && !p->c.half;
    int64_t panel = 0;
    for (; usual && (panel + 1) * PANEL_WIDTH <= p->columns; panel++) {
        foresee_strip(p, row, panel, height);
        multiply_tile(p, (tile){row, panel, height, WIDEST_TILE, true, paired});
    }
    for (; panel * PANEL_WIDTH < p->columns; panel++) {
        const int64_t columns = p->columns - panel * PANEL_WIDTH;
        foresee_strip(p, row, panel, height);
        if (widest > 3 && columns > 3 * LANES)
            multiply_tile(p, (tile){row, panel, height, WIDEST_TILE, false, paired});
        else if (widest > 2 && columns > 2 * LANES)
            multiply_tile(p, (tile){row, panel, height, WIDEST_TILE - 1, false, paired});
        else if (widest > 1 && columns > LANES)
            multiply_tile(p, (tile){row, panel, height, 2, false, paired});
        else
            multiply_tile(p, (tile){row, panel, height, 1, false, paired});
    }
}

INLINE void multiply_words(const tile_product *p, bool paired)
{
    int64_t row = 0;
    for (; p->columns <= NARROW * LANES && row < p->rows; row += TALL_TILE)
        multiply_strip(p, row, TALL_TILE, paired);
    while (row < p->rows) {
        if (!wants_short_tile(p->rows - row)) {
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
