/* The fusion pass: folds activations and conversions into the kernels that feed them, and moves
 * updates up to their gradients. */
#include "graph/program.h"

#include <string.h>

static size_t count_uses(program *code, int number)
{
    size_t uses = code->buffers[number - 1].exposed;
    for (size_t k = 0; k < code->kernel_count; k++)
        for (int i = 0; i < KERNEL_OPERANDS; i++)
            uses += kernel_operand(&code->kernels[k], i)->buffer == number;
    return uses;
}

/* The earlier kernel whose first output goes, element for element, through the kernel at
 * `position` into a new buffer, and nowhere else. */
static kernel *sole_source(program *code, size_t position)
{
    const kernel *next = &code->kernels[position];
    const tensor *from = &next->inputs[0], *to = &next->outputs[0];
    if ((next->kind != KERNEL_COPY && next->kind != KERNEL_POINTWISE) || next->inputs[1].type ||
        !program_fills_buffer(code, from) || !program_fills_buffer(code, to) ||
        !tensor_same_strides(from, to) || count_uses(code, from->buffer) != 2)
        return NULL;
    for (size_t k = position; k-- > 0;) {
        kernel *earlier = &code->kernels[k];
        if (earlier->outputs[0].buffer == from->buffer)
            return earlier;
        if (kernel_reads(earlier, to) || kernel_writes(earlier, to))
            break;
    }
    return NULL;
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
    for (size_t i = 0; i < code->kernel_count;) {
        kernel merged, *next = &code->kernels[i], *source = sole_source(code, i);
        if (source && merge(&merged, source, next) && target->supports_kernel(on, &merged)) {
            *source = merged;
            memmove(next, next + 1, (--code->kernel_count - i) * sizeof *next);
        } else {
            i++;
        }
    }
}

static bool changes_only_state(const kernel *job)
{
    for (int i = 0; i < MAX_KERNEL_OUTPUTS; i++)
        if (job->outputs[i].buffer)
            return false;
    return true;
}

static bool must_follow(const kernel *job, const kernel *earlier)
{
    for (int i = 0; i < MAX_KERNEL_OUTPUTS; i++)
        if (kernel_reads(job, &earlier->outputs[i]) || kernel_reads(earlier, &job->outputs[i]) ||
            kernel_writes(earlier, &job->outputs[i]))
            return true;
    return false;
}

/* A gradient is then used while it is in cache, and its memory serves the next one. */
static void hoist_updates(program *code)
{
    for (size_t i = 0; i < code->kernel_count; i++) {
        const kernel job = code->kernels[i];
        size_t place = i;
        while (place > 0 && changes_only_state(&job) &&
               !must_follow(&job, &code->kernels[place - 1]))
            place--;
        memmove(&code->kernels[place + 1], &code->kernels[place], (i - place) * sizeof job);
        code->kernels[place] = job;
    }
}

void program_fuse(program *code, const backend *target, const device *on)
{
    program_fuse_images(code, target, on);
    fold_into_sources(code, target, on);
    hoist_updates(code);
}
