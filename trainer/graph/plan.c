/* The memory plan: buffers that are never alive together share bytes. Largest first, each takes the
 * lowest gap that is free for its whole life. */
#include "graph/program.h"

#include <stdlib.h>

typedef struct {
    buffer *buffer;
    size_t first, end; /* the kernels during which it is alive; none if `end` is 0 */
} life;

static void find_lives(life *lives, program *code)
{
    for (size_t i = 0; i < code->buffer_count; i++) {
        buffer *each = &code->buffers[i];
        lives[i] = (life){each, 0, each->exposed ? code->kernel_count + 1 : 0};
    }
    for (size_t k = 0; k < code->kernel_count; k++) {
        for (int i = 0; i < KERNEL_OPERANDS; i++) {
            int number = kernel_operand(&code->kernels[k], i)->buffer;
            if (!number)
                continue;
            life *used = &lives[number - 1];
            if (used->end == 0)
                used->first = k;
            if (used->end <= k)
                used->end = k + 1;
        }
    }
}

static int larger_first(const void *left, const void *right)
{
    const buffer *a = ((const life *)left)->buffer, *b = ((const life *)right)->buffer;
    if (a->size != b->size)
        return a->size > b->size ? -1 : 1;
    return a < b ? -1 : 1;
}

static size_t end_of(const buffer *placed)
{
    return align_up(placed->offset + placed->size, TENSOR_ALIGNMENT);
}

/* Places `lives[count]`. Those before it are placed and ordered by offset, and it joins them. */
static size_t place(life *lives, size_t count, size_t start)
{
    life next = lives[count];
    size_t offset = start;
    for (size_t i = 0; i < count && lives[i].buffer->offset < offset + next.buffer->size; i++) {
        bool together = lives[i].first < next.end && next.first < lives[i].end;
        if (together && end_of(lives[i].buffer) > offset)
            offset = end_of(lives[i].buffer);
    }
    next.buffer->offset = offset;
    size_t position = count;
    for (; position > 0 && lives[position - 1].buffer->offset > offset; position--)
        lives[position] = lives[position - 1];
    lives[position] = next;
    return next.end ? end_of(next.buffer) : start;
}

ckpt_status program_plan(size_t *end, program *code, size_t start, ckpt_error *err)
{
    life *lives = code->exhausted ? NULL : calloc(code->buffer_count + 1, sizeof *lives);
    if (!lives)
        return fail_memory(err);
    find_lives(lives, code);
    qsort(lives, code->buffer_count, sizeof *lives, larger_first);
    *end = start;
    for (size_t i = 0; i < code->buffer_count; i++) {
        size_t reach = place(lives, i, start);
        *end = reach > *end ? reach : *end;
    }
    free(lives);
    for (size_t k = 0; k < code->kernel_count; k++) {
        for (int i = 0; i < KERNEL_OPERANDS; i++) {
            tensor *operand = kernel_operand(&code->kernels[k], i);
            operand->offset = program_offset(code, operand);
        }
    }
    return CKPT_OK;
}
