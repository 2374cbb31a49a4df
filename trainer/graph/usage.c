/* Keeps track of which kernels use each buffer, and searches only among those. */
#include "graph/program.h"

#define KERNEL_DROPPED KERNEL_KIND_COUNT

const usage *program_usage(const program *code, const tensor *memory)
{
    return memory->buffer ? &code->buffers[memory->buffer - 1].used : &code->state_used;
}

static usage *usage_of_operand(program *code, size_t position, int index)
{
    const tensor *operand = kernel_operand(&code->kernels[position], index);
    return operand->type ? (usage *)program_usage(code, operand) : NULL;
}

static void note_uses(program *code, size_t position)
{
    for (int i = 0; i < KERNEL_OPERANDS; i++) {
        usage *used = usage_of_operand(code, position, i);
        if (!used)
            continue;
        if (used->end == 0 || position < used->first)
            used->first = position;
        if (used->end <= position)
            used->end = position + 1;
        if (i >= MAX_KERNEL_INPUTS && used->written_end <= position)
            used->written_end = position + 1;
        used->count++;
    }
}

void program_drop(program *code, size_t position)
{
    for (int i = 0; i < KERNEL_OPERANDS; i++) {
        usage *used = usage_of_operand(code, position, i);
        if (used)
            used->count--;
    }
    code->kernels[position] = (kernel){.kind = KERNEL_DROPPED};
}

void program_replace(program *code, size_t position, const kernel *job)
{
    program_drop(code, position);
    code->kernels[position] = *job;
    note_uses(code, position);
}

void program_move_to_buffer(program *code, const tensor *from, int number)
{
    const usage used = *program_usage(code, from);
    for (size_t k = used.first; k < used.end; k++) {
        kernel job = code->kernels[k];
        for (int i = 0; i < KERNEL_OPERANDS; i++)
            if (kernel_operand(&job, i)->buffer == from->buffer)
                kernel_operand(&job, i)->buffer = number;
        program_replace(code, k, &job);
    }
}

void program_trace(program *code)
{
    code->state_used = (usage){0};
    for (size_t i = 0; i < code->buffer_count; i++)
        code->buffers[i].used = (usage){0};
    for (size_t i = 0; i < CONVERSION_CHAINS; i++)
        code->conversions[i] = 0; /* their copies may have been fused away */
    size_t kept = 0;
    for (size_t i = 0; i < code->kernel_count; i++) {
        if (code->kernels[i].kind == KERNEL_DROPPED)
            continue;
        if (kept != i)
            code->kernels[kept] = code->kernels[i];
        note_uses(code, kept++);
    }
    code->kernel_count = kept;
}

static bool uses(const kernel *job, const tensor *memory)
{
    return kernel_reads(job, memory) || kernel_writes(job, memory);
}

size_t program_next_use(const program *code, const tensor *memory, size_t from)
{
    const usage *used = program_usage(code, memory);
    for (size_t k = from > used->first ? from : used->first; k < used->end; k++)
        if (uses(&code->kernels[k], memory))
            return k;
    return code->kernel_count;
}

bool program_uses_after(const program *code, const tensor *memory, size_t position)
{
    for (size_t k = program_usage(code, memory)->end; k > position + 1; k--)
        if (uses(&code->kernels[k - 1], memory))
            return true;
    return false;
}

bool program_writes_between(const program *code, const tensor *memory, size_t from, size_t end)
{
    for (; from < end && from < program_usage(code, memory)->written_end; from++)
        if (kernel_writes(&code->kernels[from], memory))
            return true;
    return false;
}
