/* CRC-32, also of a record whose bytes several threads come across in any order. */
#ifndef CKPT_CHECKSUM_H
#define CKPT_CHECKSUM_H

#include "util/arena.h"

uint32_t ckpt_crc32(uint32_t crc, const void *data, size_t size);
/* The checksum of two runs of bytes, one after the other. */
uint32_t ckpt_crc32_join(uint32_t first, uint32_t second, uint64_t second_size);

/* The checksums of the runs of a record that have been seen so far. */
typedef struct ckpt_sums ckpt_sums;

typedef struct {
    uint64_t start, end;
    uint32_t crc;
} ckpt_summed_run;

/* NULL when out of memory. */
ckpt_sums *ckpt_sums_new(ckpt_arena *arena, uint64_t size);
void ckpt_sums_forget(ckpt_sums *sums);
/* Bytes seen before are skipped. So are those that would make too many separate runs, but never
 * those that continue the front. */
void ckpt_sums_add(ckpt_sums *sums, const uint8_t *bytes, uint64_t offset, size_t size);
/* The run that starts the record. `gap_end` gets the start of the next, or the record's size. */
ckpt_summed_run ckpt_sums_front(ckpt_sums *sums, uint64_t *gap_end);

#endif
