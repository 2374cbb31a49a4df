/* The fusion pass: folds activations and conversions into the kernels that feed them. */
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

void program_fuse(program *code, const backend *target, const device *on)
{
    program_fuse_images(code, target, on);
    fold_into_sources(code, target, on);
    program_hoist_updates(code);
}
