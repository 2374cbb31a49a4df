/* The numbers in a tar's headers. */
#include "io/tar.h"

#include "util/error.h"

enum { SIZE_AT = 124, SIZE_DIGITS = 12, SUM_AT = 148, SUM_DIGITS = 8, BINARY = 0x80 };

/* Digits between spaces, up to a NUL; UINT64_MAX for anything else. */
static uint64_t octal(const uint8_t *field, size_t width)
{
    uint64_t number = 0;
    const uint8_t *at = field, *end = field + width;
    while (at < end && *at == ' ')
        at++;
    for (; at < end && *at >= '0' && *at <= '7'; at++)
        number = 8 * number + (*at - '0');
    while (at < end && *at == ' ')
        at++;
    return at == end || !*at ? number : UINT64_MAX;
}

static int64_t sum_of(const uint8_t *header, bool is_signed)
{
    int64_t sum = 0;
    for (size_t i = 0; i < CKPT_TAR_BLOCK; i++)
        sum += i - SUM_AT < SUM_DIGITS ? ' ' : is_signed ? (int8_t)header[i] : header[i];
    return sum;
}

/* Python also reads big-endian binary after a first byte of 0x80 or 0xFF, and whatever its int()
 * does, such as "+1_7" and "0o17". Passing over all but the digits gives the same magnitude. */
bool ckpt_tar_has_checksum(const uint8_t *header)
{
    const uint8_t *field = header + SUM_AT;
    bool binary = *field == BINARY || *field == UINT8_MAX, negative = false;
    int64_t declared = *field == UINT8_MAX ? -1 : 0;
    for (size_t i = binary; i < SUM_DIGITS && (binary || field[i]); i++) {
        negative |= !binary && field[i] == '-';
        if (binary)
            declared = 256 * declared + field[i];
        else if (field[i] >= '0' && field[i] <= '7')
            declared = 8 * declared + (field[i] - '0');
    }
    declared = negative ? -declared : declared;
    return declared == sum_of(header, false) || declared == sum_of(header, true);
}

bool ckpt_tar_is_regular(const uint8_t *header)
{
    /* The mode, owner, group, size, time and device. */
    static const size_t numbers[][2] = {{100, 8},  {108, 8}, {116, 8}, {SIZE_AT, SIZE_DIGITS},
                                        {136, 12}, {329, 8}, {337, 8}};
    bool regular = octal(header + SUM_AT, SUM_DIGITS) == (uint64_t)sum_of(header, false);
    for (size_t i = 0; i < CKPT_COUNT_OF(numbers); i++)
        regular &= octal(header + numbers[i][0], numbers[i][1]) != UINT64_MAX;
    return regular;
}

uint64_t ckpt_tar_size(const uint8_t *header)
{
    return octal(header + SIZE_AT, SIZE_DIGITS);
}
