/* A matrix product on our own tiles, shared among threads. Convolutions use it too. */
#ifndef TRAINER_CPU_PRODUCT_H
#define TRAINER_CPU_PRODUCT_H

#include "cpu/simd/simd.h"

enum { ROWS, COLUMNS, DEPTH, EXTENTS };

/* c = a b + bias, in the type of `a`. If that is bf16 and does not suit, `a` must be flipped. */
typedef struct {
    matrix a, b, c;
    bool a_flipped, b_flipped; /* given as its transpose */
    bool has_bias, rectifies;
    float *bias;
    int64_t sizes[EXTENTS];
    /* Each stands in for its matrix's memory, if given. One that is fetched is not flipped. */
    piece_mover *fetch_a, *fetch_b, *deliver_c;
    const void *context;

    /* What product_plan decides. */
    bool keeps_sums;
    int64_t parts[EXTENTS];  /* a thread takes one part of each */
    int64_t blocks[EXTENTS]; /* the most elements that it works on at once */
    int64_t share_size;      /* the words of scratch for each thread */
} product;

/* Whether these products are the best that the processor has for a type. */
bool product_suits(const tensor *operand);
/* Needs no addresses yet. Returns the floats of workspace. */
int64_t product_plan(product *p, int threads);
void product_run(const product *p, const device *cpu, float *workspace);

#endif
