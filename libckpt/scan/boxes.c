/* A transpose moves square tiles through vector registers. Anything else goes a row at a time. */
#include "scan/boxes.h"

#include <string.h>

enum { TILE_BYTES = 16 }; /* in a row of a tile: the vectors that every processor has */

#define COPY_EACH(size)                                                                            \
    for (uint64_t i = 0; i < length; i++)                                                          \
    memcpy(out + i * (size), in + i * from, size)

/* `from` is in bytes. */
static void copy_row(uint8_t *out, const uint8_t *in, uint64_t length, uint64_t from, size_t unit)
{
    if (from == unit)
        memcpy(out, in, length * unit);
    else if (unit == 4)
        COPY_EACH(4);
    else if (unit == 2)
        COPY_EACH(2);
    else
        COPY_EACH(unit);
}

#define INTERLEAVE_4(a, b, at) (a)[at], (b)[at], (a)[(at) + 1], (b)[(at) + 1]
#define INTERLEAVE_8(a, b, at) INTERLEAVE_4(a, b, at), INTERLEAVE_4(a, b, (at) + 2)
#define INTERLEAVE_16(a, b, at) INTERLEAVE_8(a, b, at), INTERLEAVE_8(a, b, (at) + 4)

/* Transposes a line of `count` tiles, which lie side by side in `out`. Interleaving the first half
 * of a tile's rows with the second, once for each bit of a row's number, transposes it. */
#define DEFINE_TRANSPOSE(name, type, side)                                                         \
    static void name(uint8_t *out, uint64_t to, const uint8_t *in, uint64_t from, uint64_t count)  \
    {                                                                                              \
        typedef type row __attribute__((vector_size(TILE_BYTES)));                                 \
        for (; count > 0; count--, out += TILE_BYTES, in += (side)*from) {                         \
            row rows[side], mixed[side];                                                           \
            for (size_t i = 0; i < (side); i++)                                                    \
                memcpy(&rows[i], in + i * from, TILE_BYTES);                                       \
            for (int bit = 1; bit < (side); bit *= 2) {                                            \
                for (size_t i = 0; i < (side) / 2; i++) {                                          \
                    row a = rows[i], b = rows[i + (side) / 2];                                     \
                    mixed[2 * i] = (row){INTERLEAVE_##side(a, b, 0)};                              \
                    mixed[2 * i + 1] = (row){INTERLEAVE_##side(a, b, (side) / 2)};                 \
                }                                                                                  \
                memcpy(rows, mixed, sizeof rows);                                                  \
            }                                                                                      \
            for (size_t i = 0; i < (side); i++)                                                    \
                memcpy(out + i * to, &rows[i], TILE_BYTES);                                        \
        }                                                                                          \
    }

DEFINE_TRANSPOSE(transpose_8, uint8_t, 16)
DEFINE_TRANSPOSE(transpose_16, uint16_t, 8)
DEFINE_TRANSPOSE(transpose_32, uint32_t, 4)

/* The last two dimensions, of which the first is contiguous in `in`. Returns the rows copied. */
static uint64_t copy_tiles(uint8_t *out, const uint8_t *in, const ckpt_box *box, size_t unit)
{
    int last = box->rank - 1;
    uint64_t side = TILE_BYTES / unit, rows = box->length[last - 1] / side * side,
             tiles = box->length[last] / side, rest = box->length[last] % side,
             from = box->from[last] * unit, to = box->to[last - 1] * unit;
    for (uint64_t row = 0; row < rows; row += side) {
        (unit == 4   ? transpose_32
         : unit == 2 ? transpose_16
                     : transpose_8)(out + row * to, to, in + row * unit, from, tiles);
        for (uint64_t i = row; i < row + side && rest > 0; i++)
            copy_row(out + i * to + tiles * TILE_BYTES, in + i * unit + tiles * side * from, rest,
                     from, unit);
    }
    return rows;
}

static void copy_from(uint8_t *out, const uint8_t *in, const ckpt_box *box, int dimension,
                      size_t unit)
{
    uint64_t length = box->length[dimension], from = box->from[dimension] * unit,
             to = box->to[dimension] * unit;
    if (dimension == box->rank - 1) {
        copy_row(out, in, length, from, unit);
        return;
    }
    bool transposes = dimension == box->rank - 2 && from == unit && unit <= 4;
    for (uint64_t i = transposes ? copy_tiles(out, in, box, unit) : 0; i < length; i++)
        copy_from(out + i * to, in + i * from, box, dimension + 1, unit);
}

void ckpt_box_copy(uint8_t *out, const uint8_t *in, const ckpt_box *box, size_t unit)
{
    copy_from(out, in, box, 0, unit);
}
