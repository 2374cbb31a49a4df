/* Packs: the neighbouring elements that one thread handles together, as fp32 whatever their type in
 * memory. A whole, aligned pack moves 16 bytes at a time, and any other one element at a time. The
 * type is chosen at run time, alike in all threads, so one kernel serves every precision. */
#ifndef GPU_KERNELS_PACKS_CUH
#define GPU_KERNELS_PACKS_CUH

#include "kernels/kernels.h"
#include "launch.cuh"
#include "maths/random.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define DEVICE_FUNCTION __device__ __forceinline__ static
#define EACH_OF_PACK(i) _Pragma("unroll") for (int i = 0; i < PACK; i++)

constexpr int PACK = 8, WARP = 32, BLOCK_THREADS = 256;
/* Enough to fill a large GPU. Work is divided further only if that needs no second pass. */
constexpr int64_t FILLING_THREADS = 1 << 18;

/* The least power of two that is at least `count`, or else `limit`. */
static inline int power_of_two(int64_t count, int limit)
{
    int power = 1;
    while (power < count && power < limit)
        power *= 2;
    return power;
}

/* Starts a row of blocks. Each has work of many bytes, so no memory holds more than a grid does. */
template <typename Work>
backend_failure launch_blocks(void (*function)(Work), int64_t blocks, int threads,
                              cudaStream_t stream, const Work &work)
{
    if (blocks > INT32_MAX)
        return "a tensor is too large for one kernel";
    return gpu_launch(function, dim3((unsigned)blocks), dim3((unsigned)threads), 0, stream, work);
}

/* Starts at least `count` threads. */
template <typename Work>
backend_failure launch_threads(void (*function)(Work), int64_t count, cudaStream_t stream,
                               const Work &work)
{
    const int threads = (int)smaller(BLOCK_THREADS, divide_up(count, WARP) * WARP);
    return launch_blocks(function, divide_up(count, threads), threads, stream, work);
}

DEVICE_FUNCTION int64_t thread_number()
{
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

/* Takes the lowest digit, in base `size`, off a number. */
DEVICE_FUNCTION int64_t take_digit(int64_t &number, int64_t size)
{
    const int64_t rest = (int64_t)((uint64_t)number / (uint64_t)size), digit = number - rest * size;
    number = rest;
    return digit;
}

/* ---- Elements -------------------------------------------------------------------------------- */

/* Indices move as their bits. An absent operand has no `first`. */
struct array {
    void *first;
    int64_t type; /* an `element`, wide enough to leave no padding */
};

static inline array array_of(const device *gpu, const tensor *of)
{
    return {gpu_address(gpu, of), of->type};
}

MATHS_FUNCTION array floats_at(const void *first)
{
    return {const_cast<void *>(first), ELEMENT_FLOAT};
}

MATHS_FUNCTION bool is_narrow(int64_t type)
{
    return type == ELEMENT_BF16 || type == ELEMENT_FP16;
}

DEVICE_FUNCTION float widened(uint32_t bits, int64_t type)
{
    __half_raw half;
    half.x = (uint16_t)bits;
    return type == ELEMENT_BF16 ? bf16_to_float((uint16_t)bits) : __half2float(half);
}

/* Two 16-bit numbers in a word, the first in its low half. */
DEVICE_FUNCTION uint32_t narrowed(float first, float second, int64_t type)
{
    if (type == ELEMENT_BF16) {
        const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
        return pair.x | (uint32_t)pair.y << 16;
    }
    const __half2_raw pair = __floats2half2_rn(first, second);
    return pair.x | (uint32_t)pair.y << 16;
}

DEVICE_FUNCTION float load_one(const array &from, int64_t at)
{
    return is_narrow(from.type) ? widened(static_cast<const uint16_t *>(from.first)[at], from.type)
                                : static_cast<const float *>(from.first)[at];
}

DEVICE_FUNCTION void store_one(const array &to, int64_t at, float value)
{
    if (is_narrow(to.type))
        static_cast<uint16_t *>(to.first)[at] = (uint16_t)narrowed(value, 0, to.type);
    else
        static_cast<float *>(to.first)[at] = value;
}

/* ---- Packs ----------------------------------------------------------------------------------- */

struct pack {
    float at[PACK];
};

/* A pack as it lies in memory. Fetching several before decoding any lets their loads overlap. */
struct raw_pack {
    uint32_t words[PACK];
};

/* How much of the pack that starts at `first` lies before `end`. */
DEVICE_FUNCTION int pack_count(int64_t first, int64_t end)
{
    return (int)larger(0, smaller(PACK, end - first));
}

DEVICE_FUNCTION pack pack_of(float value)
{
    pack all;
    EACH_OF_PACK (i)
        all.at[i] = value;
    return all;
}

DEVICE_FUNCTION bool is_aligned(const void *address)
{
    return reinterpret_cast<uintptr_t>(address) % sizeof(uint4) == 0;
}

DEVICE_FUNCTION void fetch_words(uint32_t *words, const void *from)
{
    const uint4 four = *static_cast<const uint4 *>(from);
    words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
}

DEVICE_FUNCTION void put_words(void *to, const uint32_t *words)
{
    *static_cast<uint4 *>(to) = uint4{words[0], words[1], words[2], words[3]};
}

/* `count` elements from number `at` on, `step` apart, and then zeros. */
DEVICE_FUNCTION raw_pack fetch(const array &from, int64_t at, int count, int64_t step = 1)
{
    raw_pack raw = {};
    if (count == 0)
        return raw;
    const bool whole = count == PACK && step == 1;
    if (is_narrow(from.type)) {
        const uint16_t *halves = static_cast<const uint16_t *>(from.first) + at;
        if (whole && is_aligned(halves)) {
            fetch_words(raw.words, halves);
            return raw;
        }
        EACH_OF_PACK (i)
            raw.words[i / 2] |= i < count ? (uint32_t)halves[i * step] << i % 2 * 16 : 0;
        return raw;
    }
    const uint32_t *words = static_cast<const uint32_t *>(from.first) + at;
    if (whole && is_aligned(words)) {
        fetch_words(raw.words, words);
        fetch_words(raw.words + PACK / 2, words + PACK / 2);
        return raw;
    }
    EACH_OF_PACK (i)
        raw.words[i] = i < count ? words[i * step] : 0;
    return raw;
}

DEVICE_FUNCTION pack decode(const raw_pack &raw, const array &from)
{
    pack values;
    if (from.type == ELEMENT_BF16) {
        EACH_OF_PACK (i)
            values.at[i] = widened(raw.words[i / 2] >> i % 2 * 16, ELEMENT_BF16);
    } else if (from.type == ELEMENT_FP16) {
        EACH_OF_PACK (i)
            values.at[i] = widened(raw.words[i / 2] >> i % 2 * 16, ELEMENT_FP16);
    } else {
        EACH_OF_PACK (i)
            values.at[i] = float_from_bits(raw.words[i]);
    }
    return values;
}

DEVICE_FUNCTION pack load(const array &from, int64_t at, int count, int64_t step = 1)
{
    return decode(fetch(from, at, count, step), from);
}

/* For a weight or bias, whose absence means `neutral`. */
DEVICE_FUNCTION pack load_or(const float *from, int64_t at, int count, float neutral)
{
    return from ? load(floats_at(from), at, count) : pack_of(neutral);
}

DEVICE_FUNCTION void store(const array &to, int64_t at, int count, const pack &values,
                           int64_t step = 1)
{
    if (count == 0)
        return;
    const bool whole = count == PACK && step == 1;
    raw_pack raw;
    if (is_narrow(to.type)) {
        uint16_t *halves = static_cast<uint16_t *>(to.first) + at;
#pragma unroll
        for (int i = 0; i < PACK / 2; i++)
            raw.words[i] = narrowed(values.at[2 * i], values.at[2 * i + 1], to.type);
        if (whole && is_aligned(halves))
            return put_words(halves, raw.words);
        EACH_OF_PACK (i)
            if (i < count)
                halves[i * step] = (uint16_t)(raw.words[i / 2] >> i % 2 * 16);
        return;
    }
    uint32_t *words = static_cast<uint32_t *>(to.first) + at;
    EACH_OF_PACK (i)
        raw.words[i] = float_to_bits(values.at[i]);
    if (whole && is_aligned(words)) {
        put_words(words, raw.words);
        return put_words(words + PACK / 2, raw.words + PACK / 2);
    }
    EACH_OF_PACK (i)
        if (i < count)
            words[i * step] = raw.words[i];
}

DEVICE_FUNCTION void add_to(pack &total, const pack &more)
{
    EACH_OF_PACK (i)
        total.at[i] += more.at[i];
}

/* ---- Random numbers -------------------------------------------------------------------------- */

struct random_source {
    const uint64_t *step_key;
    random_settings settings;
};

DEVICE_FUNCTION uint64_t key_of(const random_source &source)
{
    return random_bits(*source.step_key, source.settings.stream);
}

#endif
