/* One vector of the instruction set that this file is compiled for. */
#ifndef TRAINER_CPU_SIMD_VECTOR_H
#define TRAINER_CPU_SIMD_VECTOR_H

#include "cpu/simd/simd.h"
#include "maths/elementary.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
enum { LANES = 16, WIDEST_TILE = 4 /* vectors: TILE_HEIGHT rows of them fit the registers */ };
#elif defined(__AVX2__)
enum { LANES = 8, WIDEST_TILE = 2 };
#else
enum { LANES = 4, WIDEST_TILE = 2 };
#endif

#ifdef __AVX512BF16__
enum { HAS_PAIRS = true };
#else
enum { HAS_PAIRS = false };
#endif

enum { CACHE_LINE = 64, PANEL_WIDTH = WIDEST_TILE * LANES };

/* The build names the set, so that each compilation has its own symbols. */
#define SIMD_JOIN(name, set) simd_##name##_##set
#define SIMD_EXPAND(name, set) SIMD_JOIN(name, set)
#define SIMD(name) SIMD_EXPAND(name, SIMD_SET)

#define simd_multiply SIMD(multiply)
#define simd_pack_down SIMD(pack_down)
#define simd_pack_across SIMD(pack_across)
#define simd_convert SIMD(convert)
#define simd_widen SIMD(widen)
#define simd_narrow SIMD(narrow)
#define simd_depthwise_line SIMD(depthwise_line)
#define simd_attention SIMD(attention)
#define simd_attention_scratch SIMD(attention_scratch)
#define simd_gather_patches SIMD(gather_patches)
#define simd_spread_results SIMD(spread_results)
#define simd_norm_chunk SIMD(norm_chunk)
#define simd_max_pool SIMD(max_pool)
#define simd_winograd_share SIMD(winograd_share)

void simd_multiply(const tile_product *product);
packer simd_pack_down, simd_pack_across;
void simd_convert(matrix to, matrix from, int64_t rows, int64_t columns, float factor);
void simd_widen(float *to, const uint16_t *from, int64_t count);
void simd_narrow(uint16_t *to, const float *from, int64_t count);
void simd_depthwise_line(float *sums, const device *cpu, const kernel *job, int64_t line);
cpu_loop simd_attention, simd_max_pool;
int64_t simd_attention_scratch(const kernel *job);
piece_mover simd_gather_patches, simd_spread_results;
void simd_norm_chunk(const norm *n, norm_pass kind, int64_t index);
void simd_winograd_share(const winograd_plan *plan, int64_t share, float *scratch);

/* Inlined with constant sizes and flags, and unrolled, so that arrays of vectors live in registers.
 * With a sanitizer's checks on every access, unrolling would take very long to compile. */
#define INLINE __attribute__((always_inline)) static inline
#ifdef __SANITIZE_ADDRESS__
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 36")
#endif
#define FOR_EACH(i, count) UNROLLED for (int(i) = 0; (i) < (count); (i)++)

typedef float vector __attribute__((vector_size(4 * LANES), may_alias));
typedef uint32_t vector_bits __attribute__((vector_size(4 * LANES), may_alias));

INLINE vector broadcast(float value)
{
    return value - (vector){0};
}

INLINE vector broadcast_word(const void *from)
{
    float bits;
    memcpy(&bits, from, sizeof bits);
    return broadcast(bits);
}

INLINE vector multiply_add(vector a, vector b, vector sum)
{
#if defined(__AVX512F__)
    return _mm512_fmadd_ps(a, b, sum);
#elif defined(__AVX2__)
    return _mm256_fmadd_ps(a, b, sum);
#else
    return a * b + sum;
#endif
}

INLINE vector multiply_add_words(vector a, vector b, vector sum, bool paired)
{
#ifdef __AVX512BF16__
    if (paired)
        return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#endif
    (void)paired;
    return multiply_add(a, b, sum);
}

/* ---- Choosing lane by lane ------------------------------------------------------------------- */

typedef int32_t vector_integers __attribute__((vector_size(4 * LANES)));

#ifdef __AVX512F__
typedef __mmask16 condition;
#define COMPARE(a, sign, b, code) _mm512_cmp_ps_mask(a, b, code)
#else
typedef vector_integers condition;
#define COMPARE(a, sign, b, code) ((a)sign(b))
#endif

INLINE condition is_above(vector a, vector b)
{
    return COMPARE(a, >, b, _CMP_GT_OQ);
}

INLINE condition is_at_most(vector a, vector b)
{
    return COMPARE(a, <=, b, _CMP_LE_OQ);
}

INLINE condition is_nan(vector a)
{
    return COMPARE(a, !=, a, _CMP_NEQ_UQ); /* NOLINT(misc-redundant-expression) */
}

INLINE condition has_bits_of(vector a, vector b)
{
#ifdef __AVX512F__
    return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b);
#else
    return (vector_integers)a == (vector_integers)b;
#endif
}

INLINE vector choose(condition where, vector yes, vector no)
{
#if defined(__AVX512F__)
    return _mm512_mask_blend_ps(where, no, yes);
#elif defined(__AVX2__)
    return _mm256_blendv_ps(no, yes, (__m256)where);
#else
    return (vector)((where & (condition)yes) | (~where & (condition)no));
#endif
}

/* Passes over a NaN in `next`. */
INLINE vector keep_larger(vector next, vector largest)
{
#if defined(__AVX512F__)
    return _mm512_max_ps(next, largest);
#else
    return choose(is_above(next, largest), next, largest);
#endif
}

/* As image_rectify. */
INLINE vector rectify(vector value, float slope)
{
    return choose(is_above(broadcast(0), value), value * slope, value);
}

/* ---- Memory ---------------------------------------------------------------------------------- */

/* The first few lanes of a vector. The others load as zeros, and their memory is not touched. */
#ifdef __AVX512F__
typedef __mmask16 lane_set;

INLINE lane_set first_lanes(int64_t count)
{
    return (lane_set)(count >= LANES ? 0xffff : count <= 0 ? 0 : (1u << count) - 1);
}

INLINE vector load(const void *elements, int64_t at, lane_set lanes, bool half)
{
    if (!half)
        return _mm512_maskz_loadu_ps(lanes, (const float *)elements + at);
    __m256i narrow = _mm256_maskz_loadu_epi16(lanes, (const uint16_t *)elements + at);
    return (vector)((vector_bits)_mm512_cvtepu16_epi32(narrow) << 16);
}

INLINE __m256i narrowed(vector value)
{
#ifdef __AVX512BF16__
    return (__m256i)_mm512_cvtneps_pbh(value);
#else
    vector_bits bits = (vector_bits)value, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return _mm512_cvtepi32_epi16(_mm512_mask_set1_epi32(
        (__m512i)rounded, _mm512_cmp_ps_mask(value, value, _CMP_UNORD_Q), bf16_from_float(NAN)));
#endif
}

INLINE void store(void *elements, int64_t at, lane_set lanes, bool half, vector value)
{
    if (half)
        _mm256_mask_storeu_epi16((uint16_t *)elements + at, lanes, narrowed(value));
    else
        _mm512_mask_storeu_ps((float *)elements + at, lanes, value);
}
#else
typedef int lane_set;

INLINE lane_set first_lanes(int64_t count)
{
    return count >= LANES ? LANES : count <= 0 ? 0 : (int)count;
}

/* bf16 is rare with these sets, so it shares the slow way with partial vectors. */
__attribute__((noinline, unused)) static vector load_each(const void *from, int count, bool half)
{
    vector value = {0};
    for (int i = 0; i < count; i++)
        value[i] = half ? bf16_to_float(((const uint16_t *)from)[i]) : ((const float *)from)[i];
    return value;
}

__attribute__((noinline, unused)) static void store_each(void *to, int count, bool half,
                                                         vector value)
{
    for (int i = 0; i < count; i++) {
        if (half)
            ((uint16_t *)to)[i] = bf16_from_float(value[i]);
        else
            ((float *)to)[i] = value[i];
    }
}

#ifdef __AVX2__
INLINE __m256i mask_of(lane_set lanes)
{
    _Alignas(CACHE_LINE) static const int32_t edge[2 * LANES] = {-1, -1, -1, -1, -1, -1, -1, -1};
    return _mm256_loadu_si256((const __m256i *)(edge + LANES - lanes));
}
#endif

INLINE vector load(const void *elements, int64_t at, lane_set lanes, bool half)
{
    if (half)
        return load_each((const uint16_t *)elements + at, lanes, true);
    const float *from = (const float *)elements + at;
#ifdef __AVX2__
    if (__builtin_constant_p(lanes) && lanes == LANES)
        return _mm256_loadu_ps(from);
    return _mm256_maskload_ps(from, mask_of(lanes));
#else
    return lanes < LANES ? load_each(from, lanes, false)
                         : (vector){from[0], from[1], from[2], from[3]};
#endif
}

INLINE void store(void *elements, int64_t at, lane_set lanes, bool half, vector value)
{
    if (half)
        store_each((uint16_t *)elements + at, lanes, true, value);
    else if (lanes == LANES)
        memcpy((float *)elements + at, &value, sizeof value);
    else if (lanes)
#ifdef __AVX2__
        _mm256_maskstore_ps((float *)elements + at, mask_of(lanes), value);
#else
        store_each((float *)elements + at, lanes, false, value);
#endif
}
#endif

#define ALL_LANES first_lanes(LANES)

/* Keeps the compiler from working out, and then spilling, every address that follows from one. */
INLINE const void *hidden(const void *address)
{
    __asm__("" : "+r"(address));
    return address;
}

/* Asks for memory, which need not exist. */
INLINE void prefetch(const void *base, int64_t offset, int64_t size)
{
    for (int64_t at = offset; at < offset + size; at += CACHE_LINE)
        __builtin_prefetch((const char *)base + at, 0, 2);
}

/* ---- Across lanes ---------------------------------------------------------------------------- */

/* The lower or upper halves of two vectors, a lane from each in turn. */
INLINE vector zip(vector a, vector b, bool upper)
{
#if defined(__AVX512F__)
    const vector_bits order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    return _mm512_permutex2var_ps(a, (__m512i)(order + (upper ? 8u : 0u)), b);
#elif defined(__AVX2__)
    const vector low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    return upper ? _mm256_permute2f128_ps(low, high, 0x31)
                 : _mm256_permute2f128_ps(low, high, 0x20);
#else
    return upper ? (vector){a[2], b[2], a[3], b[3]} : (vector){a[0], b[0], a[1], b[1]};
#endif
}

INLINE vector lane_numbers(void)
{
    vector numbers = broadcast(0);
    FOR_EACH (i, LANES)
        numbers[i] = (float)i;
    return numbers;
}

/* The sum of a vector's lanes, or the largest. */
INLINE float across_lanes(vector all, bool largest)
{
    FOR_EACH (round, __builtin_ctz(LANES)) {
        const vector low = zip(all, all, false), high = zip(all, all, true);
        if (largest)
            all = keep_larger(low, high);
        else
            all = low + high;
    }
    return all[0];
}

INLINE void transpose(vector square[LANES])
{
    FOR_EACH (round, __builtin_ctz(LANES)) {
        vector zipped[LANES];
        FOR_EACH (i, LANES)
            zipped[i] = zip(square[i / 2], square[i / 2 + LANES / 2], i % 2);
        FOR_EACH (i, LANES)
            square[i] = zipped[i];
    }
}

#endif
