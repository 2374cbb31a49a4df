/* Convolutions and their two gradients, with what may be fused into them. */
#include "harness.h"

static const convolution convolutions[] = {
    {3, 16, 16, 15, 22, {3, 1, 1, 1}, 1},  {2, 13, 35, 17, 14, {3, 1, 0, 1}, 1},
    {4, 32, 64, 6, 6, {3, 1, 2, 1}, 1},    {6, 530, 70, 4, 7, {3, 1, 1, 1}, 1},
    {2, 40, 3, 16, 19, {3, 1, 1, 1}, 1},   {2, 3, 20, 21, 18, {7, 2, 3, 1}, 1},
    {5, 33, 35, 9, 12, {3, 2, 1, 1}, 1},   {3, 32, 70, 9, 8, {1, 2, 0, 1}, 1},
    {2, 70, 9, 30, 11, {1, 1, 0, 1}, 1},   {1, 1, 16, 40, 28, {3, 1, 2, 2}, 1},
    {3, 37, 37, 9, 11, {3, 1, 1, 1}, 37},  {2, 16, 16, 13, 10, {5, 2, 2, 1}, 16},
    {1, 35, 32, 9, 8, {2, 3, 3, 1}, 1},    {2, 12, 18, 7, 6, {3, 1, 1, 1}, 3},
    {2, 64, 66, 7, 6, {3, 2, 2, 3}, 2},    {1, 5, 2, 9, 8, {2, 3, 3, 1}, 1},
    {2, 33, 40, 12, 11, {1, 1, 0, 1}, 1},  {1, 150, 32, 5, 6, {3, 2, 1, 1}, 1},
    {4, 2, 4, 24, 1, {4, 2, 2, 1}, 1},     {3, 37, 60, 6, 2, {3, 3, 1, 1}, 1},
    {2, 6, 6, 5, 37, {3, 1, 2, 2}, 6},     {1, 22, 4, 5, 36, {3, 1, 2, 2}, 1},
    {1, 4, 4, 10, 88, {1, 2, 0, 1}, 1},    {4, 100, 64, 14, 9, {3, 1, 1, 1}, 1},
    {10, 64, 100, 7, 6, {3, 1, 1, 1}, 1},  {3, 101, 101, 4, 2, {7, 1, 3, 1}, 101},
    {3, 3, 35, 41, 38, {7, 2, 3, 1}, 1},   {2, 10, 66, 12, 9, {3, 2, 2, 2}, 2},
    {10, 24, 40, 14, 14, {3, 1, 1, 1}, 1}, {50, 20, 16, 7, 7, {3, 1, 1, 1}, 1},
    {20, 16, 72, 10, 5, {3, 1, 1, 1}, 1},  {30, 56, 19, 11, 13, {3, 1, 0, 1}, 1},
    {3, 34, 33, 15, 13, {3, 2, 1, 1}, 1},  {2, 33, 32, 18, 17, {4, 2, 1, 1}, 1},
};

enum { OF_BOTH = USES, CONVOLUTION_USES };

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

/* Has the input's gradient give those of the weight and the bias too, if the backend can. */
static void add_filter_gradient(kernel *job, const convolution *c, double *g, bool biased)
{
    kernel fused = *job;
    fused.kind = KERNEL_CONVOLUTION_GRADIENTS;
    if (!on.backend->supports_kernel(on.device, &fused))
        return;
    *job = fused;
    double *x = add_operand(&job->inputs[GRADIENT_SOURCE], code->compute, job->outputs->shape,
                            LAYOUT_CHANNELS_LAST, false);
    convolve(
        c, KERNEL_FILTER_GRADIENT, x,
        output(&job->outputs[GRADIENT_OF_WEIGHT], ELEMENT_FLOAT, job->inputs[IMAGE_WEIGHT].shape),
        g);
    if (!biased)
        return;
    double *bias = output(&job->outputs[GRADIENT_OF_BIAS], ELEMENT_FLOAT, (shape){1, {c->outputs}});
    for (int64_t i = 0; i < shape_count(&job->inputs->shape); i++)
        bias[i % c->outputs] += g[i];
}

void check_convolution(const convolution *c, int use, bool biased, bool ends, float slope)
{
    const bool of_both = use == OF_BOTH;
    use = of_both ? OF_INPUT : use;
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
    if (of_both)
        add_filter_gradient(&job, c, y, biased);
    program_emit(code, &job);
    run_and_compare(2e-5);
}

START_TEST(a_convolution_is_its_sums)
{
    convolution c = convolutions[_i / VARIANTS / CONVOLUTION_USES];
    const int use = _i / VARIANTS % CONVOLUTION_USES;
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

/* Many samples, and sizes around those at which tiles are sorted. */
START_TEST(a_drawn_batch_of_small_images_is_its_sums)
{
    if (!begin_drawn(_i))
        return;
    convolution c = {.batch = (int64_t)draw(1, 4) * draw(1, 12), .groups = 1};
    c.window = draw_window(true);
    c.across = draw_window(true);
    c.inputs = 11 + draw_size(80);
    c.outputs = 11 + draw_size(80);
    c.height = draw(4, 15);
    c.width = draw(4, 15);
    const bool biased = draw(0, 1), ends = draw(0, 1);
    check_convolution(&c, _i / 2 % CONVOLUTION_USES, biased, ends, 0.25f);
}

START_TEST(a_drawn_depthwise_gradient_is_its_sums)
{
    if (!begin_drawn(_i))
        return;
    convolution c = {.batch = draw(1, 3), .groups = 1 + draw_size(150)};
    c.inputs = c.outputs = c.groups;
    c.window = draw_window(false);
    c.across = draw_window(false);
    c.across.size += draw(0, 1) * 3;
    c.height = larger(reach_of(c.window), 1) + draw_size(12) - 1;
    c.width = larger(reach_of(c.across), 1) + draw_size(30) - 1;
    check_convolution(&c, OF_WEIGHT, draw(0, 1), false, 0);
}

/* Few channels under long lines, with windows that overlap, touch or leave gaps. */
START_TEST(a_drawn_first_layer_gradient_is_its_sums)
{
    if (!begin_drawn(_i))
        return;
    convolution c = {.batch = draw(1, 3), .groups = 1, .inputs = draw(1, 4)};
    c.outputs = (int64_t)16 * draw(2, 5);
    c.window = (window_axis){draw(1, 7), draw(1, 4), draw(0, 3), 1};
    c.across = (window_axis){draw(3, 7), draw(1, 4), draw(0, 3), 1};
    c.height = larger(reach_of(c.window), 1) + draw_size(12) - 1;
    c.width = draw(60, 150) * c.across.stride + draw(0, 3);
    check_convolution(&c, OF_WEIGHT, draw(0, 1), false, 0);
}

/* Too many filters to hold: two blocks of tiles, each with ragged strips and slices. */
START_TEST(a_wide_layer_of_many_tiles_is_its_sums)
{
    const window_axis w = {3, 1, 1, 1};
    const convolution c = {2, 250, 133, 3, 279, w, 1, w};
    begin_with(1, false);
    check_convolution(&c, _i, true, true, 0.25f);
}

void add_convolution_tests(TCase *tests)
{
    if (simd_best()->lanes >= 8)
        tcase_add_loop_test(tests, a_wide_layer_of_many_tiles_is_its_sums, 0, CONVOLUTION_USES);
    tcase_add_loop_test(tests, a_drawn_depthwise_gradient_is_its_sums, 0, 40);
    tcase_add_loop_test(tests, a_drawn_first_layer_gradient_is_its_sums, 0, 40);
    tcase_add_loop_test(tests, a_drawn_batch_of_small_images_is_its_sums, 0, 80);
    tcase_add_loop_test(tests, a_drawn_convolution_is_its_sums, 0, 120);
    tcase_add_loop_test(tests, a_convolution_is_its_sums, 0,
                        VARIANTS * CONVOLUTION_USES * COUNT_OF(convolutions));
}
