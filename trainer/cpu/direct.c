/* Convolutions of any window, and both their gradients, as matrix products. A row of one operand is
 * the patch of input that one pixel of the result sees; it is gathered a block at a time.
 *
 * It takes only what oneDNN 2.6 gets wrong or does more slowly: the gradients of filters, single
 * taps, results that are added to or gated, for which oneDNN would need a further pass, and
 * large strided layers where there is no AVX-512.
 *
 * With a stride, each tap of a transposed convolution reaches only every so many pixels. Those that
 * share their taps are a phase, and each phase is a plain convolution and a product of its own. */
#include "cpu/direct.h"
#include "cpu/product.h"

enum { MIN_CHANNELS = 32 /* of a group */, LONG_PATCH = 128, MANY_PIXELS = 128 };

/* One group, in one phase. */
typedef struct {
    const kernel *job;
    patch_plan patches;
    product sums;
    int64_t outputs, taps;
    bool reorders; /* the weight, from [output][input][tap] to [output][tap][input] */
} pass;

static int64_t phases_along(const kernel *job, int axis)
{
    const int64_t length = job->outputs->shape.sizes[IMAGE_HEIGHT + axis];
    return job->kind == KERNEL_TRANSPOSED_CONVOLUTION
               ? smaller(job->as.image.window[axis].stride, length)
               : 1;
}

static int64_t passes_of(const kernel *job)
{
    return job->as.image.groups * phases_along(job, 0) * phases_along(job, 1);
}

/* The phase's taps are taken from the last to the first, so that they go forward in the input. */
static patch_axis transposed_axis(window_axis w, int64_t length, int64_t phase)
{
    patch_axis axis = {divide_up(length - phase, w.stride), .stride = 1, .gap = 1,
                       .first_result = phase, .result_stride = w.stride};
    for (int64_t tap = w.size - 1; tap >= 0; tap--) {
        const int64_t reach = phase + w.padding - tap * w.dilation;
        if (reach % w.stride != 0)
            continue;
        if (axis.taps == 0) {
            axis.first = reach / w.stride;
            axis.first_weight = tap;
        } else if (axis.taps == 1) {
            axis.gap = reach / w.stride - axis.first;
            axis.weight_stride = tap - axis.first_weight;
        }
        axis.taps++;
    }
    return axis;
}

static patch_plan patches_of(const kernel *job, int64_t number)
{
    const bool of_filter = job->kind == KERNEL_FILTER_GRADIENT;
    const int64_t groups = job->as.image.groups;
    patch_plan p = {
        .input = image_shaped_as(&job->inputs[of_filter ? GRADIENT_SOURCE : IMAGE_INPUT]),
        .output = image_shaped_as(of_filter ? job->inputs : job->outputs),
    };
    p.channels = p.input.channels / groups;
    p.first_input = number % groups * p.channels;
    p.first_output = number % groups * (p.output.channels / groups);
    number /= groups;
    for (int axis = 0; axis < IMAGE_AXES; number /= phases_along(job, axis++)) {
        const window_axis w = job->as.image.window[axis];
        const int64_t length = axis ? p.output.width : p.output.height;
        p.axes[axis] =
            job->kind == KERNEL_TRANSPOSED_CONVOLUTION
                ? transposed_axis(w, length, number % phases_along(job, axis))
                : (patch_axis){length, w.size, -w.padding, w.stride, w.dilation, 0, 1, 0, 1};
    }
    return p;
}

/* Whether the input already is the matrix of patches. */
static bool is_pointwise(const patch_plan *p)
{
    for (const patch_axis *axis = p->axes; axis < p->axes + IMAGE_AXES; axis++)
        if (axis->taps != 1 || axis->first != 0 || axis->stride != 1)
            return false;
    return p->axes[0].places == p->input.height && p->axes[1].places == p->input.width &&
           p->channels == p->input.channels;
}

static bool ends_plainly(const kernel *job)
{
    const float slope = image_slope(&job->as.image);
    return !job->inputs[IMAGE_ADDEND].type && phases_along(job, 0) * phases_along(job, 1) == 1 &&
           (slope == 1 || (slope == 0 && job->kind == KERNEL_CONVOLUTION));
}

static pass pass_of(const kernel *job, int64_t number)
{
    const patch_plan p = patches_of(job, number);
    pass made = {job, p, .outputs = p.output.channels / job->as.image.groups,
                 .taps = p.axes[0].taps * p.axes[1].taps};
    const int64_t pixels = p.input.batch * p.axes[0].places * p.axes[1].places;
    const int64_t depth = made.taps * p.channels;
    const matrix input = {NULL, p.input.channels, p.input.half};
    const matrix output = {NULL, p.output.channels, p.input.half};
    piece_mover *const gather = simd_best()->gather_patches;
    if (job->kind == KERNEL_FILTER_GRADIENT) {
        /* A column of ones gives the gradient of the bias. */
        const int64_t columns = depth + (job->outputs[1].type != ELEMENT_NONE);
        made.reorders = columns != p.channels;
        made.sums = (product){output,
                              input,
                              {NULL, columns},
                              .a_flipped = true,
                              .sizes = {made.outputs, columns, pixels},
                              .fetch_b = is_pointwise(&p) && !made.reorders ? NULL : gather};
        return made;
    }
    const bool plain = ends_plainly(job), forward = job->kind == KERNEL_CONVOLUTION;
    made.reorders = job->as.image.window[0].size * job->as.image.window[1].size > 1;
    made.sums = (product){
        input,
        {NULL, forward ? depth : made.outputs},
        output,
        .b_flipped = forward,
        .has_bias = job->inputs[IMAGE_BIAS].type != ELEMENT_NONE,
        .rectifies = plain && image_slope(&job->as.image) == 0,
        .sizes = {pixels, made.outputs, depth},
        .fetch_a = is_pointwise(&p) ? NULL : gather,
        .deliver_c = plain ? NULL : simd_best()->spread_results,
    };
    return made;
}

/* The floats of workspace that hold the reordered weight, with room for the bias. */
static int64_t weight_room(const pass *p)
{
    return p->reorders ? round_up(p->outputs * (p->taps * p->patches.channels + 1), CPU_LINE_WORDS)
                       : 0;
}

/* The group's part of a weight, or of its gradient. */
static float *group_in(const pass *p, const device *cpu, const tensor *weight)
{
    const int64_t group = p->patches.first_output / p->outputs;
    return (float *)cpu_address(cpu, weight) +
           group * (shape_count(&weight->shape) / p->job->as.image.groups);
}

/* A weight's row belongs to an output in a convolution, and to an input in a transposed one. The
 * product wants [output][tap][input] of the first, and [tap][input][output] of the second. */
static void reorder_weight(float *to, const pass *p, const float *weight)
{
    const patch_axis down = p->patches.axes[0], across = p->patches.axes[1];
    const window_axis *window = p->job->as.image.window;
    const bool forward = p->job->kind == KERNEL_CONVOLUTION;
    const int64_t rows = forward ? p->outputs : p->patches.channels;
    const int64_t columns = forward ? p->patches.channels : p->outputs;
    const int64_t filter = (int64_t)window[0].size * window[1].size;
#pragma omp parallel for schedule(static) if (worth_threads(rows * columns * p->taps))
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t tap = 0; tap < p->taps; tap++) {
            const int64_t y = down.first_weight + tap / across.taps * down.weight_stride;
            const int64_t x = across.first_weight + tap % across.taps * across.weight_stride;
            const float *from = weight + row * columns * filter + y * window[1].size + x;
            float *line = to + (forward ? row * p->taps + tap : tap * rows + row) * columns;
            for (int64_t i = 0; i < columns; i++)
                line[i] = from[i * filter];
        }
    }
}

static void restore_order(float *of_weight, float *of_bias, const pass *p)
{
    const int64_t channels = p->patches.channels, taps = p->taps;
#pragma omp parallel for schedule(static) if (worth_threads(p->outputs * channels * taps))
    for (int64_t row = 0; row < p->outputs; row++) {
        const float *from = matrix_from(p->sums.c, row, 0).first;
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t i = 0; i < channels; i++)
                of_weight[(row * channels + i) * taps + tap] = from[tap * channels + i];
        if (of_bias)
            of_bias[p->patches.first_output + row] = from[taps * channels];
    }
}

static void run_filter_gradient(pass *p, const device *cpu, float *room)
{
    const kernel *job = p->job;
    float *of_weight = group_in(p, cpu, job->outputs);
    p->sums.b.first = p->patches.input.elements = cpu_address(cpu, &job->inputs[GRADIENT_SOURCE]);
    p->sums.a.first = cpu_address(cpu, job->inputs);
    p->sums.a = matrix_from(p->sums.a, 0, p->patches.first_output);
    p->sums.c.first = p->reorders ? room : of_weight;
    product_run(&p->sums, cpu, room + weight_room(p));
    if (p->reorders)
        restore_order(of_weight, cpu_address(cpu, &job->outputs[1]), p);
}

static void run_convolution(pass *p, const device *cpu, float *room)
{
    const kernel *job = p->job;
    float *weight = group_in(p, cpu, &job->inputs[IMAGE_WEIGHT]);
    if (p->reorders)
        reorder_weight(room, p, weight);
    p->patches.ending = image_ending_of(cpu, job);
    p->sums.a.first = p->patches.input.elements = cpu_address(cpu, job->inputs);
    p->sums.b.first = p->reorders ? room : weight;
    p->sums.c.first = p->patches.ending.output;
    p->sums.c = matrix_from(p->sums.c, 0, p->patches.first_output);
    if (p->sums.has_bias)
        p->sums.bias =
            (float *)cpu_address(cpu, &job->inputs[IMAGE_BIAS]) + p->patches.first_output;
    product_run(&p->sums, cpu, room + weight_room(p));
}

/* oneDNN 2.6 gets these wrong. Where channels do not fill its blocks: the filter's gradient of a
 * single tap with a stride, and in bf16 that of dilated rows. In bf16 also that of an image
 * narrower than the stride, and the transposed convolution of an odd number of channels. */
static bool onednn_fails(const kernel *job, const patch_plan *p, int64_t outputs)
{
    enum { ONEDNN_BLOCK = 16 };
    const window_axis down = job->as.image.window[0], across = job->as.image.window[1];
    const bool half = p->input.half, ragged = p->channels % ONEDNN_BLOCK;
    if (job->kind != KERNEL_FILTER_GRADIENT)
        return job->kind == KERNEL_TRANSPOSED_CONVOLUTION && half && simd_best()->pairs &&
               p->channels % 2 && p->channels * outputs > 1;
    if (ragged && down.size == 1 && across.size == 1 && (down.stride > 1 || across.stride > 1))
        return true;
    return half && (p->input.width < across.stride || (ragged && down.dilation > 1));
}

/* With few channels there is too little arithmetic to pay for gathering. But oneDNN does a filter's
 * gradient poorly in bf16 or without AVX-512, so there a long patch is enough. Without AVX-512 it
 * is slow with a stride too, which counts once there are enough pixels to pay for packing the
 * weight. */
static bool beats_onednn(const kernel *job, const patch_plan *p, int64_t outputs)
{
    const window_axis down = job->as.image.window[0], across = job->as.image.window[1];
    const int64_t taps = (int64_t)down.size * across.size, patch = p->channels * taps;
    const bool narrow = simd_best()->lanes < 16;
    if (!product_suits(job->inputs) || outputs < MIN_CHANNELS)
        return false;
    if (job->kind == KERNEL_FILTER_GRADIENT)
        return (p->input.half ? patch : p->channels) >= MIN_CHANNELS ||
               (narrow && patch >= LONG_PATCH);
    const int64_t pixels = p->input.batch * p->axes[0].places * p->axes[1].places;
    const bool strided = down.stride > 1 || across.stride > 1;
    return p->channels >= MIN_CHANNELS &&
           (taps == 1 || (narrow && strided && pixels >= MANY_PIXELS) ||
            !cpu_convolution.supports(job));
}

static bool supports(const kernel *job)
{
    const patch_plan p = patches_of(job, 0);
    const int64_t outputs = p.output.channels / job->as.image.groups;
    return onednn_fails(job, &p, outputs) || beats_onednn(job, &p, outputs);
}

/* The most floats that any phase needs, of scratch or else of workspace. */
static int64_t most_needed(const device *cpu, const kernel *job, bool of_scratch)
{
    int64_t most = 0;
    for (int64_t number = 0; number < passes_of(job); number += job->as.image.groups) {
        pass p = pass_of(job, number);
        const int64_t shared = weight_room(&p) + product_plan(&p.sums, cpu->threads);
        most = larger(most, of_scratch ? p.sums.share_size : shared);
    }
    return most;
}

static dnnl_status_t workspace_size(size_t *out, const device *cpu, const kernel *job)
{
    *out = (size_t)most_needed(cpu, job, false) * sizeof(float);
    return dnnl_success;
}

static int64_t scratch(const device *cpu, const kernel *job)
{
    return most_needed(cpu, job, true);
}

static dnnl_status_t run(void *state, const device *cpu, const kernel *job)
{
    (void)state;
    for (int64_t number = 0; number < passes_of(job); number++) {
        pass p = pass_of(job, number);
        product_plan(&p.sums, cpu->threads);
        p.sums.context = &p.patches;
        (job->kind == KERNEL_FILTER_GRADIENT ? run_filter_gradient : run_convolution)(
            &p, cpu, cpu_address(cpu, &job->workspace));
    }
    return dnnl_success;
}

const cpu_task cpu_direct = {
    .supports = supports, .workspace_size = workspace_size, .run = run, .scratch = scratch};
