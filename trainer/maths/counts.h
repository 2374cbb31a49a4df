/* Arithmetic on sizes and positions. */
#ifndef TRAINER_MATHS_COUNTS_H
#define TRAINER_MATHS_COUNTS_H

#include "maths/portable.h"

#include <stddef.h>
#include <stdint.h>

MATHS_FUNCTION int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

MATHS_FUNCTION int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

MATHS_FUNCTION int64_t divide_up(int64_t count, int64_t by)
{
    return (count + by - 1) / by;
}

MATHS_FUNCTION int64_t round_up(int64_t count, int64_t by)
{
    return divide_up(count, by) * by;
}

MATHS_FUNCTION size_t align_up(size_t size, size_t alignment)
{
    return (size + alignment - 1) / alignment * alignment;
}

/* The largest power of two that divides a number above 0. */
MATHS_FUNCTION size_t lowest_bit(size_t bits)
{
    return bits & (0 - bits);
}

#endif
