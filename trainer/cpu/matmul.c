/* Matrix products as oneDNN primitives, with bias and activation applied while in registers. */
#include "cpu/cpu.h"
#include "cpu/onednn.h"

static dnnl_alg_kind_t activation_of(pointwise function)
{
    return function == POINTWISE_RELU ? dnnl_eltwise_relu : dnnl_alg_kind_undef;
}

static bool supports(const kernel *job)
{
    return job->inputs[0].type == job->inputs[1].type &&
           (job->function == POINTWISE_NONE || activation_of(job->function) != dnnl_alg_kind_undef);
}

static onednn_matrix matrix_of(const kernel *job, const tensor *operand, bool transpose)
{
    if (operand->type == ELEMENT_NONE)
        return (onednn_matrix){0};
    dnnl_data_type_t type = operand->type == ELEMENT_BF16 ? dnnl_bf16 : dnnl_f32;
    int64_t rows = tensor_rows(operand), columns = tensor_columns(operand);
    if (job->kind == KERNEL_MATMUL)
        return transpose ? (onednn_matrix){type, 2, {columns, rows}, {1, columns}}
                         : (onednn_matrix){type, 2, {rows, columns}, {columns, 1}};
    onednn_matrix batch = {type, operand->shape.rank};
    for (int i = 0; i < batch.rank; i++) {
        batch.sizes[i] = operand->shape.sizes[i];
        batch.strides[i] = tensor_stride(operand, i);
    }
    return batch;
}

static dnnl_status_t describe(dnnl_primitive_desc_t *out, const device *cpu, const kernel *job)
{
    const onednn_matrix operands[PRODUCT_OPERANDS] = {
        [PRODUCT_LEFT] = matrix_of(job, &job->inputs[0], job->transpose[0]),
        [PRODUCT_RIGHT] = matrix_of(job, &job->inputs[1], job->transpose[1]),
        [PRODUCT_BIAS] = matrix_of(job, &job->inputs[2], false),
        [PRODUCT_RESULT] = matrix_of(job, &job->outputs[0], false),
    };
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_post_ops_t epilogue = NULL;
    dnnl_status_t status = dnnl_primitive_attr_create(&attributes);
    if (!status)
        status = dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user);
    if (!status)
        status = dnnl_post_ops_create(&epilogue);
    if (!status && job->function != POINTWISE_NONE)
        status = onednn_append_activation(epilogue, activation_of(job->function), 0);
    if (!status)
        status = dnnl_primitive_attr_set_post_ops(attributes, epilogue);
    if (!status)
        status = onednn_describe_matmul(out, cpu->engine, operands, attributes);
    dnnl_post_ops_destroy(epilogue);
    dnnl_primitive_attr_destroy(attributes);
    return status;
}

const cpu_mapping cpu_matmul = {
    .supports = supports,
    .describe = describe,
    .inputs = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS},
    .outputs = {DNNL_ARG_DST},
};
