/* The fusion pass: folds activations, conversions and sums into neighbouring kernels. */
#include "graph/program.h"

static size_t count_uses(const program *code, const tensor *x)
{
    return code->buffers[x->buffer - 1].exposed + program_usage(code, x)->count;
}

/* The earlier kernel whose first output goes, element for element, through the kernel at
 * `position` into a new buffer, and nowhere else. */
static kernel *sole_source(program *code, size_t position)
{
    const kernel *next = &code->kernels[position];
    const tensor *from = &next->inputs[0], *to = &next->outputs[0];
    if ((next->kind != KERNEL_COPY && next->kind != KERNEL_POINTWISE) || next->inputs[1].type ||
        !program_fills_buffer(code, from) || !program_fills_buffer(code, to) ||
        !tensor_same_strides(from, to) || count_uses(code, from) != 2)
        return NULL;
    size_t first = program_usage(code, from)->first;
    bool alone = first < position && code->kernels[first].outputs[0].buffer == from->buffer &&
                 program_next_use(code, to, first + 1) == position;
    return alone ? &code->kernels[first] : NULL;
}

static bool writes_any_type(kernel_kind kind)
{
    return kind == KERNEL_WIDEN || kind == KERNEL_POINTWISE || kind == KERNEL_RANDOM ||
           kind == KERNEL_DROPOUT || kind == KERNEL_MATMUL || kind == KERNEL_ROW_NORM ||
           kind == KERNEL_ROW_NORM_GRADIENT || kind == KERNEL_SOFTMAX_LOSS_GRADIENT;
}

/* Gives the kernel that does `source` and then `next`, if there is one. */
static bool merge(kernel *out, const kernel *source, const kernel *next)
{
    bool activates = next->kind == KERNEL_POINTWISE;
    if (activates ? source->kind != KERNEL_MATMUL || source->function != POINTWISE_NONE
                  : !writes_any_type(source->kind))
        return false;
    *out = *source;
    out->outputs[0].buffer = next->outputs[0].buffer;
    out->outputs[0].type = next->outputs[0].type;
    if (activates) {
        out->function = next->function;
        out->scale = next->scale;
        out->shift = next->shift;
    }
    return true;
}

static void fold_into_sources(program *code, const backend *target, const device *on)
{
    for (size_t i = 0; i < code->kernel_count; i++) {
        kernel merged, *next = &code->kernels[i], *source = sole_source(code, i);
        if (source && merge(&merged, source, next) && target->supports_kernel(on, &merged)) {
            program_drop(code, i);
            program_replace(code, (size_t)(source - code->kernels), &merged);
        }
    }
    program_trace(code);
}

/* ---- Weights that products round themselves -------------------------------------------------- */

/* `job`, reading the source of `copy` in place of its result, if it is a product that can. */
static bool bypass(kernel *job, const kernel *copy, const backend *target, const device *on)
{
    if (job->kind != KERNEL_MATMUL || !tensors_same_form(&job->inputs[1], copy->outputs))
        return false;
    job->inputs[1] = copy->inputs[0];
    return !kernel_reads(job, copy->outputs) && !kernel_writes(job, copy->outputs) &&
           target->supports_kernel(on, job);
}

/* A rounded copy of a weight would live from the forward pass to the backward one. */
static void drop_rounded_weight(program *code, size_t position, const backend *target,
                                const device *on)
{
    const kernel copy = code->kernels[position];
    const tensor *weight = copy.inputs, *rounded = copy.outputs;
    if (copy.kind != KERNEL_COPY || weight->buffer || weight->strided || rounded->strided ||
        !program_fills_buffer(code, rounded) || code->buffers[rounded->buffer - 1].exposed)
        return;
    const size_t end = program_usage(code, rounded)->end;
    if (program_writes_between(code, weight, position, end))
        return;
    /* The first round only asks whether every reader agrees. */
    for (int round = 0; round < 2; round++) {
        for (size_t k = position; (k = program_next_use(code, rounded, k + 1)) < end;) {
            kernel reader = code->kernels[k];
            if (!bypass(&reader, &copy, target, on))
                return;
            if (round == 1)
                program_replace(code, k, &reader);
        }
    }
    program_drop(code, position);
}

/* ---- Tables with several gradients ----------------------------------------------------------- */

static bool inputs_change(const program *code, const kernel *job, size_t from, size_t end)
{
    for (int i = 0; i < MAX_KERNEL_INPUTS; i++)
        if (job->inputs[i].type && program_writes_between(code, &job->inputs[i], from, end))
            return true;
    return false;
}

/* The output layer's share of a tied table's gradient would wait through the whole backward pass.
 * Where its factors take less memory, they wait instead, and it is made at `vacant`. */
static void delay_product(program *code, const tensor *result, size_t vacant)
{
    const size_t position = program_next_use(code, result, 0);
    const kernel job = code->kernels[position];
    if (job.kind != KERNEL_MATMUL || program_next_use(code, result, position + 1) < vacant ||
        position > vacant || inputs_change(code, &job, position, vacant) ||
        tensor_size(job.inputs) + tensor_size(&job.inputs[1]) >= tensor_size(result))
        return;
    program_drop(code, position);
    program_replace(code, vacant, &job);
}

static bool is_whole_table(const program *code, const tensor *x, const tensor *like)
{
    return program_fills_buffer(code, x) && tensors_same_form(x, like) &&
           !code->buffers[x->buffer - 1].exposed;
}

/* Where the kernel at `position` adds an embedding's gradient to another, the few rows that were
 * looked up are added to that one in place. */
static void scatter_into_sum(program *code, size_t position, const backend *target,
                             const device *on)
{
    const kernel add = code->kernels[position];
    const tensor *earlier = add.inputs, *rows = &add.inputs[1], *sum = add.outputs;
    if (add.kind != KERNEL_POINTWISE || add.function != POINTWISE_ADD ||
        !is_whole_table(code, rows, sum) || count_uses(code, rows) != 2)
        return;
    const size_t maker = program_next_use(code, rows, 0);
    kernel merged = code->kernels[maker];
    if (merged.kind != KERNEL_SCATTER_ROWS || !tensors_same_form(merged.outputs, sum) ||
        !is_whole_table(code, earlier, sum) || !program_fills_buffer(code, sum) ||
        earlier->buffer == sum->buffer || kernel_reads(&merged, earlier) ||
        program_uses_after(code, earlier, position) || program_next_use(code, sum, 0) != position ||
        inputs_change(code, &merged, maker, position))
        return;
    merged.inputs[2] = merged.outputs[0] = *sum;
    if (!target->supports_kernel(on, &merged))
        return;
    program_drop(code, maker);
    program_replace(code, position, &merged);
    program_move_to_buffer(code, earlier, sum->buffer);
    delay_product(code, sum, maker);
}

void program_fuse(program *code, const backend *target, const device *on)
{
    program_fuse_images(code, target, on);
    for (size_t i = 0; i < code->kernel_count; i++) {
        drop_rounded_weight(code, i, target, on);
        scatter_into_sum(code, i, target, on);
    }
    program_trace(code);
    fold_into_sources(code, target, on);
    program_hoist_updates(code);
}
