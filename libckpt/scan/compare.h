/* Measuring how far two tensors, or two numbers, lie apart. */
#ifndef CKPT_COMPARE_H
#define CKPT_COMPARE_H

#include "core/doc.h"

typedef struct {
    double absolute, relative;
} ckpt_tolerance;

/* Whether both have data, the same number of elements, and types whose values can be compared. */
bool ckpt_tensors_comparable(const ckpt_tensor *a, const ckpt_tensor *b);
/* Streams two comparable tensors side by side, and verifies their checksums. Uses the first two
 * inner readers. */
ckpt_status ckpt_tensors_compare(ckpt_gap *out, const ckpt_tensor *a, const ckpt_tensor *b,
                                 ckpt_tolerance tolerance, ckpt_reader *reader, ckpt_error *err);
/* Whether several threads gain by each comparing a part. */
bool ckpt_tensors_are_divisible(const ckpt_tensor *a, const ckpt_tensor *b);
/* About how many bytes it takes to compare them. */
uint64_t ckpt_tensors_compare_memory(const ckpt_tensor *a, const ckpt_tensor *b);
/* Compares some of their elements, which are numbered in an order of its own. Verifies nothing. */
ckpt_status ckpt_tensors_compare_part(ckpt_gap *out, const ckpt_tensor *a, const ckpt_tensor *b,
                                      uint64_t first, uint64_t count, ckpt_tolerance tolerance,
                                      ckpt_reader *reader, ckpt_error *err);
/* Adds one pair of plain numbers or one-element tensors to the gap. False if either is neither. */
bool ckpt_numbers_compare(ckpt_gap *gap, const ckpt_value *a, const ckpt_value *b,
                          ckpt_tolerance tolerance);
void ckpt_gap_add(ckpt_gap *total, const ckpt_gap *part);

#endif
