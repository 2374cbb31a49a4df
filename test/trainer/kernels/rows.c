/* Losses and sums over long rows, or over many. */
#include "harness.h"

/* The logits grow along the row, but for a masked start. */
START_TEST(a_loss_over_many_classes_is_its_sums)
{
    enum { ROWS = 9, CLASSES = 3331, MASKED = 1500, LABELS = 1, ROW_LOG_SUMS = 3, SLOPE };
    if (!begin(_i))
        return;
    const shape all = {2, {ROWS, CLASSES}}, each = {1, {ROWS}};
    kernel job = {KERNEL_SOFTMAX_LOSS, .as.labels.ignored_index = -100};
    double *x = input(job.inputs, code->compute, all);
    double *labels = input(&job.inputs[LABELS], ELEMENT_INDEX, each);
    kernel back = job;
    back.kind = KERNEL_SOFTMAX_LOSS_GRADIENT;
    double *losses = output(job.outputs, ELEMENT_FLOAT, each);
    double *log_sums = output(&job.outputs[1], ELEMENT_FLOAT, each);
    job.outputs[2] = program_tensor(code, ELEMENT_FLOAT, each);
    back.inputs[ROW_LOG_SUMS] = job.outputs[1];
    const double *g = input(&back.inputs[SLOPE], ELEMENT_FLOAT, each);
    double *slopes = output(back.outputs, code->compute, all);
    for (int row = 0; row < ROWS; row++, x += CLASSES, slopes += CLASSES) {
        const int label = CLASSES - 1 - 200 * row;
        double sum = 0;
        for (int i = 0; i < CLASSES; i++)
            sum += exp(x[i] = i < MASKED ? -INFINITY : ldexp(x[i], i / 1000));
        labels[row] = label;
        log_sums[row] = log(sum);
        losses[row] = log(sum) - x[label];
        for (int i = 0; i < CLASSES; i++)
            slopes[i] = g[row] * (exp(x[i]) / sum - (i == label));
    }
    program_emit(code, &job);
    program_emit(code, &back);
    run_and_compare(2e-6);
}

START_TEST(a_tall_matrix_sums_its_rows)
{
    enum { ROWS = 301, COLUMNS = 1030 };
    if (!begin(_i))
        return;
    kernel job = {KERNEL_SUM_ROWS, .scale = 0.5f};
    const double *x = input(job.inputs, code->compute, (shape){2, {ROWS, COLUMNS}});
    double *sums = output(job.outputs, ELEMENT_FLOAT, (shape){1, {COLUMNS}});
    for (int i = 0; i < ROWS * COLUMNS; i++)
        sums[i % COLUMNS] += x[i] / 2;
    program_emit(code, &job);
    run_and_compare(0); /* every sum is exact */
}

void add_row_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_loss_over_many_classes_is_its_sums, 0, VARIANTS);
    tcase_add_loop_test(tests, a_tall_matrix_sums_its_rows, 0, VARIANTS);
}
