/* Views of tensors, and the copies that change their type or their order in memory. */
#include "graph/program.h"

bool tensor_same_strides(const tensor *a, const tensor *b)
{
    for (int i = 0; i < a->shape.rank; i++)
        if (a->shape.sizes[i] > 1 && tensor_stride(a, i) != tensor_stride(b, i))
            return false;
    return true;
}

bool tensors_same_form(const tensor *a, const tensor *b)
{
    return a->type == b->type && shape_equal(&a->shape, &b->shape) && tensor_same_strides(a, b);
}

tensor tensor_with_strides(const tensor *x, shape of, const int64_t *strides)
{
    const tensor plain = {.type = x->type, .buffer = x->buffer, .shape = of, .offset = x->offset};
    tensor view = plain;
    view.strided = true;
    for (int i = 0; i < of.rank; i++)
        view.strides[i] = strides[i];
    return tensor_same_strides(&view, &plain) ? plain : view;
}

tensor tensor_permuted(const tensor *x, const int *order)
{
    shape of = x->shape;
    int64_t strides[MAX_RANK] = {0};
    for (int i = 0; i < of.rank; i++) {
        of.sizes[i] = x->shape.sizes[order[i]];
        strides[i] = tensor_stride(x, order[i]);
    }
    return tensor_with_strides(x, of, strides);
}

tensor tensor_narrowed(const tensor *x, int dimension, int64_t start, int64_t length)
{
    shape of = x->shape;
    int64_t strides[MAX_RANK] = {0};
    for (int i = 0; i < of.rank; i++)
        strides[i] = tensor_stride(x, i);
    of.sizes[dimension] = length;
    tensor view = tensor_with_strides(x, of, strides);
    view.offset += (size_t)(start * strides[dimension]) * element_size(x->type);
    return view;
}

tensor tensor_expanded(const tensor *x, shape to)
{
    int64_t strides[MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++)
        strides[to.rank - x->shape.rank + i] = x->shape.sizes[i] > 1 ? tensor_stride(x, i) : 0;
    return tensor_with_strides(x, to, strides);
}

/* Works from the innermost dimension out. A run of old dimensions that follow each other in memory
 * may be divided in any way, but no new dimension may span two runs. */
static bool find_view_strides(int64_t *strides, const tensor *x, const shape *to)
{
    int from = x->shape.rank - 1;
    int64_t left = 1, stride = 1;
    for (int i = to->rank - 1; i >= 0; i--) {
        for (; left % to->sizes[i] != 0 && from >= 0; from--) {
            if (left == 1)
                stride = tensor_stride(x, from);
            else if (x->shape.sizes[from] > 1 && tensor_stride(x, from) != stride * left)
                return false;
            left *= x->shape.sizes[from];
        }
        strides[i] = stride;
        stride *= to->sizes[i];
        left /= to->sizes[i];
    }
    return true;
}

tensor program_reshape(program *code, const tensor *x, shape to)
{
    int64_t strides[MAX_RANK] = {0};
    if (x->strided && find_view_strides(strides, x, &to))
        return tensor_with_strides(x, to, strides);
    tensor plain = program_row_major(code, x);
    plain.shape = to;
    return plain;
}

/* A tensor without memory or gaps, whose dimensions are ordered as their `weights` are. */
static tensor form_of(element type, shape of, const int64_t *weights)
{
    int64_t strides[MAX_RANK] = {0};
    for (int i = 0; i < of.rank; i++) {
        strides[i] = 1;
        for (int other = 0; other < of.rank; other++)
            if (weights[other] < weights[i] || (weights[other] == weights[i] && other > i))
                strides[i] *= of.sizes[other];
    }
    return tensor_with_strides(&(tensor){.type = type}, of, strides);
}

static tensor form_in(element type, shape of, layout order)
{
    int64_t weights[MAX_RANK] = {0};
    weights[1] = order == LAYOUT_CHANNELS_LAST ? -1 : 0;
    return form_of(type, of, weights);
}

static bool is_broadcast(const tensor *x)
{
    for (int i = 0; i < x->shape.rank; i++)
        if (x->shape.sizes[i] > 1 && tensor_stride(x, i) == 0)
            return true;
    return false;
}

static tensor form_like(element type, const tensor *like)
{
    bool plain = !like->strided || is_broadcast(like);
    return plain ? form_in(type, like->shape, LAYOUT_ROW_MAJOR)
                 : form_of(type, like->shape, like->strides);
}

static tensor allocate(program *code, tensor form)
{
    form.buffer = program_tensor(code, form.type, form.shape).buffer;
    return form;
}

tensor program_tensor_in(program *code, element type, shape of, layout order)
{
    return allocate(code, form_in(type, of, order));
}

tensor program_tensor_like(program *code, element type, const tensor *like)
{
    return allocate(code, form_like(type, like));
}

void program_copy(program *code, const tensor *to, const tensor *from)
{
    program_emit(code, &(kernel){.kind = KERNEL_COPY, .inputs = {*from}, .outputs = {*to}});
}

bool program_fills_buffer(const program *code, const tensor *x)
{
    return x->buffer && code->buffers[x->buffer - 1].size == tensor_size(x) && !is_broadcast(x);
}

/* The newest copy of `x` in that form, from a chain of buffers that each begin with their copy. */
static const kernel *find_conversion(const program *code, int chain, const tensor *x,
                                     const tensor *form)
{
    for (; chain && !code->exhausted; chain = code->buffers[chain - 1].earlier_conversion) {
        size_t position = code->buffers[chain - 1].used.first;
        const kernel *job = &code->kernels[position];
        const tensor *from = job->inputs;
        if (from->buffer == x->buffer && from->offset == x->offset && tensors_same_form(from, x) &&
            tensors_same_form(job->outputs, form))
            return program_writes_between(code, x, position, code->kernel_count) ? NULL : job;
    }
    return NULL;
}

static tensor convert(program *code, const tensor *x, tensor form)
{
    if (x->type == ELEMENT_NONE || tensors_same_form(x, &form))
        return *x;
    int *chain = &code->conversions[((size_t)x->buffer + x->offset) % CONVERSION_CHAINS];
    const kernel *earlier = find_conversion(code, *chain, x, &form);
    if (earlier)
        return earlier->outputs[0];
    tensor copy = allocate(code, form);
    program_copy(code, &copy, x);
    if (copy.buffer) {
        code->buffers[copy.buffer - 1].earlier_conversion = *chain;
        *chain = copy.buffer;
    }
    return copy;
}

tensor program_convert(program *code, const tensor *x, element type, layout order)
{
    return convert(code, x, form_in(type, x->shape, order));
}

tensor program_convert_like(program *code, const tensor *x, element type, const tensor *like)
{
    return convert(code, x, form_like(type, like));
}

tensor program_row_major(program *code, const tensor *x)
{
    return program_convert(code, x, x->type, LAYOUT_ROW_MAJOR);
}

tensor program_pointwise_with(program *code, pointwise function, const tensor *a, const tensor *b,
                              float scale, float shift)
{
    kernel job = {.kind = KERNEL_POINTWISE, .function = function, .scale = scale, .shift = shift};
    shape both = a->shape;
    if (b) {
        shape_broadcast(&both, &a->shape, &b->shape);
        job.inputs[1] = tensor_expanded(b, both);
    }
    job.inputs[0] = tensor_expanded(a, both);
    element type = b && b->type != a->type ? ELEMENT_FLOAT : a->type;
    job.outputs[0] = program_tensor_like(code, type, &job.inputs[b && is_broadcast(job.inputs)]);
    program_emit(code, &job);
    return job.outputs[0];
}

tensor program_pointwise(program *code, pointwise function, const tensor *a, const tensor *b)
{
    return program_pointwise_with(code, function, a, b, 0, 0);
}

tensor program_scaled(program *code, const tensor *x, float factor)
{
    return factor == 1 ? *x : program_pointwise_with(code, POINTWISE_AFFINE, x, NULL, factor, 0);
}

void program_accumulate(program *code, const tensor *total, const tensor *x)
{
    kernel job = {
        .kind = KERNEL_POINTWISE,
        .function = POINTWISE_ADD,
        .inputs = {*total, tensor_expanded(x, total->shape)},
        .outputs = {*total},
    };
    program_emit(code, &job);
}
