/* The products of linear layers, where product.c suits the processor. */
#include "cpu/product.h"

static product product_of(const kernel *job)
{
    const tensor *a = job->inputs, *b = &job->inputs[1];
    const int64_t columns = job->transpose[1] ? tensor_rows(b) : tensor_columns(b);
    return (product){
        .a = {NULL, tensor_columns(a), is_half(a)},
        .b = {NULL, tensor_columns(b), is_half(b)},
        .c = {NULL, columns, is_half(job->outputs)},
        .a_flipped = job->transpose[0],
        .b_flipped = job->transpose[1],
        .has_bias = job->inputs[2].type != ELEMENT_NONE,
        .rectifies = job->function == POINTWISE_RELU,
        .sizes = {job->transpose[0] ? tensor_columns(a) : tensor_rows(a), columns,
                  job->transpose[0] ? tensor_rows(a) : tensor_columns(a)},
    };
}

/* Packing rounds an fp32 `b`. A small one is better rounded once, as the copy stays in the cache.
 */
static bool supports(const kernel *job)
{
    enum { SMALL_WEIGHT = 2 << 20 /* bytes */ };
    const tensor *a = job->inputs, *b = &job->inputs[1];
    const bool rounds = b->type == ELEMENT_FLOAT && tensor_size(b) > SMALL_WEIGHT;
    return product_suits(a) && (a->type == b->type || rounds) &&
           job->inputs->offset % sizeof(word) == 0 &&
           (job->function == POINTWISE_NONE || job->function == POINTWISE_RELU);
}

static dnnl_status_t workspace_size(size_t *out, const device *cpu, const kernel *job)
{
    product p = product_of(job);
    *out = (size_t)product_plan(&p, cpu->threads) * sizeof(word);
    return dnnl_success;
}

static int64_t scratch(const device *cpu, const kernel *job)
{
    product p = product_of(job);
    product_plan(&p, cpu->threads);
    return p.share_size;
}

static dnnl_status_t run(void *state, const device *cpu, const kernel *job)
{
    (void)state;
    product p = product_of(job);
    product_plan(&p, cpu->threads);
    p.a.first = cpu_address(cpu, job->inputs);
    p.b.first = cpu_address(cpu, &job->inputs[1]);
    p.c.first = cpu_address(cpu, job->outputs);
    p.bias = cpu_address(cpu, &job->inputs[2]);
    product_run(&p, cpu, cpu_address(cpu, &job->workspace));
    return dnnl_success;
}

const cpu_task cpu_linear = {
    .supports = supports, .workspace_size = workspace_size, .run = run, .scratch = scratch};
