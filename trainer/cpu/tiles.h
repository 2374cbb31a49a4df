/* Small fp32 matrix products on one thread, for kernels that work on blocks held in cache. */
#ifndef TRAINER_CPU_TILES_H
#define TRAINER_CPU_TILES_H

#include <stdbool.h>
#include <stdint.h>

enum { TILE_ROWS = 4, TILE_COLUMNS = 16 };

/* c = a b, or c += a b. `rows` and `columns` are multiples of a tile's. Pitches are the floats from
 * one row to the next; `a` has one for its columns too, so it may be a transpose.
 * The rows of `b` and `c` start at multiples of 64 bytes. */
typedef struct {
    float *c;
    int64_t c_pitch;
    const float *a;
    int64_t a_pitch, a_step;
    const float *b;
    int64_t b_pitch;
    int64_t rows, columns, depth;
    bool adds;
} tile_product;

void tiles_multiply(const tile_product *product);
/* Both sizes are multiples of 4. */
void tiles_transpose(float *to, int64_t to_pitch, const float *from, int64_t rows, int64_t columns);

#endif
