/* Matrix products, as a linear layer uses them. */
#include "cpu/product.h"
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

/* Both of a linear layer's products read its weight, which is too large for the cache. */
START_TEST(products_round_a_large_weight_themselves)
{
    enum { SAMPLES = 7, BEFORE = 531, AFTER = 1001 };
    if (!begin(_i))
        return;
    const tensor weight = machine_add_state(&on, (shape){2, {AFTER, BEFORE}});
    tensor given;
    const double *w = input(&given, ELEMENT_FLOAT, weight.shape);
    program_copy(code, &weight, &given);
    for (int use = FORWARD; use <= OF_INPUT; use++) {
        const int64_t k = use == FORWARD ? BEFORE : AFTER, n = BEFORE + AFTER - k;
        kernel job = {KERNEL_MATMUL, .transpose = {false, use == FORWARD}};
        const double *a = input(job.inputs, code->compute, (shape){2, {SAMPLES, k}});
        double *c = output(job.outputs, ELEMENT_FLOAT, (shape){2, {SAMPLES, n}});
        job.inputs[1] = program_convert(code, &weight, code->compute, LAYOUT_ROW_MAJOR);
        for (int64_t at = 0; at < SAMPLES * n; at++)
            for (int64_t d = 0; d < k; d++)
                c[at] += a[at / n * k + d] * w[use == FORWARD ? at % n * k + d : d * n + at % n];
        program_emit(code, &job);
    }
    run_and_compare(2e-6);
    const bool copies = code->compute == ELEMENT_BF16 && !product_suits(code->kernels[2].inputs);
    ck_assert_uint_eq(code->kernel_count, 3 + copies);
}

/* A table serves an output layer and two embeddings, which look up some rows twice. */
START_TEST(the_gradients_of_a_tied_table_are_summed_in_one_place)
{
    enum { TOKENS = 9, ENTRIES = 1001, WIDTH = 35, EMBEDDINGS = 2 };
    if (!begin(_i))
        return;
    const shape table = {2, {ENTRIES, WIDTH}}, rows = {2, {TOKENS, WIDTH}};
    kernel of_layer = {KERNEL_MATMUL, .transpose = {true}};
    const double *g = input(of_layer.inputs, code->compute, (shape){2, {TOKENS, ENTRIES}});
    const double *x = input(&of_layer.inputs[1], code->compute, rows);
    tensor result, total = program_compute(code, of_layer, table);
    double *sums = output(&result, ELEMENT_FLOAT, table);
    for (int at = 0; at < ENTRIES * WIDTH; at++)
        for (int n = 0; n < TOKENS; n++)
            sums[at] += g[n * ENTRIES + at / WIDTH] * x[n * WIDTH + at % WIDTH];
    program_compute(code, (kernel){KERNEL_FILL}, table); /* the layers between */
    for (int i = 0; i < EMBEDDINGS; i++) {
        kernel job = {KERNEL_SCATTER_ROWS, .as.labels.ignored_index = -1};
        const double *slopes = input(job.inputs, code->compute, rows);
        double *indices = input(&job.inputs[1], ELEMENT_INDEX, (shape){1, {TOKENS}});
        for (int at = 0; at < TOKENS * WIDTH; at++) {
            const int entry = at / WIDTH % (5 + i) * 200;
            indices[at / WIDTH] = entry;
            sums[entry * WIDTH + at % WIDTH] += slopes[at];
        }
        const tensor own = program_compute(code, job, table);
        total = program_pointwise(code, POINTWISE_ADD, &total, &own);
    }
    program_copy(code, &result, &total);
    run_and_compare(2e-6);
    const kernel_kind kinds[] = {KERNEL_FILL, KERNEL_MATMUL, KERNEL_SCATTER_ROWS,
                                 KERNEL_SCATTER_ROWS, KERNEL_COPY};
    ck_assert_uint_eq(code->kernel_count, COUNT_OF(kinds));
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        ck_assert_int_eq(code->kernels[i].kind, kinds[i]);
}

void add_product_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_drawn_product_is_its_sums, 0, 36);
    tcase_add_loop_test(tests, a_product_is_its_sums, 0, VARIANTS * USES * COUNT_OF(products));
    tcase_add_loop_test(tests, products_round_a_large_weight_themselves, 0, VARIANTS);
    tcase_add_loop_test(tests, the_gradients_of_a_tied_table_are_summed_in_one_place, 0, VARIANTS);
}
