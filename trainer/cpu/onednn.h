/* The calls that differ between oneDNN 2 and 3, in one form. */
#ifndef TRAINER_CPU_ONEDNN_H
#define TRAINER_CPU_ONEDNN_H

#include <dnnl.h>

/* A matrix, or a batch of them. A rank of 0 means no operand. */
typedef struct {
    dnnl_data_type_t type;
    int rank;
    dnnl_dims_t sizes, strides;
} onednn_matrix;

enum { PRODUCT_LEFT, PRODUCT_RIGHT, PRODUCT_BIAS, PRODUCT_RESULT, PRODUCT_OPERANDS };

dnnl_status_t onednn_describe_matmul(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                     const onednn_matrix operands[PRODUCT_OPERANDS],
                                     const_dnnl_primitive_attr_t attributes);
dnnl_status_t onednn_append_activation(dnnl_post_ops_t epilogue, dnnl_alg_kind_t activation,
                                       float slope);

#endif
