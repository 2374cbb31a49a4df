/* Fusion, the memory plan and the CPU's handling of denormals, on hand-made programs. */
#include "cpu/cpu.h"
#include "machine/machine.h"
#include "ops/table.h"
#include "suites.h"

#include <float.h>
#include <omp.h>

static ckpt_error err;
static node only_node;
static const graph no_model = {.nodes = &only_node, .count = 1};
static const shape square = {2, {16, 16}};
static machine on;
static program *code;

static void open_machine(void)
{
    on = (machine){0};
    ASSERT_OK(machine_open(&on, "cpu", "fp32", &err));
    ASSERT_OK(machine_add_program(&code, &on, &no_model, &err));
}

static void close_machine(void)
{
    machine_close(&on);
}

static tensor fill(float value, shape of)
{
    return program_compute(code, (kernel){.kind = KERNEL_FILL, .shift = value}, of);
}

enum { UNREAD, READ_LATER, READ_BY_HOST };

START_TEST(fuses_an_activation_only_if_nothing_else_reads_its_input)
{
    tensor x = fill(1, square);
    tensor y = program_compute(code, (kernel){.kind = KERNEL_MATMUL, .inputs = {x, x}}, square);
    program_pointwise(code, POINTWISE_RELU, &y, NULL);
    program_pointwise(code, POINTWISE_ADD, &x, _i == READ_LATER ? &y : &x);
    if (_i == READ_BY_HOST)
        program_expose(code, &y);
    program_fuse(code, on.backend, on.device);
    ck_assert_uint_eq(code->kernel_count, _i == UNREAD ? 3 : 4);
}

START_TEST(overwrites_an_input_only_if_nothing_reads_it_afterwards)
{
    const tensor x = fill(-3, square);
    const tensor y = program_pointwise(code, POINTWISE_RELU, &x, NULL);
    const tensor sum = program_pointwise(code, POINTWISE_ADD, &y, _i == READ_LATER ? &x : &y);
    program_expose(code, _i == READ_BY_HOST ? &x : &sum);
    program_overwrite_inputs(code, on.backend);
    ck_assert(kernel_writes(&code->kernels[1], &x) == (_i == UNREAD));
    ck_assert(kernel_reads(&code->kernels[2], code->kernels[1].outputs));
    ck_assert(kernel_writes(&code->kernels[2], &sum) || _i == READ_BY_HOST);
}

START_TEST(overwrites_no_input_that_lies_otherwise_than_the_result)
{
    const tensor x = fill(1, square), other = fill(2, square);
    const tensor turned = tensor_permuted(&x, (int[]){1, 0});
    program_expose(code, &other);
    program_pointwise(code, POINTWISE_ADD, &other, &turned);
    program_overwrite_inputs(code, on.backend);
    ck_assert(!kernel_writes(&code->kernels[code->kernel_count - 1], &x));
}

enum { ONE_LAYER, OTHER_GRADIENT, OTHER_PADDING, WEIGHT_FROM_GRADIENT, NOT_OFFERED };

static bool offers_all(const device *cpu, const kernel *job)
{
    return cpu && job;
}

static bool offers_none(const device *cpu, const kernel *job)
{
    return !offers_all(cpu, job);
}

START_TEST(pairs_only_the_gradients_of_one_convolution)
{
    const shape image = {4, {2, 4, 8, 8}}, filters = {4, {4, 4, 3, 3}};
    const tensor x = fill(1, image), g = fill(2, image), other = fill(3, image);
    const tensor weight = fill(4, filters);
    const window_axis w = {3, 1, 1, 1};
    kernel job = {KERNEL_FILTER_GRADIENT,
                  {g, [GRADIENT_SOURCE] = x},
                  .as.image = {.groups = 1, .window = {w, w}}};
    const tensor of_weight = program_compute(code, job, filters);
    job.kind = KERNEL_TRANSPOSED_CONVOLUTION;
    job.inputs[GRADIENT_SOURCE] = (tensor){0};
    job.inputs[IMAGE_INPUT] = _i == OTHER_GRADIENT ? other : g;
    job.inputs[IMAGE_WEIGHT] = _i == WEIGHT_FROM_GRADIENT ? of_weight : weight;
    job.as.image.window[1].padding += _i == OTHER_PADDING;
    program_compute(code, job, image);
    const backend target = {.supports_kernel = _i == NOT_OFFERED ? offers_none : offers_all};
    program_fuse_images(code, &target, on.device);
    const kernel *last = &code->kernels[code->kernel_count - 1];
    ck_assert_uint_eq(code->kernel_count, _i == ONE_LAYER ? 5 : 6);
    ck_assert(kernel_writes(last, &of_weight) == (_i == ONE_LAYER));
    ck_assert(kernel_reads(last, &x) == (_i == ONE_LAYER));
}

START_TEST(a_chain_needs_two_buffers)
{
    tensor x = fill(1, square);
    for (int i = 0; i < 20; i++)
        x = program_pointwise(code, POINTWISE_RELU, &x, NULL);
    size_t end;
    ASSERT_OK(program_plan(&end, code, 128, &err));
    ck_assert_uint_eq(end, 128 + 2 * tensor_size(&x));
}

/* Kernel n writes tensor n and reads an earlier one, both at random. */
START_TEST(live_buffers_never_overlap)
{
    enum { COUNT = 60 };
    tensor made[COUNT];
    int last_read[COUNT] = {0};
    for (int n = 0; n < COUNT; n++) {
        uint64_t bits = random_bits(_i, n);
        kernel job = {.kind = KERNEL_FILL};
        if (n > 0) {
            job.inputs[0] = made[bits % n];
            last_read[bits % n] = n;
        }
        made[n] = program_compute(code, job, (shape){1, {1 + (int64_t)(bits >> 54)}});
    }
    size_t end;
    ASSERT_OK(program_plan(&end, code, 0, &err));
    for (int a = 0; a < COUNT; a++) {
        size_t start = program_offset(code, &made[a]), stop = start + tensor_size(&made[a]);
        ck_assert(start % TENSOR_ALIGNMENT == 0 && stop <= end);
        for (int b = a + 1; b <= last_read[a]; b++) {
            size_t other = program_offset(code, &made[b]);
            ck_assert(other >= stop || other + tensor_size(&made[b]) <= start);
        }
    }
}

static size_t position_of(kernel_kind kind, int nth)
{
    size_t at = 0;
    while (at < code->kernel_count && (code->kernels[at].kind != kind || nth-- > 0))
        at++;
    return at;
}

START_TEST(gradients_start_to_travel_while_the_backward_pass_goes_on)
{
    enum { LAYERS = 3, WIDTH = 256 };
    graph model = {0};
    ASSERT_OK(graph_add_input(&model, "x", &err));
    for (int i = 0; i <= LAYERS; i++) {
        phrase name = phrase_of("%d", i);
        node layer = {.name = name.text,
                      .op = i < LAYERS ? &op_linear : &op_mean,
                      .inputs = {model.count - 1},
                      .input_count = 1};
        for (int n = 0; i < LAYERS && op_linear.settings[n].key; n++)
            layer.settings.at[n].value = op_linear.settings[n].kind == SETTING_INT ? WIDTH : 1;
        ASSERT_OK(graph_add_layer(&model, &layer, NULL, &err));
    }
    ASSERT_OK(graph_add_loss(&model, model.count - 1, &err));
    ASSERT_OK(machine_add_program(&code, &on, &model, &err));
    code->share.ranks = 2;
    code->nodes[0].value = program_tensor(code, ELEMENT_FLOAT, (shape){2, {4, WIDTH}});
    int parameters[2 * LAYERS];
    size_t count = 0;
    for (int i = 0; i < model.count; i++) {
        if (model.nodes[i].kind == NODE_PARAMETER) {
            code->nodes[i].value = machine_add_state(&on, model.nodes[i].shape);
            parameters[count++] = i;
        }
    }
    ASSERT_OK(program_gradients(code, model.losses[0], parameters, count, NULL, &err));
    program_reduce_gradients(code, parameters, count);
    program_fuse(code, on.backend, on.device);
    /* Each layer has three products, but the first has no gradient for its input. */
    const size_t last_product = position_of(KERNEL_MATMUL, 3 * LAYERS - 2);
    ck_assert_uint_lt(position_of(KERNEL_ALL_REDUCE, 2 * (LAYERS - 1) - 1), last_product);
    ck_assert_uint_gt(position_of(KERNEL_AWAIT, 0), last_product);
    graph_free(&model);
}

START_TEST(attention_needs_less_memory_than_a_hundredth_of_its_scores)
{
    enum { LENGTH = 1 << 16 };
    graph model = {0};
    node weights = {NODE_PARAMETER, "x", .shape = {4, {1, 1, LENGTH, 8}}};
    node layer = {.name = "y", .op = &op_attention, .inputs = {0, 0, 0}, .input_count = 3};
    for (int i = 0; op_attention.settings[i].key; i++)
        layer.settings.at[i] = op_attention.settings[i].fallback;
    ASSERT_OK(graph_add_stored(&model, &weights, &err));
    ASSERT_OK(graph_add_layer(&model, &layer, NULL, &err));
    ASSERT_OK(machine_add_program(&code, &on, &model, &err));
    code->nodes[0].value = machine_add_state(&on, weights.shape);
    ASSERT_OK(program_forward(code, &err));
    op_call call = {code, &op_attention, &layer.settings, .result = &code->nodes[1]};
    tensor gradients[MAX_NODE_INPUTS];
    call.inputs[0] = call.inputs[1] = call.inputs[2] = call.result->gradient = code->nodes[0].value;
    op_attention.backward(gradients, &call);
    size_t total = 0; /* for one thread */
    for (const kernel *job = code->kernels; job < code->kernels + code->kernel_count; job++)
        total += (size_t)cpu_attention_scratch(job) * sizeof(float);
    for (size_t i = 0; i < code->buffer_count; i++)
        total += code->buffers[i].size;
    ck_assert_uint_lt(total, (size_t)LENGTH * LENGTH * 4 / 100);
    graph_free(&model);
}

/* Two weights are read in turn, each for a gradient, and only then updated. */
START_TEST(an_update_moves_up_to_the_last_reader_of_its_weight)
{
    const tensor weights[] = {machine_add_state(&on, square), machine_add_state(&on, square)};
    tensor first = program_pointwise(code, POINTWISE_RELU, &weights[0], NULL);
    program_pointwise(code, POINTWISE_ADD, &weights[0], &weights[0]);
    tensor second = program_pointwise(code, POINTWISE_RELU, &weights[1], NULL);
    program_accumulate(code, &weights[0], &first);
    program_accumulate(code, &weights[1], &second);
    program_fuse(code, on.backend, on.device);
    ck_assert(kernel_writes(&code->kernels[2], &weights[0]));
    ck_assert(kernel_writes(&code->kernels[4], &weights[1]));
}

START_TEST(a_conversion_is_reused_until_its_source_changes)
{
    const tensor weight = machine_add_state(&on, square);
    int copy = program_convert(code, &weight, ELEMENT_BF16, LAYOUT_ROW_MAJOR).buffer;
    ck_assert_int_eq(program_convert(code, &weight, ELEMENT_BF16, LAYOUT_ROW_MAJOR).buffer, copy);
    program_accumulate(code, &weight, &weight);
    ck_assert_int_ne(program_convert(code, &weight, ELEMENT_BF16, LAYOUT_ROW_MAJOR).buffer, copy);
}

#ifdef __x86_64__
START_TEST(every_thread_flushes_denormals_and_the_caller_does_not)
{
    enum { COUNT = 1 << 16 };
    static float sums[COUNT];
    tensor tiny = fill(FLT_MIN / 8, (shape){1, {COUNT}});
    tensor sum = program_pointwise(code, POINTWISE_ADD, &tiny, &tiny);
    program_expose(code, &sum);
    ASSERT_OK(machine_start(&on, &err));
    ASSERT_OK(machine_run(&on, code, &err));
    ASSERT_OK(machine_read(sums, &on, code, &sum, &err));
    ck_assert(sums[0] == 0 && sums[COUNT - 1] == 0);
    volatile float smallest = FLT_MIN;
    ck_assert(smallest / 2 > 0);
}
#endif

TCase *pass_tests(void)
{
    TCase *tests = tcase_create("passes");
    tcase_add_checked_fixture(tests, open_machine, close_machine);
    tcase_add_loop_test(tests, fuses_an_activation_only_if_nothing_else_reads_its_input, UNREAD,
                        READ_BY_HOST + 1);
    tcase_add_loop_test(tests, pairs_only_the_gradients_of_one_convolution, ONE_LAYER,
                        NOT_OFFERED + 1);
    tcase_add_loop_test(tests, overwrites_an_input_only_if_nothing_reads_it_afterwards, UNREAD,
                        READ_BY_HOST + 1);
    tcase_add_test(tests, overwrites_no_input_that_lies_otherwise_than_the_result);
    tcase_add_test(tests, a_chain_needs_two_buffers);
    tcase_add_test(tests, attention_needs_less_memory_than_a_hundredth_of_its_scores);
    tcase_add_test(tests, an_update_moves_up_to_the_last_reader_of_its_weight);
    tcase_add_test(tests, gradients_start_to_travel_while_the_backward_pass_goes_on);
    tcase_add_test(tests, a_conversion_is_reused_until_its_source_changes);
    tcase_add_loop_test(tests, live_buffers_never_overlap, 0, 10);
#ifdef __x86_64__
    tcase_add_test(tests, every_thread_flushes_denormals_and_the_caller_does_not);
#endif
    return tests;
}
