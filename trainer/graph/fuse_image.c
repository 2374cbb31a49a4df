/* Fusion around image kernels. A residual addition and a rectifier move into the kernel that makes
 * their input; their gradients move into the kernel that reads their output. The two gradients of a
 * convolution become one kernel. */
#include "graph/program.h"

#include <string.h>

typedef struct {
    program *code;
    const backend *target;
    const device *on;
} fuser;

/* Which neighbours a kind of kernel can take in. */
static const struct {
    bool adds_after, rectifies, gates_after, adds_before, gates, caps;
} abilities[KERNEL_KIND_COUNT] = {
    [KERNEL_CONVOLUTION] = {.adds_after = true, .rectifies = true},
    [KERNEL_TRANSPOSED_CONVOLUTION] = {.adds_after = true, .gates_after = true},
    [KERNEL_IMAGE_NORM] = {.adds_after = true, .rectifies = true, .caps = true},
    [KERNEL_IMAGE_NORM_GRADIENT] = {.adds_before = true, .gates = true, .caps = true},
    [KERNEL_PIXEL_SHUFFLE] = {.rectifies = true},
    [KERNEL_PIXEL_UNSHUFFLE] = {.gates = true},
};

static bool same_tensor(const tensor *a, const tensor *b)
{
    return a->buffer == b->buffer && a->offset == b->offset && tensors_same_form(a, b);
}

static bool is_needed_after(const program *code, const tensor *memory, size_t position)
{
    return !memory->buffer || code->buffers[memory->buffer - 1].exposed ||
           program_uses_after(code, memory, position);
}

/* Whether the kernel at `position` is pointwise over operands of one form, into fresh memory. */
static bool is_plain_pointwise(const program *code, size_t position)
{
    const kernel *job = &code->kernels[position];
    const tensor *out = job->outputs;
    return job->kind == KERNEL_POINTWISE && out->buffer && tensors_same_form(out, job->inputs) &&
           (!job->inputs[1].type || tensors_same_form(out, &job->inputs[1])) &&
           !kernel_reads(job, out) && program_next_use(code, out, 0) == position;
}

typedef struct {
    pointwise plain, leaky, capped;
} rectifiers;

static const rectifiers forward = {POINTWISE_RELU, POINTWISE_LEAKY_RELU, POINTWISE_CLAMP};
static const rectifiers backward = {POINTWISE_RELU_GRADIENT, POINTWISE_LEAKY_RELU_GRADIENT,
                                    POINTWISE_HARDTANH_GRADIENT};

static bool take_rectifier(kernel *into, const kernel *from, rectifiers among)
{
    into->as.image.rectifies = true;
    into->as.image.slope = from->function == among.leaky ? from->scale : 0;
    if (from->function != among.capped)
        return from->function == among.plain || from->function == among.leaky;
    if (!abilities[into->kind].caps || from->scale != 0 || !(from->shift > 0))
        return false;
    into->as.image.norm.ceiling = from->shift;
    return true;
}

/* Puts `merged` at `position`, and drops the kernel at `absorbed`. */
static bool replace(const fuser *f, size_t position, const kernel *merged, size_t absorbed)
{
    program *code = f->code;
    if (!f->target->supports_kernel(f->on, merged))
        return false;
    program_drop(code, absorbed);
    program_replace(code, position, merged);
    return true;
}

/* Moves the pointwise kernel at `position` into the one that makes its input number `side`. */
static bool merge_into_maker(const fuser *f, size_t position, int side)
{
    const program *code = f->code;
    const kernel *job = &code->kernels[position];
    const tensor *between = &job->inputs[side], *other = &job->inputs[!side];
    size_t maker = between->buffer ? program_next_use(code, between, 0) : position;
    if (maker >= position)
        return false;
    kernel merged = code->kernels[maker];
    bool gates = abilities[merged.kind].gates_after;
    if (!(gates || abilities[merged.kind].rectifies) || merged.as.image.rectifies ||
        !same_tensor(merged.outputs, between) || is_needed_after(code, between, position) ||
        program_next_use(code, between, maker + 1) != position ||
        program_writes_between(code, other, maker, position))
        return false;
    if (job->function == POINTWISE_ADD) {
        if (!abilities[merged.kind].adds_after || merged.inputs[IMAGE_ADDEND].type)
            return false;
        merged.inputs[IMAGE_ADDEND] = *other;
    } else if (gates) {
        if (!take_rectifier(&merged, job, backward))
            return false;
        merged.inputs[GRADIENT_RESULT] = *other;
    } else if (!take_rectifier(&merged, job, forward)) {
        return false;
    }
    merged.outputs[0] = job->outputs[0];
    return replace(f, maker, &merged, position);
}

/* Moves the pointwise kernel at `position` into the first that reads its output. */
static bool merge_into_reader(const fuser *f, size_t position)
{
    const program *code = f->code;
    const kernel *job = &code->kernels[position];
    const tensor *between = job->outputs;
    size_t reader = program_next_use(code, between, position + 1);
    if (reader == code->kernel_count ||
        program_writes_between(code, job->inputs, position, reader) ||
        program_writes_between(code, &job->inputs[1], position, reader))
        return false;
    kernel merged = code->kernels[reader];
    if (!abilities[merged.kind].gates || merged.inputs[IMAGE_ADDEND].type ||
        !same_tensor(merged.inputs, between))
        return false;
    bool shared = is_needed_after(code, between, reader);
    if (job->function == POINTWISE_ADD) {
        if (shared || !abilities[merged.kind].adds_before)
            return false;
        merged.inputs[IMAGE_ADDEND] = job->inputs[1];
    } else {
        if (merged.as.image.rectifies || (shared && merged.kind != KERNEL_IMAGE_NORM_GRADIENT) ||
            !take_rectifier(&merged, job, backward))
            return false;
        merged.inputs[GRADIENT_RESULT] = job->inputs[1];
        if (shared)
            merged.outputs[GRADIENT_GATED] = *between;
    }
    merged.inputs[IMAGE_INPUT] = job->inputs[0];
    return !kernel_reads(&merged, between) && replace(f, reader, &merged, position);
}

/* A norm's gradient reads the norm's input anyway. Unless an image was added, the result follows
 * from that, which is quicker than reading it. */
static void gate_by_source(const fuser *f, size_t position)
{
    program *code = f->code;
    kernel job = code->kernels[position];
    const tensor result = job.inputs[GRADIENT_RESULT];
    if (job.kind != KERNEL_IMAGE_NORM_GRADIENT || !result.buffer)
        return;
    const size_t maker = program_next_use(code, &result, 0);
    const kernel *norm = &code->kernels[maker];
    const tensor *bias = &norm->inputs[IMAGE_BIAS];
    if (norm->kind != KERNEL_IMAGE_NORM || norm->inputs[IMAGE_ADDEND].type ||
        !same_tensor(norm->outputs, &result) ||
        !same_tensor(&norm->outputs[NORM_STATISTICS], &job.inputs[GRADIENT_STATISTICS]) ||
        program_writes_between(code, &result, maker + 1, position) ||
        program_writes_between(code, &norm->inputs[IMAGE_WEIGHT], maker, position) ||
        program_writes_between(code, bias, maker, position))
        return;
    job.inputs[IMAGE_BIAS] = *bias;
    job.inputs[GRADIENT_RESULT] = (tensor){0};
    if (f->target->supports_kernel(f->on, &job))
        program_replace(code, position, &job);
}

static bool slide_alike(const image_settings *a, const image_settings *b)
{
    return a->groups == b->groups && memcmp(a->window, b->window, sizeof a->window) == 0;
}

/* Both gradients of a convolution read that of its result, which one kernel need read only once.
 * The filter's comes just before the input's. */
static void pair_gradients(const fuser *f, size_t position)
{
    const kernel *of_filter = &f->code->kernels[position - 1];
    kernel merged = f->code->kernels[position];
    const tensor *x = &of_filter->inputs[GRADIENT_SOURCE];
    if (of_filter->kind != KERNEL_FILTER_GRADIENT || merged.kind != KERNEL_TRANSPOSED_CONVOLUTION ||
        !same_tensor(of_filter->inputs, merged.inputs) || !tensors_same_form(x, merged.outputs) ||
        !slide_alike(&of_filter->as.image, &merged.as.image) || kernel_writes(&merged, x) ||
        kernel_reads(&merged, &of_filter->outputs[0]) ||
        kernel_reads(&merged, &of_filter->outputs[1]))
        return;
    merged.kind = KERNEL_CONVOLUTION_GRADIENTS;
    merged.inputs[GRADIENT_SOURCE] = *x;
    merged.outputs[GRADIENT_OF_WEIGHT] = of_filter->outputs[0];
    merged.outputs[GRADIENT_OF_BIAS] = of_filter->outputs[1];
    replace(f, position, &merged, position - 1);
}

void program_fuse_images(program *code, const backend *target, const device *on)
{
    const fuser f = {code, target, on};
    for (size_t i = code->kernel_count; i-- > 0;)
        if (is_plain_pointwise(code, i))
            merge_into_reader(&f, i);
    for (size_t i = 0; i < code->kernel_count; i++) {
        bool adds = code->kernels[i].function == POINTWISE_ADD;
        if (is_plain_pointwise(code, i) && !merge_into_maker(&f, i, 0) && adds)
            merge_into_maker(&f, i, 1);
    }
    for (size_t i = 0; i < code->kernel_count; i++)
        gate_by_source(&f, i);
    for (size_t i = 1; i < code->kernel_count; i++)
        pair_gradients(&f, i);
    program_trace(code);
}
