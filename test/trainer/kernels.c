/* The CPU's blocked kernels against their definitions, summed in double, at sizes that end within
 * every kind of tile, block and share. The build runs them once for each instruction set. */
#include "cpu/simd/simd.h"
#include "machine/machine.h"
#include "suites.h"

#include <float.h>
#include <omp.h>
#include <stdlib.h>

/* A tensor, and its elements as they lie in memory: given for an input, expected for an output. */
typedef struct {
    tensor on_device;
    double *values;
    bool is_output;
} operand;

static const int thread_counts[] = {1, 2, 5};

static ckpt_error err;
static node only_node;
static const graph no_model = {.nodes = &only_node, .count = 1};
static machine on;
static program *code;
static operand operands[KERNEL_OPERANDS];
static size_t operand_count;
static int usual_threads;

enum { VARIANTS = 2 * COUNT_OF(thread_counts) };

/* False if the CPU has no bf16. */
static bool begin_with(int threads, bool half)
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

/* Opens the machine for one variant of a listed case. */
static bool begin(int variant)
{
    return begin_with(thread_counts[variant % VARIANTS / 2], variant % 2);
}

static uint64_t case_key, draws;

static int draw(int least, int most)
{
    return least + (int)(random_bits(case_key, draws++) % (uint64_t)(most - least + 1));
}

/* Small sizes come up as often as large ones. */
static int draw_size(int most)
{
    return draw(1, (int)larger(most >> draw(0, 4), 1));
}

/* Opens the machine for a case that is drawn from its number. */
static bool begin_drawn(int number)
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

/* An input's elements are random, and exact in bf16. An output's start as zeros. */
static double *add_operand(tensor *out, element type, shape of, layout order, bool is_output)
{
    *out = program_tensor_in(code, type, of, order);
    program_expose(code, out);
    double *values = calloc((size_t)shape_count(&of), sizeof *values);
    for (int64_t i = 0; !is_output && i < shape_count(&of); i++)
        values[i] = floorf(random_uniform(operand_count, (uint64_t)i) * 255 - 127) / 128;
    operands[operand_count++] = (operand){*out, values, is_output};
    return values;
}

static double *input(tensor *out, element type, shape of)
{
    return add_operand(out, type, of, LAYOUT_ROW_MAJOR, false);
}

static double *output(tensor *out, element type, shape of)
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

/* Outputs, workspaces and scratch start as NaN, so nothing may count on what they held. */
static void run_and_compare(double tolerance)
{
    ASSERT_OK(machine_start(&on, &err));
    for (size_t i = 0; i < operand_count; i++)
        send(&operands[i].on_device, operands[i].is_output ? NULL : operands[i].values);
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

/* ---- Products -------------------------------------------------------------------------------- */

static const struct {
    int64_t rows, columns, depth;
} products[] = {{1, 1, 1},      {7, 33, 3},     {5, 50, 17},    {205, 19, 70},
                {13, 531, 130}, {11, 70, 1101}, {8, 300, 2101}, {1030, 3, 1026}};

/* As a linear layer uses them. */
enum { FORWARD, OF_INPUT, OF_WEIGHT, USES };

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

/* ---- Convolutions ---------------------------------------------------------------------------- */

typedef struct {
    int64_t batch, inputs, outputs, height, width;
    window_axis window;
    int groups;
    window_axis across; /* `window` is the one down; listed cases use that for both */
} convolution;

static const convolution convolutions[] = {
    {3, 16, 16, 15, 22, {3, 1, 1, 1}, 1}, {2, 13, 35, 17, 14, {3, 1, 0, 1}, 1},
    {4, 32, 64, 6, 6, {3, 1, 2, 1}, 1},   {6, 530, 70, 4, 7, {3, 1, 1, 1}, 1},
    {2, 40, 3, 16, 19, {3, 1, 1, 1}, 1},  {2, 3, 20, 21, 18, {7, 2, 3, 1}, 1},
    {5, 33, 35, 9, 12, {3, 2, 1, 1}, 1},  {3, 32, 70, 9, 8, {1, 2, 0, 1}, 1},
    {2, 70, 9, 30, 11, {1, 1, 0, 1}, 1},  {1, 1, 16, 40, 28, {3, 1, 2, 2}, 1},
    {3, 37, 37, 9, 11, {3, 1, 1, 1}, 37}, {2, 16, 16, 13, 10, {5, 2, 2, 1}, 16},
    {1, 35, 32, 9, 8, {2, 3, 3, 1}, 1},   {2, 12, 18, 7, 6, {3, 1, 1, 1}, 3},
    {2, 64, 66, 7, 6, {3, 2, 2, 3}, 2},   {1, 5, 2, 9, 8, {2, 3, 3, 1}, 1},
    {2, 33, 40, 12, 11, {1, 1, 0, 1}, 1}, {1, 150, 32, 5, 6, {3, 2, 1, 1}, 1},
    {4, 2, 4, 24, 1, {4, 2, 2, 1}, 1},    {3, 37, 60, 6, 2, {3, 3, 1, 1}, 1},
    {2, 6, 6, 5, 37, {3, 1, 2, 2}, 6},    {1, 22, 4, 5, 36, {3, 1, 2, 2}, 1},
    {1, 4, 4, 10, 88, {1, 2, 0, 1}, 1},
};

static const kernel_kind convolution_kinds[] = {KERNEL_CONVOLUTION, KERNEL_TRANSPOSED_CONVOLUTION,
                                                KERNEL_FILTER_GRADIENT};

static int reach_of(window_axis w)
{
    return (w.size - 1) * w.dilation + 1 - 2 * w.padding;
}

static int64_t places(window_axis w, int64_t length)
{
    return (length - reach_of(w)) / w.stride + 1;
}

/* Adds one pixel's part, through one tap, to whichever of the three is the kind's result. */
static void add_tap(const convolution *c, kernel_kind kind, double *x, double *weight, double *y)
{
    const int64_t inputs = c->inputs / c->groups, taps = c->window.size * c->across.size;
    for (int64_t o = 0; o < c->outputs; o++) {
        double *own = x + o / (c->outputs / c->groups) * inputs, *w = weight + o * inputs * taps;
        for (int64_t i = 0; i < inputs; i++) {
            if (kind == KERNEL_CONVOLUTION)
                y[o] += own[i] * w[i * taps];
            else if (kind == KERNEL_TRANSPOSED_CONVOLUTION)
                own[i] += y[o] * w[i * taps];
            else
                w[i * taps] += own[i] * y[o];
        }
    }
}

static void convolve(const convolution *c, kernel_kind kind, double *x, double *weight, double *y)
{
    const window_axis v = c->window, w = c->across;
    const int64_t height = places(v, c->height), width = places(w, c->width);
    for (int64_t at = 0; at < c->batch * height * width; at++) {
        for (int tap = 0; tap < v.size * w.size; tap++) {
            int64_t row = at / width % height * v.stride - v.padding + tap / w.size * v.dilation;
            int64_t column = at % width * w.stride - w.padding + tap % w.size * w.dilation;
            int64_t pixel = (at / width / height * c->height + row) * c->width + column;
            if (row >= 0 && row < c->height && column >= 0 && column < c->width)
                add_tap(c, kind, x + pixel * c->inputs, weight + tap, y + at * c->outputs);
        }
    }
}

/* Has the kernel add an image, and then rectify or gate, as far as it can. */
static void add_ending(kernel *job, double *result, float slope)
{
    const tensor like = job->outputs[0];
    kernel fused = *job;
    const double *addend = add_operand(&fused.inputs[IMAGE_ADDEND], like.type, like.shape,
                                       LAYOUT_CHANNELS_LAST, false);
    if (on.backend->supports_kernel(on.device, &fused)) {
        *job = fused;
        for (int64_t i = 0; i < shape_count(&like.shape); i++)
            result[i] += addend[i];
    }
    fused = *job;
    fused.as.image.rectifies = true;
    fused.as.image.slope = slope;
    const double *gate = job->kind == KERNEL_CONVOLUTION
                             ? result
                             : add_operand(&fused.inputs[GRADIENT_RESULT], like.type, like.shape,
                                           LAYOUT_CHANNELS_LAST, false);
    if (on.backend->supports_kernel(on.device, &fused)) {
        *job = fused;
        for (int64_t i = 0; i < shape_count(&like.shape); i++)
            result[i] *= gate[i] > 0 ? 1 : slope;
    }
}

static void check_convolution(const convolution *c, int use, bool biased, bool ends, float slope)
{
    kernel job = {convolution_kinds[use],
                  .as.image = {.groups = c->groups, .window = {c->window, c->across}}};
    const shape before = {4, {c->batch, c->inputs, c->height, c->width}};
    const shape after = {
        4, {c->batch, c->outputs, places(c->window, c->height), places(c->across, c->width)}};
    tensor *xs[] = {job.inputs, job.outputs, &job.inputs[GRADIENT_SOURCE]};
    double *x = add_operand(xs[use], code->compute, before, LAYOUT_CHANNELS_LAST, use == OF_INPUT);
    double *y = add_operand(use == FORWARD ? job.outputs : job.inputs, code->compute, after,
                            LAYOUT_CHANNELS_LAST, use == FORWARD);
    double *weight =
        add_operand(use == OF_WEIGHT ? job.outputs : &job.inputs[IMAGE_WEIGHT], ELEMENT_FLOAT,
                    (shape){4, {c->outputs, c->inputs / c->groups, c->window.size, c->across.size}},
                    LAYOUT_ROW_MAJOR, use == OF_WEIGHT);
    convolve(c, job.kind, x, weight, y);
    if (biased && use != OF_INPUT) {
        const int64_t channels = c->outputs;
        double *bias =
            add_operand(use == OF_WEIGHT ? &job.outputs[1] : &job.inputs[IMAGE_BIAS], ELEMENT_FLOAT,
                        (shape){1, {channels}}, LAYOUT_ROW_MAJOR, use == OF_WEIGHT);
        if (use == FORWARD && channels > 1)
            bias[1] = NAN;
        for (int64_t i = 0; i < shape_count(&after); i++) {
            if (use == OF_WEIGHT)
                bias[i % channels] += y[i];
            else
                y[i] += bias[i % channels];
        }
    }
    if (ends && use != OF_WEIGHT)
        add_ending(&job, use == FORWARD ? y : x, slope);
    program_emit(code, &job);
    run_and_compare(2e-5);
}

START_TEST(a_convolution_is_its_sums)
{
    convolution c = convolutions[_i / VARIANTS / USES];
    const int use = _i / VARIANTS % USES;
    c.across = c.window;
    if (begin(_i))
        check_convolution(&c, use, true, true, _i % VARIANTS < 2 ? 0 : 0.25f);
}

static window_axis draw_window(bool for_winograd)
{
    window_axis w = {3, 1, draw(0, 2), 1};
    if (!for_winograd) {
        w.size = draw(1, 4);
        w.stride = draw(0, 1) ? 1 : draw(2, 4);
        w.padding = draw(0, 1) ? w.size / 2 : draw(0, 3);
        w.dilation = draw(0, 2) ? 1 : draw(2, 3);
    }
    return w;
}

START_TEST(a_drawn_convolution_is_its_sums)
{
    if (!begin_drawn(_i))
        return;
    const bool for_winograd = draw(0, 3) == 0;
    const int least_channels = draw(0, 1) * 31;
    convolution c = {.groups = for_winograd || draw(0, 2) ? 1 : draw(2, least_channels ? 3 : 20)};
    const int most_channels = c.groups > 1 ? 8 : 100;
    c.window = draw_window(for_winograd);
    c.across = draw(0, 1) ? c.window : draw_window(for_winograd);
    c.batch = draw(1, 4);
    c.inputs = (int64_t)c.groups * (least_channels + draw_size(most_channels));
    c.outputs = (int64_t)c.groups * (least_channels + draw_size(most_channels));
    c.height = larger(reach_of(c.window), 1) + draw_size(12) - 1 + 6 * for_winograd;
    c.width = larger(reach_of(c.across), 1) + draw_size(60) - 1 + 6 * for_winograd;
    const bool biased = draw(0, 1), ends = draw(0, 1);
    check_convolution(&c, _i / 2 % USES, biased, ends, draw(0, 1) ? 0 : 0.25f);
}

/* There are too many tiles to keep their transforms from one slice of the filters to the next. */
START_TEST(a_wide_layer_of_many_tiles_is_its_sums)
{
    const int64_t wide = 1030, slices = simd_best()->panel_width + 1;
    const window_axis w = {3, 1, 1, 1};
    const bool turned = _i % USES == OF_INPUT;
    const convolution c = {2, turned ? slices : wide, turned ? wide : slices, 3, 139, w, 1, w};
    begin_with(1, false);
    check_convolution(&c, _i % USES, true, true, 0.25f);
}

/* oneDNN does these. Its threads wait for each other, and it starts only as many as have work. */
static const convolution narrow_convolutions[] = {
    {4, 6, 3, 8, 20, {3, 1, 2, 1}, 1, {3, 1, 0, 1}},
    {4, 8, 19, 21, 1, {1, 1, 0, 1}, 1, {1, 2, 0, 1}},
};

START_TEST(openmp_may_grant_fewer_threads)
{
    omp_set_dynamic(_i & 2);
    omp_set_max_active_levels(_i & 2 ? 1 : 0);
    begin_with(24, false);
    check_convolution(&narrow_convolutions[_i % 2], OF_WEIGHT, true, false, 0);
    ck_assert_int_eq(omp_get_max_threads(), 24);
    ck_assert_int_eq(omp_get_dynamic(), _i / 2);
}

#ifdef __x86_64__
/* A save uses the same workers between two steps, and a resumed run must round alike. */
START_TEST(every_worker_still_flushes_denormals_after_a_run)
{
    begin_with(24, false);
    check_convolution(&narrow_convolutions[_i / USES], _i % USES, false, false, 0);
    int keeping = 0;
#pragma omp parallel reduction(+ : keeping)
    {
        volatile float least = FLT_MIN;
        keeping += omp_get_thread_num() > 0 && least / 2 != 0;
    }
    ck_assert_int_eq(keeping, 0);
}
#endif

/* ---- Attention ------------------------------------------------------------------------------- */

enum { QUERIES, KEYS, VALUES, MASK, RANDOM_KEY, MIXED, LOG_SUMS, UPSTREAM, HEADS = 2 };
enum { MOST_KEYS = 200 };

typedef struct {
    int64_t queries, keys, width, value_width;
    bool causal, masked;
} attention;

static const attention attentions[] = {
    {1, 1, 2, 1},     {133, 133, 64, 64, true},        {70, 45, 7, 81, true},
    {33, 150, 70, 9}, {101, 131, 16, 16, false, true}, {97, 97, 24, 24, true, true},
};

/* One query's row of each tensor, but for the keys' and values', which are its head's. */
typedef struct {
    double *of[UPSTREAM + 1], *gradients[VALUES + 1];
} query_rows;

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_times(double *sum, double factor, const double *row, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sum[i] += factor * row[i];
}

static void attend(const attention *a, query_rows r, int64_t seen, double scale)
{
    double chances[MOST_KEYS], sum = 0;
    for (int64_t k = 0; k < seen; k++)
        sum += chances[k] = exp(scale * dot(r.of[QUERIES], r.of[KEYS] + k * a->width, a->width) +
                                (r.of[MASK] ? r.of[MASK][k] : 0));
    if (sum == 0)
        return;
    *r.of[LOG_SUMS] = log(sum);
    for (int64_t k = 0; k < seen; k++)
        add_times(r.of[MIXED], chances[k] /= sum, r.of[VALUES] + k * a->value_width,
                  a->value_width);
    const double expected = dot(r.of[UPSTREAM], r.of[MIXED], a->value_width);
    for (int64_t k = 0; k < seen; k++) {
        double slope = dot(r.of[UPSTREAM], r.of[VALUES] + k * a->value_width, a->value_width);
        slope = scale * chances[k] * (slope - expected);
        add_times(r.gradients[QUERIES], slope, r.of[KEYS] + k * a->width, a->width);
        add_times(r.gradients[KEYS] + k * a->width, slope, r.of[QUERIES], a->width);
        add_times(r.gradients[VALUES] + k * a->value_width, chances[k], r.of[UPSTREAM],
                  a->value_width);
    }
}

static void check_attention(const attention *a)
{
    const int64_t widths[] = {a->width,       a->width, a->value_width, a->keys, 0,
                              a->value_width, 1,        a->value_width};
    kernel back = {KERNEL_ATTENTION_GRADIENT, .scale = 0.3f, .as.attention.causal = a->causal};
    query_rows all = {0};
    for (int i = QUERIES; i <= UPSTREAM; i++) {
        const shape of = {i == LOG_SUMS ? 3 : 4,
                          {1, HEADS, i == KEYS || i == VALUES ? a->keys : a->queries, widths[i]}};
        if (i != RANDOM_KEY && (i != MASK || a->masked))
            all.of[i] = add_operand(&back.inputs[i],
                                    i == MASK || i == LOG_SUMS ? ELEMENT_FLOAT : code->compute, of,
                                    LAYOUT_ROW_MAJOR, i == MIXED || i == LOG_SUMS);
        if (i <= VALUES)
            all.gradients[i] = output(&back.outputs[i], code->compute, of);
    }
    for (int64_t at = 0; at < HEADS * a->queries; at++) {
        query_rows own = all;
        for (int i = QUERIES; i <= UPSTREAM; i++) {
            const int64_t row = i == KEYS || i == VALUES ? at / a->queries * a->keys : at;
            own.of[i] = all.of[i] ? all.of[i] + row * widths[i] : NULL;
            if (i <= VALUES)
                own.gradients[i] += row * widths[i];
        }
        /* Queries see more keys and then fewer, and some see none. */
        for (int64_t k = at % 83; a->masked && k < a->keys; k++)
            own.of[MASK][k] = -INFINITY;
        attend(a, own, a->causal ? smaller(at % a->queries + 1, a->keys) : a->keys, back.scale);
    }
    kernel job = {KERNEL_ATTENTION, .outputs = {back.inputs[MIXED], back.inputs[LOG_SUMS]},
                  .scale = back.scale, .as = back.as};
    memcpy(job.inputs, back.inputs, RANDOM_KEY * sizeof *job.inputs);
    program_emit(code, &job);
    program_emit(code, &back);
    run_and_compare(code->compute == ELEMENT_BF16 ? 1e-2 : 1e-5);
}

START_TEST(attention_is_its_sums)
{
    if (begin(_i))
        check_attention(&attentions[_i / VARIANTS]);
}

START_TEST(drawn_attention_is_its_sums)
{
    if (!begin_drawn(_i))
        return;
    attention a = {.causal = _i & 2, .masked = _i & 4};
    a.queries = draw_size(MOST_KEYS);
    a.keys = draw_size(MOST_KEYS);
    a.width = draw_size(100);
    a.value_width = draw_size(100);
    check_attention(&a);
}

/* ---- Long rows ------------------------------------------------------------------------------- */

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

TCase *kernel_tests(void)
{
    TCase *tests = tcase_create("kernels");
    tcase_add_checked_fixture(tests, NULL, end);
#ifdef __x86_64__
    tcase_add_loop_test(tests, every_worker_still_flushes_denormals_after_a_run, 0,
                        USES * COUNT_OF(narrow_convolutions));
#endif
    if (simd_best()->lanes == 8) /* wider vectors take the same path, at four times the size */
        tcase_add_loop_test(tests, a_wide_layer_of_many_tiles_is_its_sums, 0, USES);
    tcase_add_loop_test(tests, openmp_may_grant_fewer_threads, 0, 4);
    tcase_add_loop_test(tests, a_drawn_product_is_its_sums, 0, 36);
    tcase_add_loop_test(tests, a_drawn_convolution_is_its_sums, 0, 120);
    tcase_add_loop_test(tests, drawn_attention_is_its_sums, 0, 24);
    tcase_add_loop_test(tests, a_product_is_its_sums, 0, VARIANTS * USES * COUNT_OF(products));
    tcase_add_loop_test(tests, a_convolution_is_its_sums, 0,
                        VARIANTS * USES * COUNT_OF(convolutions));
    tcase_add_loop_test(tests, attention_is_its_sums, 0, VARIANTS * COUNT_OF(attentions));
    tcase_add_loop_test(tests, a_loss_over_many_classes_is_its_sums, 0, VARIANTS);
    tcase_add_loop_test(tests, a_tall_matrix_sums_its_rows, 0, VARIANTS);
    return tests;
}
