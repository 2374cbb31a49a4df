/* Matrix products, as a linear layer uses them. */
#include "harness.h"

static const struct {
    int64_t rows, columns, depth;
} products[] = {{1, 1, 1},      {7, 33, 3},     {5, 50, 17},    {205, 19, 70},
                {13, 531, 130}, {11, 70, 1101}, {8, 300, 2101}, {1030, 3, 1026}};

static void check_product(int use, int64_t m, int64_t n, int64_t k)
{
    kernel job = {KERNEL_MATMUL, .transpose = {use == OF_WEIGHT, use == FORWARD},
                  .function = use == FORWARD ? POINTWISE_RELU : POINTWISE_NONE};
    const bool *flips = job.transpose;
    const double *a =
        input(job.inputs, code->compute, (shape){2, {flips[0] ? k : m, flips[0] ? m : k}});
    const double *b =
        input(&job.inputs[1], code->compute, (shape){2, {flips[1] ? n : k, flips[1] ? k : n}});
    double *bias = use == FORWARD ? input(&job.inputs[2], ELEMENT_FLOAT, (shape){1, {n}}) : NULL;
    double *c =
        output(job.outputs, use == OF_WEIGHT ? ELEMENT_FLOAT : code->compute, (shape){2, {m, n}});
    if (bias && n > 1)
        bias[1] = NAN; /* which a rectifier must keep */
    for (int64_t at = 0; at < m * n; at++) {
        const int64_t i = at / n, j = at % n;
        for (int64_t d = 0; d < k; d++)
            c[at] += a[flips[0] ? d * m + i : i * k + d] * b[flips[1] ? j * k + d : d * n + j];
        c[at] = bias ? image_rectify((float)(c[at] + bias[j]), 0) : c[at];
    }
    program_emit(code, &job);
    run_and_compare(2e-6);
}

START_TEST(a_product_is_its_sums)
{
    const int which = _i / VARIANTS / USES;
    if (begin(_i))
        check_product(_i / VARIANTS % USES, products[which].rows, products[which].columns,
                      products[which].depth);
}

START_TEST(a_drawn_product_is_its_sums)
{
    if (!begin_drawn(_i))
        return;
    int sizes[3];
    for (int i = 0; i < 3; i++)
        sizes[i] = draw_size(i == _i / 2 / USES % 3 ? 2400 : 200);
    check_product(_i / 2 % USES, sizes[0], sizes[1], sizes[2]);
}

void add_product_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_drawn_product_is_its_sums, 0, 36);
    tcase_add_loop_test(tests, a_product_is_its_sums, 0, VARIANTS * USES * COUNT_OF(products));
}
