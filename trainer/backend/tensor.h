/* How the host and a backend describe an array in the device's block. */
#ifndef TRAINER_BACKEND_TENSOR_H
#define TRAINER_BACKEND_TENSOR_H

#include "maths/counts.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANK = 8, TENSOR_ALIGNMENT = 64 };

typedef enum {
    ELEMENT_NONE,
    ELEMENT_FLOAT,
    ELEMENT_INDEX, /* int32_t */
    ELEMENT_BYTE,
    ELEMENT_BF16,
    ELEMENT_FP16,
} element;

typedef struct shape {
    int rank;
    int64_t sizes[MAX_RANK];
} shape;

/* The shape is always PyTorch's, such as [batch, channels, height, width]; strides alone say how it
 * lies in memory. The last dimension is its columns, and all the others together are its rows. A
 * zeroed tensor stands for an absent operand. */
typedef struct {
    element type;
    int buffer; /* the planner's number for its memory; 0 if the offset was fixed beforehand */
    struct shape shape;
    size_t offset; /* in bytes: within its buffer until planned, then in the device's block */
    bool strided;  /* false exactly when it is row-major, and then `strides` is unused */
    int64_t strides[MAX_RANK]; /* in elements; 0 repeats one */
} tensor;

static inline int64_t shape_count(const shape *of)
{
    uint64_t count = 1; /* may wrap for an absurd shape, which the builder then refuses */
    for (int i = 0; i < of->rank; i++)
        count *= (uint64_t)of->sizes[i];
    return (int64_t)count;
}

static inline int64_t tensor_columns(const tensor *of)
{
    return of->shape.rank ? of->shape.sizes[of->shape.rank - 1] : 1;
}

static inline int64_t tensor_rows(const tensor *of)
{
    return shape_count(&of->shape) / tensor_columns(of);
}

static inline size_t element_size(element type)
{
    return type == ELEMENT_BYTE ? 1 : type == ELEMENT_BF16 || type == ELEMENT_FP16 ? 2 : 4;
}

/* The bytes of its elements, without any gaps between them. */
static inline size_t tensor_size(const tensor *of)
{
    return (size_t)shape_count(&of->shape) * element_size(of->type);
}

static inline int64_t tensor_stride(const tensor *of, int dimension)
{
    if (of->strided)
        return of->strides[dimension];
    int64_t stride = 1;
    for (int i = dimension + 1; i < of->shape.rank; i++)
        stride *= of->shape.sizes[i];
    return stride;
}

/* The bytes from its first element to the end of its last. */
static inline size_t tensor_extent(const tensor *of)
{
    int64_t last = 0;
    for (int i = 0; i < of->shape.rank; i++)
        last += (of->shape.sizes[i] - 1) * tensor_stride(of, i);
    return (size_t)(last + 1) * element_size(of->type);
}

#endif
