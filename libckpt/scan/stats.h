/* Statistics of a stream of numbers, in two passes: the first finds the range and the mean, which
 * the second needs for the histogram and the deviation. */
#ifndef CKPT_STATS_H
#define CKPT_STATS_H

#include "ckpt.h"

typedef struct {
    ckpt_stats *out;
    ckpt_dtype dtype; /* a float or integer type */
    bool second_pass;
    double sum, squares;
} ckpt_tally;

ckpt_tally ckpt_tally_start(ckpt_stats *out, ckpt_dtype dtype);
void ckpt_tally_add(ckpt_tally *tally, const void *elements, size_t size);
/* Ends a pass. Returns whether the numbers must be added once more. */
bool ckpt_tally_end_pass(ckpt_tally *tally);

#endif
