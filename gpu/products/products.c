/* Matrix products by cuBLASLt, with the bias and GELU as its epilogue.
 *
 * The algorithm is the heuristic's first, which depends on the problem, the GPU and the library
 * alone. Where it offers none, the epilogue becomes a kernel of ours, and failing that the product.
 *
 * cuBLASLt's matrices lie column by column, so it is asked for the transpose: rightᵀ leftᵀ. */
#include "products/product.h"

#include <cublasLt.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    WORKSPACE_LIMIT = 32 << 20, /* what NVIDIA recommends for Hopper */
    MAX_CALLS = 256,            /* for a batch that no single stride describes */
    MAX_BATCH = 65535,          /* of one call */
};

typedef enum { WAY_PLAIN, WAY_FUSED, WAY_UNFUSED } way;

typedef struct {
    product of;
    bool biased;
    way chosen;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[PRODUCT_OPERANDS];
    cublasLtMatmulHeuristicResult_t found;
} plan;

/* ---- From a kernel to a product -------------------------------------------------------------- */

static product_matrix flat_matrix(const tensor *x, bool transpose)
{
    int64_t columns = tensor_columns(x);
    return (product_matrix){x->type, x->offset, transpose ? 1 : columns, transpose ? columns : 1};
}

static void describe_single(product *out, const kernel *job)
{
    const tensor *left = &job->inputs[0], *right = &job->inputs[1];
    out->rows = job->transpose[0] ? tensor_columns(left) : tensor_rows(left);
    out->depth = job->transpose[0] ? tensor_rows(left) : tensor_columns(left);
    out->columns = job->transpose[1] ? tensor_rows(right) : tensor_columns(right);
    out->operands[PRODUCT_LEFT] = flat_matrix(left, job->transpose[0]);
    out->operands[PRODUCT_RIGHT] = flat_matrix(right, job->transpose[1]);
    out->operands[PRODUCT_RESULT] =
        (product_matrix){job->outputs[0].type, job->outputs[0].offset, out->columns, 1};
}

/* Joins the last batch dimension if every operand's stride goes on from it. */
static void add_batch_dimension(product *to, int64_t size, const int64_t *strides)
{
    int last = to->batch_rank - 1;
    bool joins = last >= 0;
    for (int i = 0; joins && i < PRODUCT_OPERANDS; i++)
        joins = strides[i] == to->operands[i].batch_strides[last] * to->batch_sizes[last];
    if (joins) {
        to->batch_sizes[last] *= size;
        return;
    }
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        to->operands[i].batch_strides[to->batch_rank] = strides[i];
    to->batch_sizes[to->batch_rank++] = size;
}

static void swap(int64_t *a, int64_t *b)
{
    int64_t first = *a;
    *a = *b;
    *b = first;
}

static void describe_batch(product *out, const kernel *job)
{
    const tensor *given[PRODUCT_OPERANDS] = {&job->inputs[0], &job->inputs[1], &job->outputs[0]};
    const shape *whole = &job->outputs[0].shape;
    const int row = whole->rank - 2;
    out->rows = whole->sizes[row];
    out->columns = whole->sizes[row + 1];
    out->depth = tensor_columns(given[PRODUCT_LEFT]);
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        out->operands[i] =
            (product_matrix){given[i]->type, given[i]->offset, tensor_stride(given[i], row),
                             tensor_stride(given[i], row + 1)};
    for (int d = row - 1; d >= 0; d--) {
        int64_t strides[PRODUCT_OPERANDS];
        for (int i = 0; i < PRODUCT_OPERANDS; i++)
            strides[i] = given[i]->shape.sizes[d] == 1 ? 0 : tensor_stride(given[i], d);
        if (whole->sizes[d] > 1)
            add_batch_dimension(out, whole->sizes[d], strides);
    }
    for (int d = 1; d < out->batch_rank; d++) {
        if (out->batch_sizes[d] <= out->batch_sizes[0])
            continue;
        swap(&out->batch_sizes[0], &out->batch_sizes[d]);
        for (int i = 0; i < PRODUCT_OPERANDS; i++)
            swap(&out->operands[i].batch_strides[0], &out->operands[i].batch_strides[d]);
    }
}

static void describe(product *out, const kernel *job)
{
    out->function = job->function;
    if (job->kind == KERNEL_MATMUL)
        describe_single(out, job);
    else
        describe_batch(out, job);
    if (!out->batch_rank)
        out->batch_sizes[out->batch_rank++] = 1;
}

/* ---- Asking cuBLASLt ------------------------------------------------------------------------- */

static bool has_types(element left, element right, element result)
{
    return left == right && (result == left || result == ELEMENT_FLOAT);
}

static cudaDataType_t type_of(element type)
{
    return type == ELEMENT_BF16 ? CUDA_R_16BF : type == ELEMENT_FP16 ? CUDA_R_16F : CUDA_R_32F;
}

/* How an operand's transpose lies in memory. */
typedef struct {
    int64_t rows, columns, leading;
    bool flipped; /* it is the operand itself that lies column by column */
} stored;

static bool find_storage(stored *out, const product *of, int operand)
{
    const product_matrix *x = &of->operands[operand];
    const int64_t rows = operand == PRODUCT_RIGHT ? of->depth : of->rows;
    const int64_t columns = operand == PRODUCT_LEFT ? of->depth : of->columns;
    *out = (stored){columns, rows, rows == 1 ? columns : x->row_stride, false};
    if ((x->column_stride != 1 && columns != 1) || out->leading < columns) {
        *out = (stored){rows, columns, columns == 1 ? rows : x->column_stride, true};
        if ((x->row_stride != 1 && rows != 1) || operand == PRODUCT_RESULT)
            return false;
    }
    return out->leading >= out->rows && out->leading <= INT32_MAX && out->columns <= INT32_MAX;
}

/* No more than every buffer has, so that the choice does not depend on the memory plan. */
static uint32_t alignment_of(const product *of, int operand)
{
    const product_matrix *x = &of->operands[operand];
    size_t bits = x->offset | TENSOR_ALIGNMENT;
    for (int d = 0; d < of->batch_rank; d++)
        bits |= (size_t)x->batch_strides[d] * element_size(x->type);
    return (uint32_t)lowest_bit(bits);
}

static backend_failure failure_of(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? NULL : cublasLtGetStatusString(status);
}

#define SET(kind, object, attribute, value)                                                        \
    failure_of(cublasLt##kind##SetAttribute(object, attribute, &(value), sizeof(value)))

static backend_failure make_layout(plan *self, int operand, const stored *as)
{
    const product_matrix *x = &self->of.operands[operand];
    const int32_t count = (int32_t)self->of.batch_sizes[0];
    GPU_TRY(failure_of(cublasLtMatrixLayoutCreate(&self->layouts[operand], type_of(x->type),
                                                  (uint64_t)as->rows, (uint64_t)as->columns,
                                                  as->leading)));
    cublasLtMatrixLayout_t made = self->layouts[operand];
    if (count > 1) {
        GPU_TRY(SET(MatrixLayout, made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count));
        GPU_TRY(SET(MatrixLayout, made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                    x->batch_strides[0]));
    }
    const int32_t turn = as->flipped ? CUBLAS_OP_T : CUBLAS_OP_N;
    if (operand == PRODUCT_RESULT)
        return NULL;
    return SET(MatmulDesc, self->operation,
               operand == PRODUCT_RIGHT ? CUBLASLT_MATMUL_DESC_TRANSA : CUBLASLT_MATMUL_DESC_TRANSB,
               turn);
}

static backend_failure state_preferences(cublasLtMatmulPreference_t wishes, const product *of)
{
    const uint64_t workspace = WORKSPACE_LIMIT;
    /* Parts of a sum are kept in fp32, and added by a second kernel in a fixed order. */
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    const uint32_t a = alignment_of(of, PRODUCT_RIGHT), b = alignment_of(of, PRODUCT_LEFT);
    const uint32_t d = alignment_of(of, PRODUCT_RESULT);
    GPU_TRY(SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace));
    GPU_TRY(SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions));
    GPU_TRY(SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a));
    GPU_TRY(SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b));
    GPU_TRY(SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, d));
    return SET(MatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, d);
}

/* Chooses the way if the heuristic has an algorithm for it. */
static backend_failure try_way(plan *self, const device *gpu, cublasLtMatmulPreference_t wishes,
                               way asked, uint32_t epilogue)
{
    const cublasLtMatrixLayout_t *layouts = self->layouts;
    int count = 0;
    GPU_TRY(SET(MatmulDesc, self->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue));
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        gpu->blas, self->operation, layouts[PRODUCT_RIGHT], layouts[PRODUCT_LEFT],
        layouts[PRODUCT_RESULT], layouts[PRODUCT_RESULT], wishes, 1, &self->found, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)
        return NULL;
    if (!status && count == 1 && self->found.state == CUBLAS_STATUS_SUCCESS)
        self->chosen = asked;
    return failure_of(status);
}

static uint32_t epilogue_of(const plan *self)
{
    if (self->of.function == POINTWISE_GELU_TANH)
        return self->biased ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    return self->biased ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

static backend_failure try_ways(plan *self, const device *gpu, cublasLtMatmulPreference_t wishes)
{
    const uint32_t epilogue = epilogue_of(self);
    GPU_TRY(state_preferences(wishes, &self->of));
    GPU_TRY(try_way(self, gpu, wishes, WAY_FUSED, epilogue));
    if (self->chosen == WAY_PLAIN && epilogue != CUBLASLT_EPILOGUE_DEFAULT)
        GPU_TRY(try_way(self, gpu, wishes, WAY_UNFUSED, CUBLASLT_EPILOGUE_DEFAULT));
    return NULL;
}

static backend_failure choose(plan *self, const device *gpu, const kernel *job)
{
    const product *of = &self->of;
    const product_matrix *x = of->operands;
    describe(&self->of, job);
    self->biased = job->inputs[2].type != ELEMENT_NONE;
    stored storage[PRODUCT_OPERANDS];
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        if (!find_storage(&storage[i], of, i))
            return NULL;
    if (!has_types(x[PRODUCT_LEFT].type, x[PRODUCT_RIGHT].type, x[PRODUCT_RESULT].type) ||
        of->batch_sizes[0] > MAX_BATCH || product_batches(of) / of->batch_sizes[0] > MAX_CALLS)
        return NULL;
    GPU_TRY(failure_of(cublasLtMatmulDescCreate(&self->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        GPU_TRY(make_layout(self, i, &storage[i]));
    cublasLtMatmulPreference_t wishes;
    GPU_TRY(failure_of(cublasLtMatmulPreferenceCreate(&wishes)));
    backend_failure failure = try_ways(self, gpu, wishes);
    cublasLtMatmulPreferenceDestroy(wishes);
    return failure;
}

/* ---- The family ------------------------------------------------------------------------------ */

/* An epilogue's bias has the result's type. The workspace starts with such a copy, which is also
 * as well aligned as the heuristic assumed. */
static size_t bias_copy_size(const plan *self, const kernel *job)
{
    const element type = self->of.operands[PRODUCT_RESULT].type;
    if (self->chosen != WAY_FUSED || !self->biased ||
        (type == ELEMENT_FLOAT && job->inputs[2].offset % TENSOR_ALIGNMENT == 0))
        return 0;
    return align_up((size_t)self->of.columns * element_size(type), GPU_WORKSPACE_ALIGNMENT);
}

static size_t workspace_needed(const plan *self, const kernel *job)
{
    return self->chosen == WAY_PLAIN ? 0 : bias_copy_size(self, job) + self->found.workspaceSize;
}

/* The ReLU epilogue is a maximum, which may turn a NaN into 0 and so hide it from the NaN guard.
 * That for GELU has a tanh that is not promised to be as exact as fp32. */
static bool supports(const device *gpu, const kernel *job)
{
    (void)gpu;
    const element result = job->outputs[0].type;
    return has_types(job->inputs[0].type, job->inputs[1].type, result) &&
           (job->function == POINTWISE_NONE ||
            (job->function == POINTWISE_GELU_TANH && result != ELEMENT_FLOAT));
}

static void release(void *state)
{
    plan *self = state;
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        if (self->layouts[i])
            cublasLtMatrixLayoutDestroy(self->layouts[i]);
    if (self->operation)
        cublasLtMatmulDescDestroy(self->operation);
    free(self);
}

static backend_failure workspace_size(size_t *out, device *gpu, const kernel *job)
{
    plan *trial = calloc(1, sizeof *trial);
    if (!trial)
        return GPU_NO_HOST_MEMORY;
    backend_failure failure = choose(trial, gpu, job);
    *out = workspace_needed(trial, job);
    release(trial);
    return failure;
}

static backend_failure prepare(void **state, device *gpu, const kernel *job)
{
    plan *self = *state = calloc(1, sizeof *self);
    if (!self)
        return GPU_NO_HOST_MEMORY;
    GPU_TRY(choose(self, gpu, job));
    const size_t needed = workspace_needed(self, job);
    const size_t end = job->workspace.offset + tensor_size(&job->workspace);
    if (needed && (!job->workspace.type || gpu_workspace_offset(job) + needed > end))
        self->chosen = WAY_PLAIN;
    if (self->chosen != WAY_FUSED || !self->biased)
        return NULL;
    const void *bias =
        bias_copy_size(self, job) ? gpu_workspace(gpu, job) : gpu_address(gpu, &job->inputs[2]);
    return SET(MatmulDesc, self->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
}

static backend_failure pack(void *state, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const plan *self = state;
    if (!bias_copy_size(self, job))
        return NULL;
    return product_round_bias(gpu_workspace(gpu, job), &self->of, gpu_address(gpu, &job->inputs[2]),
                              stream);
}

static cublasStatus_t call_library(const plan *self, const device *gpu, const kernel *job,
                                   int64_t batch, cudaStream_t stream)
{
    static const float one = 1, zero = 0;
    const cublasLtMatrixLayout_t *layouts = self->layouts;
    const size_t room = self->found.workspaceSize;
    char *at[PRODUCT_OPERANDS];
    for (int i = 0; i < PRODUCT_OPERANDS; i++)
        at[i] = gpu->block + self->of.operands[i].offset +
                (size_t)product_batch_start(&self->of, i, batch) *
                    element_size(self->of.operands[i].type);
    return cublasLtMatmul(
        gpu->blas, self->operation, &one, at[PRODUCT_RIGHT], layouts[PRODUCT_RIGHT],
        at[PRODUCT_LEFT], layouts[PRODUCT_LEFT], &zero, at[PRODUCT_RESULT], layouts[PRODUCT_RESULT],
        at[PRODUCT_RESULT], layouts[PRODUCT_RESULT], &self->found.algo,
        room ? (char *)gpu_workspace(gpu, job) + bias_copy_size(self, job) : NULL, room, stream);
}

static backend_failure launch(void *state, const device *gpu, const kernel *job,
                              cudaStream_t stream)
{
    const plan *self = state;
    const product *of = &self->of;
    const float *bias = gpu_address(gpu, &job->inputs[2]);
    cublasStatus_t status =
        self->chosen == WAY_PLAIN ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
    for (int64_t batch = 0; batch < product_batches(of) && !status; batch += of->batch_sizes[0])
        status = call_library(self, gpu, job, batch, stream);
    /* The library may yet refuse an algorithm that its heuristic offered. */
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) {
        gpu_note_slow(gpu, "cuBLASLt",
                      (double)(product_batches(of) * of->rows * of->columns) * (double)of->depth,
                      "a product of [%" PRId64 ", %" PRId64 "] and [%" PRId64 ", %" PRId64 "]",
                      of->rows, of->depth, of->depth, of->columns);
        return product_multiply_plainly(gpu, of, bias, stream);
    }
    GPU_TRY(failure_of(status));
    return self->chosen == WAY_UNFUSED ? product_finish(gpu, of, bias, stream) : NULL;
}

const gpu_family gpu_products = {supports, workspace_size, prepare, launch, release, pack};
