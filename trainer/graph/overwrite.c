/* Lets a kernel write its result over an input that nothing reads afterwards. Fresh memory would
 * first have to be fetched, only to be overwritten, whereas the input's lines are in the cache. */
#include "graph/program.h"

/* Whether an operand is all of a buffer that the host never sees and no other operand shares. */
static bool is_own_buffer(const program *code, kernel *job, const tensor *operand)
{
    if (!operand->type || !program_fills_buffer(code, operand) ||
        code->buffers[operand->buffer - 1].exposed)
        return false;
    int sharers = 0;
    for (int i = 0; i < KERNEL_OPERANDS; i++)
        sharers +=
            kernel_operand(job, i)->type && kernel_operand(job, i)->buffer == operand->buffer;
    return sharers == 1;
}

static void overwrite_input(program *code, size_t position, int output, unsigned allowed)
{
    kernel *job = &code->kernels[position];
    const tensor result = job->outputs[output];
    if (!is_own_buffer(code, job, &result) || program_usage(code, &result)->first != position)
        return;
    for (int i = 0; i < MAX_KERNEL_INPUTS; i++) {
        const tensor *input = &job->inputs[i];
        if (allowed >> i & 1 && is_own_buffer(code, job, input) &&
            tensors_same_form(input, &result) && program_usage(code, input)->end == position + 1) {
            program_move_to_buffer(code, &result, input->buffer);
            return;
        }
    }
}

void program_overwrite_inputs(program *code, const backend *target)
{
    if (!target->may_overwrite)
        return;
    program_trace(code);
    for (size_t k = 0; k < code->kernel_count; k++)
        for (int output = 0; output < MAX_KERNEL_OUTPUTS; output++)
            overwrite_input(code, k, output, target->may_overwrite(&code->kernels[k], output));
    program_trace(code);
}
