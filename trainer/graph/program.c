/* The list of kernels and buffers that passes and ops append to. */
#include "graph/program.h"

#include <stdlib.h>

program *program_new(const graph *model)
{
    program *code = calloc(1, sizeof *code);
    lowered *nodes = calloc((size_t)model->count, sizeof *nodes);
    if (!code || !nodes) {
        free(code);
        free(nodes);
        return NULL;
    }
    code->graph = model;
    code->nodes = nodes;
    code->compute = ELEMENT_FLOAT;
    return code;
}

void program_free(program *code)
{
    for (int i = 0; i < SHARE_PROBES && code->share.probes[i]; i++)
        program_free(code->share.probes[i]);
    free(code->nodes);
    free(code->kernels);
    free(code->buffers);
    free(code);
}

tensor program_tensor(program *code, element type, shape of)
{
    tensor made = {.type = type, .shape = of};
    buffer *buffers = array_grow(code->buffers, code->buffer_count, sizeof *buffers);
    if (!buffers) {
        code->exhausted = true;
        return made;
    }
    code->buffers = buffers;
    buffers[code->buffer_count++] = (buffer){.size = tensor_size(&made)};
    made.buffer = (int)code->buffer_count;
    return made;
}

void program_expose(program *code, const tensor *kept)
{
    if (kept->buffer)
        code->buffers[kept->buffer - 1].exposed = true;
}

void program_emit(program *code, const kernel *job)
{
    kernel *kernels = array_grow(code->kernels, code->kernel_count, sizeof *kernels);
    if (!kernels) {
        code->exhausted = true;
        return;
    }
    code->kernels = kernels;
    kernels[code->kernel_count] = (kernel){0};
    program_replace(code, code->kernel_count++, job);
}

tensor program_compute_as(program *code, kernel job, element type, shape of)
{
    job.outputs[0] = program_tensor(code, type, of);
    program_emit(code, &job);
    return job.outputs[0];
}

tensor program_compute(program *code, kernel job, shape of)
{
    return program_compute_as(code, job, ELEMENT_FLOAT, of);
}

size_t program_offset(const program *code, const tensor *of)
{
    return of->offset + (of->buffer ? code->buffers[of->buffer - 1].offset : 0);
}

tensor *kernel_operand(kernel *job, int index)
{
    if (index < MAX_KERNEL_INPUTS)
        return &job->inputs[index];
    index -= MAX_KERNEL_INPUTS;
    return index < MAX_KERNEL_OUTPUTS ? &job->outputs[index] : &job->workspace;
}

static bool tensors_overlap(const tensor *a, const tensor *b)
{
    return a->type && b->type && a->buffer == b->buffer &&
           a->offset < b->offset + tensor_extent(b) && b->offset < a->offset + tensor_extent(a);
}

bool kernel_reads(const kernel *job, const tensor *memory)
{
    for (int i = 0; i < MAX_KERNEL_INPUTS; i++)
        if (tensors_overlap(&job->inputs[i], memory))
            return true;
    return false;
}

bool kernel_writes(const kernel *job, const tensor *memory)
{
    for (int i = 0; i < MAX_KERNEL_OUTPUTS; i++)
        if (tensors_overlap(&job->outputs[i], memory))
            return true;
    return false;
}
