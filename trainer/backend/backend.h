/* All that a device must do. A backend sees only this header and the shared maths.
 *
 * A device has one block of memory, which the host reaches only by copying, and runs fixed lists of
 * kernels whose operands are offsets into that block. The same list on the same bytes must give the
 * same bits every time. */
#ifndef TRAINER_BACKEND_BACKEND_H
#define TRAINER_BACKEND_BACKEND_H

#include "maths/pointwise.h"
#include "maths/update.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANK = 8, MAX_KERNEL_INPUTS = 4, MAX_KERNEL_OUTPUTS = 4, TENSOR_ALIGNMENT = 64 };

typedef enum { PRECISION_FP32, PRECISION_BF16, PRECISION_FP16, PRECISION_COUNT } precision;
typedef enum { ELEMENT_NONE, ELEMENT_FLOAT, ELEMENT_INDEX, ELEMENT_BYTE } element;

typedef struct {
    int rank;
    int64_t sizes[MAX_RANK];
} shape;

/* Row-major elements: float, int32_t or uint8_t. A zeroed tensor stands for an absent operand. */
typedef struct {
    element type;
    int buffer; /* the planner's number for its memory; 0 if the offset was fixed beforehand */
    shape shape;
    size_t offset; /* in the device's block */
} tensor;

/* Operands are listed as inputs -> outputs, with optional ones in brackets. A tensor's last
 * dimension is its columns, and all the others together are its rows. */
typedef enum {
    KERNEL_FILL,                  /* -> y, all `shift` */
    KERNEL_WIDEN,                 /* bytes -> bytes * `scale` + `shift` */
    KERNEL_POINTWISE,             /* a, [b] -> `function`(a, b) */
    KERNEL_MATMUL,                /* a, b, [bias] -> [`function`](a b + bias) */
    KERNEL_SUM_ROWS,              /* x -> `scale` * the sum of its rows */
    KERNEL_SOFTMAX_LOSS,          /* logits, labels -> each row's loss, and its log-sum-exp */
    KERNEL_SOFTMAX_LOSS_GRADIENT, /* logits, labels, log-sum-exp, g -> `scale` * g * slopes */
    KERNEL_UPDATE, /* gradient, update_coefficients -> weight, [average], slots; all in place */
    KERNEL_KIND_COUNT
} kernel_kind;

enum { UPDATE_WEIGHT, UPDATE_AVERAGE, UPDATE_FIRST_SLOT };

typedef struct {
    kernel_kind kind;
    tensor inputs[MAX_KERNEL_INPUTS], outputs[MAX_KERNEL_OUTPUTS];
    tensor workspace; /* as much as the backend asked for, for this kernel alone */
    pointwise function;
    update_rule rule;
    bool transpose[2]; /* of a product's operands */
    float scale, shift;
} kernel;

typedef struct device device;
typedef struct executable executable;

/* NULL on success, else the cause in a few words. */
typedef const char *backend_failure;

typedef struct {
    const char *name; /* as `--device` spells it */
    backend_failure (*open)(device **out);
    void (*close)(device *device);
    bool (*supports_precision)(const device *device, precision precision);
    /* Asked before kernels are fused. */
    bool (*supports_kernel)(const device *device, const kernel *kernel);
    backend_failure (*workspace_size)(size_t *out, device *device, const kernel *kernel);
    /* Allocates the block. Called once, before any of the entries below. */
    backend_failure (*reserve)(device *device, size_t size);
    /* Copies are ordered with runs, and `host` is free again when they return. */
    backend_failure (*write)(device *device, size_t offset, const void *host, size_t size);
    backend_failure (*read)(void *host, device *device, size_t offset, size_t size);
    /* Makes every choice and allocation that running needs. `kernels` outlives the result. */
    backend_failure (*compile)(executable **out, device *device, const kernel *kernels,
                               size_t count);
    backend_failure (*run)(device *device, executable *executable);
    void (*release)(executable *executable);
} backend;

static inline int64_t shape_count(const shape *of)
{
    int64_t count = 1;
    for (int i = 0; i < of->rank; i++)
        count *= of->sizes[i];
    return count;
}

static inline int64_t tensor_columns(const tensor *of)
{
    return of->shape.rank ? of->shape.sizes[of->shape.rank - 1] : 1;
}

static inline int64_t tensor_rows(const tensor *of)
{
    return shape_count(&of->shape) / tensor_columns(of);
}

static inline size_t tensor_size(const tensor *of)
{
    return (size_t)shape_count(&of->shape) * (of->type == ELEMENT_BYTE ? 1 : 4);
}

static inline size_t align_up(size_t size, size_t alignment)
{
    return (size + alignment - 1) / alignment * alignment;
}

#endif
