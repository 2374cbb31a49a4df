/* The list of kernels and buffers that passes and ops append to. */
#include "graph/program.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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
    return code;
}

void program_free(program *code)
{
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
    kernels[code->kernel_count++] = *job;
}

tensor program_compute(program *code, kernel job, shape of)
{
    job.outputs[0] = program_tensor(code, ELEMENT_FLOAT, of);
    program_emit(code, &job);
    return job.outputs[0];
}

tensor program_pointwise(program *code, pointwise function, const tensor *a, const tensor *b)
{
    kernel job = {.kind = KERNEL_POINTWISE, .function = function, .inputs = {*a}};
    if (b)
        job.inputs[1] = *b;
    return program_compute(code, job, a->shape);
}

size_t program_offset(const program *code, const tensor *of)
{
    return of->buffer ? code->buffers[of->buffer - 1].offset : of->offset;
}

tensor *kernel_operand(kernel *job, int index)
{
    if (index < MAX_KERNEL_INPUTS)
        return &job->inputs[index];
    index -= MAX_KERNEL_INPUTS;
    return index < MAX_KERNEL_OUTPUTS ? &job->outputs[index] : &job->workspace;
}

bool shape_equal(const shape *a, const shape *b)
{
    return a->rank == b->rank &&
           memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof *a->sizes) == 0;
}

phrase shape_phrase(const shape *of)
{
    phrase sizes = {""};
    for (int i = 0; i < of->rank; i++)
        phrase_list(&sizes, phrase_of("%" PRId64, of->sizes[i]).text);
    return phrase_of("[%s]", sizes.text);
}
