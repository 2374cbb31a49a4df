/* Small matrix products, with a tile of the result in as many registers as the CPU has. */
#include "cpu/tiles.h"

#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

typedef float four_floats __attribute__((vector_size(16)));

/* NOLINTBEGIN(bugprone-macro-parentheses): some arguments are types or names */
// clang-format off
#define EACH(index, count) _Pragma("GCC unroll 4") for (int index = 0; index < (count); index++)

/* Defines a function that does strips of `wide` vectors from `column` on and returns its end. */
#define STRIPS(name, vector, wide, broadcast, multiply_add)                                        \
    static int64_t name(const tile_product *product, int64_t column)                               \
    {                                                                                              \
        const tile_product p = *product;                                                           \
        const int64_t strip = (wide) * (int64_t)(sizeof(vector) / sizeof(float));                  \
        for (; column + strip <= p.columns; column += strip) {                                     \
            for (int64_t row = 0; row < p.rows; row += TILE_ROWS) {                                \
                const float *a = p.a + row * p.a_pitch, *b = p.b + column;                         \
                float *c = p.c + row * p.c_pitch + column;                                         \
                vector sums[TILE_ROWS][wide];                                                      \
                EACH(i, TILE_ROWS) EACH(j, wide)                                                   \
                    sums[i][j] = p.adds ? ((vector *)(c + i * p.c_pitch))[j] : broadcast(0.0f);    \
                for (int64_t k = 0; k < p.depth; k++, a += p.a_step, b += p.b_pitch)               \
                    EACH(i, TILE_ROWS) EACH(j, wide)                                               \
                        sums[i][j] = multiply_add(broadcast(a[i * p.a_pitch]),                     \
                                                  ((const vector *)b)[j], sums[i][j]);             \
                EACH(i, TILE_ROWS) EACH(j, wide)                                                   \
                    ((vector *)(c + i * p.c_pitch))[j] = sums[i][j];                               \
            }                                                                                      \
        }                                                                                          \
        return column;                                                                             \
    }

#define PLAIN_BROADCAST(x) ((four_floats){x, x, x, x})
#define PLAIN_MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))

STRIPS(plain_strips, four_floats, 2, PLAIN_BROADCAST, PLAIN_MULTIPLY_ADD)
#ifdef __x86_64__
__attribute__((target("avx2,fma"))) STRIPS(avx2_strips, __m256, 2, _mm256_set1_ps, _mm256_fmadd_ps)
__attribute__((target("avx512f"))) STRIPS(wide_strips, __m512, 4, _mm512_set1_ps, _mm512_fmadd_ps)
__attribute__((target("avx512f"))) STRIPS(half_strips, __m512, 2, _mm512_set1_ps, _mm512_fmadd_ps)
#endif
/* NOLINTEND(bugprone-macro-parentheses) */

void tiles_multiply(const tile_product *product)
// clang-format on
{
    int64_t column = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        column = half_strips(product, wide_strips(product, column));
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        column = avx2_strips(product, column);
#endif
    plain_strips(product, column);
}

void tiles_transpose(float *to, int64_t to_pitch, const float *from, int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows; row += 4) {
        for (int64_t column = 0; column < columns; column += 4) {
            four_floats in[4];
            for (int i = 0; i < 4; i++)
                memcpy(&in[i], from + (row + i) * columns + column, sizeof *in);
            for (int i = 0; i < 4; i++) {
                four_floats out = {in[0][i], in[1][i], in[2][i], in[3][i]};
                memcpy(to + (column + i) * to_pitch + row, &out, sizeof out);
            }
        }
    }
}
