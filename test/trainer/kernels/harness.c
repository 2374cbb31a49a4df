/* Gives a kernel random operands, runs it, and compares its outputs with those expected. */
#include "harness.h"

#include <omp.h>
#include <stdlib.h>

/* A tensor, and its elements as they lie in memory: given for an input, expected for an output. */
typedef struct {
    tensor on_device;
    double *values;
    bool is_output;
} operand;

static const int thread_counts[VARIANTS / 2] = {1, 2, 5};

static ckpt_error err;
static node only_node;
static const graph no_model = {.nodes = &only_node, .count = 1};
machine on;
program *code;
static operand operands[KERNEL_OPERANDS];
static size_t operand_count;
static int usual_threads;

bool begin_with(int threads, bool half)
{
    usual_threads = omp_get_max_threads();
    omp_set_num_threads(threads);
    if (machine_open(&on, "cpu", half ? "bf16" : "fp32", &err) != CKPT_OK) {
        ck_assert_msg(half, "%s", err.message);
        return false;
    }
    ASSERT_OK(machine_add_program(&code, &on, &no_model, &err));
    return true;
}

bool begin(int variant)
{
    return begin_with(thread_counts[variant % VARIANTS / 2], variant % 2);
}

static uint64_t case_key, draws;

int draw(int least, int most)
{
    return least + (int)(random_bits(case_key, draws++) % (uint64_t)(most - least + 1));
}

int draw_size(int most)
{
    return draw(1, (int)larger(most >> draw(0, 4), 1));
}

bool begin_drawn(int number)
{
    static const int threads[] = {1, 3, 4, 7, 12, 24};
    case_key = (uint64_t)number;
    draws = 0;
    return begin_with(threads[draw(0, COUNT_OF(threads) - 1)], number % 2);
}

static void end(void)
{
    machine_close(&on);
    on = (machine){0};
    while (operand_count)
        free(operands[--operand_count].values);
    omp_set_num_threads(usual_threads);
    omp_set_dynamic(false);
    omp_set_max_active_levels(1);
}

double *add_operand(tensor *out, element type, shape of, layout order, bool is_output)
{
    *out = program_tensor_in(code, type, of, order);
    program_expose(code, out);
    double *values = calloc((size_t)shape_count(&of), sizeof *values);
    for (int64_t i = 0; !is_output && i < shape_count(&of); i++)
        values[i] = floorf(random_uniform(operand_count, (uint64_t)i) * 255 - 127) / 128;
    operands[operand_count++] = (operand){*out, values, is_output};
    return values;
}

double *input(tensor *out, element type, shape of)
{
    return add_operand(out, type, of, LAYOUT_ROW_MAJOR, false);
}

double *output(tensor *out, element type, shape of)
{
    return add_operand(out, type, of, LAYOUT_ROW_MAJOR, true);
}

/* Without `values`, it sends NaN. */
static void send(const tensor *to, const double *values)
{
    void *elements = malloc(tensor_size(to));
    memset(elements, 0xff, tensor_size(to));
    for (int64_t i = 0; values && i < shape_count(&to->shape); i++) {
        if (to->type == ELEMENT_BF16)
            ((uint16_t *)elements)[i] = bf16_from_float((float)values[i]);
        else if (to->type == ELEMENT_INDEX)
            ((int32_t *)elements)[i] = (int32_t)values[i];
        else
            ((float *)elements)[i] = (float)values[i];
    }
    ASSERT_OK(machine_write(&on, code, to, elements, &err));
    free(elements);
}

/* The tolerance is a share of the largest element. */
static void compare(const operand *each, double tolerance)
{
    const tensor *ours = &each->on_device;
    const bool half = ours->type == ELEMENT_BF16;
    void *elements = malloc(tensor_size(ours));
    ASSERT_OK(machine_read(elements, &on, code, ours, &err));
    double largest = 0, worst = 0;
    for (int64_t i = 0; i < shape_count(&ours->shape); i++) {
        double got = half ? bf16_to_float(((uint16_t *)elements)[i]) : ((float *)elements)[i];
        largest = fmax(largest, fabs(each->values[i]));
        worst = !isnan(got) != !isnan(each->values[i]) ? INFINITY
                                                       : fmax(worst, fabs(got - each->values[i]));
    }
    free(elements);
    ck_assert_msg(worst <= (tolerance + (half ? 0x1p-8 : 0)) * largest,
                  "operand %d is off by %g of %g", (int)(each - operands), worst, largest);
}

/* If `moved` is given, that input is sent to `place` as well. */
static void run_once(double tolerance, const tensor *moved, const tensor *place)
{
    for (size_t i = 0; i < operand_count; i++)
        send(&operands[i].on_device, operands[i].is_output ? NULL : operands[i].values);
    for (size_t i = 0; moved && i < operand_count; i++)
        if (operands[i].on_device.buffer == moved->buffer)
            send(place, operands[i].values);
    for (size_t i = 0; i < code->kernel_count; i++) {
        tensor workspace = code->kernels[i].workspace;
        workspace.buffer = 0; /* its offset is already the planned one */
        if (workspace.type)
            send(&workspace, NULL);
    }
    if (on.device->scratch)
        memset(on.device->scratch, 0xff, on.device->scratch_size * (size_t)on.device->threads);
    ASSERT_OK(machine_run(&on, code, &err));
    for (size_t i = 0; i < operand_count; i++)
        if (operands[i].is_output)
            compare(&operands[i], tolerance);
}

/* Runs a kernel with each input that its result may overwrite lying in that result's place. */
static void run_in_place(kernel *job, double tolerance)
{
    tensor place = job->outputs[0];
    place.buffer = 0; /* its offset is already the planned one */
    for (int i = 0; i < MAX_KERNEL_INPUTS; i++) {
        const tensor apart = job->inputs[i];
        if (!(on.backend->may_overwrite(job, 0) >> i & 1) || !tensors_same_form(&apart, &place))
            continue;
        job->inputs[i].offset = place.offset;
        run_once(tolerance, &apart, &place);
        job->inputs[i] = apart;
    }
}

void run_and_compare(double tolerance)
{
    ASSERT_OK(machine_start(&on, &err));
    run_once(tolerance, NULL, NULL);
    if (code->kernel_count == 1)
        run_in_place(code->kernels, tolerance);
}

TCase *kernel_tests(void)
{
    TCase *tests = tcase_create("kernels");
    tcase_add_checked_fixture(tests, NULL, end);
    add_openmp_tests(tests);
    add_product_tests(tests);
    add_convolution_tests(tests);
    add_attention_tests(tests);
    add_row_tests(tests);
    return tests;
}
