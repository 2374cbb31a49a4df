/* The CPU's blocked kernels against their definitions, summed in double, at sizes that end within
 * every kind of tile, block and share. The build runs them once for each instruction set. */
#ifndef TEST_TRAINER_KERNELS_HARNESS_H
#define TEST_TRAINER_KERNELS_HARNESS_H

#include "../suites.h"
#include "cpu/simd/simd.h"
#include "machine/machine.h"

/* A listed case runs in two precisions, on three numbers of threads. */
enum { VARIANTS = 2 * 3 };

/* As a layer uses a kernel. */
enum { FORWARD, OF_INPUT, OF_WEIGHT, USES };

/* Of the case that has begun. */
extern machine on;
extern program *code;

/* False if the CPU has no bf16. */
bool begin_with(int threads, bool half);
/* Opens the machine for one variant of a listed case. */
bool begin(int variant);
/* Opens the machine for a case that is drawn from its number. */
bool begin_drawn(int number);
int draw(int least, int most);
/* Small sizes come up as often as large ones. */
int draw_size(int most);
/* An input's elements are random, and exact in bf16. An output's start as zeros. */
double *add_operand(tensor *out, element type, shape of, layout order, bool is_output);
double *input(tensor *out, element type, shape of);
double *output(tensor *out, element type, shape of);
/* Outputs, workspaces and scratch start as NaN, so nothing may count on what they held. A kernel
 * that may work in place is run that way too. */
void run_and_compare(double tolerance);

typedef struct {
    int64_t batch, inputs, outputs, height, width;
    window_axis window;
    int groups;
    window_axis across; /* `window` is the one down; listed cases use that for both */
} convolution;

void check_convolution(const convolution *c, int use, bool biased, bool ends, float slope);

void add_attention_tests(TCase *tests);
void add_convolution_tests(TCase *tests);
void add_openmp_tests(TCase *tests);
void add_product_tests(TCase *tests);
void add_row_tests(TCase *tests);

#endif
