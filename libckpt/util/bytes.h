/* Little-endian integers in file bytes. */
#ifndef CKPT_BYTES_H
#define CKPT_BYTES_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(size_t) == 8,
               "ckpt needs a 64-bit little-endian machine");

/* `size` is at most 8. */
static inline uint64_t ckpt_load_le(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

/* Returns the position after the integer. */
static inline uint8_t *ckpt_store_le(uint8_t *bytes, uint64_t value, size_t size)
{
    memcpy(bytes, &value, size);
    return bytes + size;
}

/* Reverses the bytes of each number of `unit` bytes. */
static inline void ckpt_swap_bytes(void *numbers, size_t size, size_t unit)
{
    uint8_t *bytes = numbers;
    for (size_t start = 0; start + unit <= size; start += unit)
        for (size_t low = start, high = start + unit - 1; low < high; low++, high--) {
            uint8_t kept = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = kept;
        }
}

static inline uint64_t ckpt_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

#endif
