/* Reads extents at any offset, inflating them and checking their CRC-32 as the bytes pass. Each
 * thread needs its own reader. */
#ifndef CKPT_READER_H
#define CKPT_READER_H

#include "io/checksum.h"
#include "io/source.h"

/* Bytes to handle at a time, so that they are still in cache for the next stage. */
#define CKPT_PIECE ((size_t)256 << 10)

/* Zero is a valid, idle reader. */
typedef struct ckpt_reader {
    ckpt_extent *extent;   /* the one last read */
    uint64_t data_offset;  /* where its bytes start */
    ckpt_summed_run front; /* what is summed of it, unless it has `sums` */
    struct ckpt_window *window;
    struct ckpt_inflater *inflater;
    struct ckpt_piece *spare;
    struct ckpt_gathering *gathering; /* one allocation, of scan/elements.c */
    bool frugal;                      /* it is one of many, and so keeps neither of those */
    struct ckpt_reader **inner;
    size_t inner_count;
} ckpt_reader;

/* A wrong checksum does not fail the read; ckpt_reader_verify reports it. Going backwards in a
 * deflated extent starts it over. */
ckpt_status ckpt_reader_read(void *out, ckpt_reader *reader, ckpt_extent *extent, uint64_t offset,
                             size_t size, ckpt_error *err);
/* Reads whatever has not passed through yet. An extent without a checksum passes. */
ckpt_status ckpt_reader_verify(ckpt_reader *reader, ckpt_extent *extent, ckpt_error *err);
/* The reader for a provider's input number `index`, so that each input is checksummed as it passes.
 * NULL when out of memory. */
ckpt_reader *ckpt_reader_inner(ckpt_reader *reader, size_t index);
void ckpt_reader_free(ckpt_reader *reader);

/* Memory for a piece, or NULL. Vector loads from it straddle no cache lines. The reader keeps
 * those that are given back, since fresh pages cost more than the work done in them. */
void *ckpt_piece_take(ckpt_reader *reader, size_t size);
void ckpt_piece_give_back(ckpt_reader *reader, void *bytes);

/* Gives a large record `sums`. Without them, it is read again to be verified unless one reader has
 * gone through it from its start. */
void ckpt_extent_divide(ckpt_extent *record, ckpt_arena *arena);
/* Forgets which of its bytes have been summed, unless they were found wrong. */
void ckpt_extent_doubt(ckpt_extent *record);
/* Whether its parts can be read in any order, by any threads, at no extra cost. */
bool ckpt_extent_is_divisible(const ckpt_extent *extent);

#endif
