/* The fusion pass: folds an activation into the product that feeds it. */
#include "graph/program.h"

static bool is_needed_after(const program *code, int number, size_t position)
{
    if (code->buffers[number - 1].exposed)
        return true;
    for (size_t k = position + 1; k < code->kernel_count; k++)
        for (int i = 0; i < MAX_KERNEL_INPUTS; i++)
            if (code->kernels[k].inputs[i].buffer == number)
                return true;
    return false;
}

/* Gives the kernel that does `product` and then the one at `position`, if there is one. */
static bool merge_activation(kernel *out, const program *code, const kernel *product,
                             size_t position)
{
    const kernel *next = &code->kernels[position];
    int between = product->outputs[0].buffer;
    if (product->kind != KERNEL_MATMUL || product->function != POINTWISE_NONE ||
        next->kind != KERNEL_POINTWISE || next->inputs[1].type != ELEMENT_NONE || !between ||
        next->inputs[0].buffer != between || is_needed_after(code, between, position))
        return false;
    *out = *product;
    out->function = next->function;
    out->outputs[0].buffer = next->outputs[0].buffer;
    return true;
}

void program_fuse(program *code, const backend *target, const device *on)
{
    size_t kept = 0;
    for (size_t i = 0; i < code->kernel_count; i++) {
        kernel merged;
        if (kept && merge_activation(&merged, code, &code->kernels[kept - 1], i) &&
            target->supports_kernel(on, &merged))
            code->kernels[kept - 1] = merged;
        else
            code->kernels[kept++] = code->kernels[i];
    }
    code->kernel_count = kept;
}
