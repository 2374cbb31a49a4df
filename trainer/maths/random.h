/* Counter-based random numbers: each is a function of a key and its position, so there is no state
 * to save and any position can be reached at once. */
#ifndef TRAINER_MATHS_RANDOM_H
#define TRAINER_MATHS_RANDOM_H

#include "maths/portable.h"

#include <math.h>
#include <stdint.h>

/* Keeps the uses of one seed apart. The values decide results: never renumber them. */
typedef enum {
    RANDOM_WEIGHTS = 1,
    RANDOM_ORDER = 2,
    RANDOM_AUGMENT = 3,
    RANDOM_SYNTHETIC = 4,
    RANDOM_SAMPLING = 5,
    RANDOM_LAYERS = 16
} random_purpose;

/* Output `counter` of SplitMix64 seeded with `key`. */
MATHS_FUNCTION uint64_t random_bits(uint64_t key, uint64_t counter)
{
    uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return bits ^ (bits >> 31);
}

/* The key of one stream, such as a parameter's values or an epoch's order. */
MATHS_FUNCTION uint64_t random_key(uint64_t seed, random_purpose purpose, uint64_t stream)
{
    return random_bits(random_bits(seed, purpose), stream);
}

/* Uniform in [0, 1). Most vector units convert no 64-bit integers. */
MATHS_FUNCTION float random_uniform(uint64_t key, uint64_t counter)
{
    return (float)(int32_t)(random_bits(key, counter) >> 40) * 0x1p-24f;
}

/* 0 with chance `drop`, and else what keeps the mean. */
MATHS_FUNCTION float dropout_factor(uint64_t key, uint64_t counter, float drop)
{
    return random_uniform(key, counter) < drop ? 0.0f : 1.0f / (1.0f - drop);
}

/* Normal with mean 0 and deviation 1, by the Box-Muller transform of one output's two halves. */
MATHS_FUNCTION float random_normal(uint64_t key, uint64_t counter)
{
    uint64_t bits = random_bits(key, counter);
    float radius = sqrtf(-2.0f * logf((float)((bits >> 40) + 1) * 0x1p-24f));
    return radius * cosf((float)(bits & 0xffffff) * (6.2831853f * 0x1p-24f));
}

/* Item `index` of a shuffle of 0..count-1. A Feistel network permutes the enclosing power of four,
 * and is applied again until the result is in range. */
MATHS_FUNCTION uint64_t random_permute(uint64_t key, uint64_t index, uint64_t count)
{
    const uint64_t rounds = 8;
    int half = 2;
    while ((count - 1) >> half >> half)
        half++;
    uint64_t mask = ((uint64_t)1 << half) - 1;
    do {
        uint64_t left = index >> half, right = index & mask;
        for (uint64_t round = 0; round < rounds; round++) {
            uint64_t mixed = left ^ (random_bits(key, right * rounds + round) & mask);
            left = right;
            right = mixed;
        }
        index = left << half | right;
    } while (index >= count);
    return index;
}

#endif
