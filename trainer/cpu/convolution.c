/* Convolutions and their gradients, as oneDNN primitives unless ours are faster. Images
 * stay channels last. Only the weight changes form: it is packed into the workspace before a
 * convolution, in the images' type, and its gradient is unpacked from there afterwards. */
#include "cpu/image.h"
#include "cpu/onednn.h"

#include <stdlib.h>

/* A kernel's operands, by their part in the forward convolution. */
enum { SOURCE, RESULT, WEIGHT, BIAS, PARTS, PACKED = PARTS, LAYOUTS };

typedef struct {
    const tensor *parts[PARTS];
    int roles[PARTS];
    dnnl_memory_desc_t layouts[LAYOUTS];
    onednn_convolution geometry;
    dnnl_primitive_desc_t description;
} problem;

typedef struct {
    cpu_primitive steps[2]; /* the convolution and the weight's reordering, as they run */
} sequence;

static problem problem_of(const kernel *job)
{
    const tensor *in = job->inputs, *out = job->outputs;
    if (job->kind == KERNEL_CONVOLUTION)
        return (problem){{in, out, &in[IMAGE_WEIGHT], &in[IMAGE_BIAS]},
                         {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS}};
    if (job->kind == KERNEL_TRANSPOSED_CONVOLUTION)
        return (problem){{out, in, &in[IMAGE_WEIGHT], &in[IMAGE_BIAS]},
                         {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS}};
    return (problem){{&in[GRADIENT_SOURCE], in, &out[0], &out[1]},
                     {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS}};
}

static void problem_free(problem *p)
{
    dnnl_primitive_desc_destroy(p->description);
    for (int i = 0; i < LAYOUTS; i++)
        onednn_layout_destroy(&p->layouts[i]);
}

static void set_geometry(problem *p, const window_axis *window)
{
    for (int axis = 0; axis < IMAGE_AXES; axis++) {
        window_axis w = window[axis];
        int64_t places = p->parts[RESULT]->shape.sizes[IMAGE_HEIGHT + axis];
        int64_t reach = (places - 1) * w.stride + (w.size - 1) * w.dilation + 1;
        int64_t overhang = reach - w.padding - p->parts[SOURCE]->shape.sizes[IMAGE_HEIGHT + axis];
        p->geometry.strides[axis] = w.stride;
        p->geometry.gaps[axis] = w.dilation - 1;
        p->geometry.before[axis] = w.padding;
        p->geometry.after[axis] = overhang > 0 ? overhang : 0;
    }
}

static dnnl_status_t set_layouts(problem *p, const kernel *job)
{
    dnnl_data_type_t type = is_half(p->parts[SOURCE]) ? dnnl_bf16 : dnnl_f32;
    const int64_t *w = p->parts[WEIGHT]->shape.sizes, groups = job->as.image.groups;
    const dnnl_dim_t grouped[] = {groups, w[0] / groups, w[1], w[2], w[3]};
    const int rank = groups > 1 ? 5 : 4;
    dnnl_dims_t sizes = {0};
    memcpy(sizes, grouped + (groups == 1), rank * sizeof *sizes);
    dnnl_status_t status = onednn_layout_create(&p->layouts[WEIGHT], rank, sizes, dnnl_f32,
                                                groups > 1 ? dnnl_goihw : dnnl_oihw);
    if (!status)
        status = onednn_layout_create(&p->layouts[PACKED], rank, sizes,
                                      job->kind == KERNEL_FILTER_GRADIENT ? dnnl_f32 : type,
                                      dnnl_format_tag_any);
    for (int part = SOURCE; part <= RESULT && !status; part++) {
        memcpy(sizes, p->parts[part]->shape.sizes, IMAGE_RANK * sizeof *sizes);
        status = onednn_layout_create(&p->layouts[part], IMAGE_RANK, sizes, type, dnnl_nhwc);
    }
    if (!status && p->parts[BIAS]->type)
        status = onednn_layout_create(&p->layouts[BIAS], 1, (dnnl_dims_t){w[0]}, dnnl_f32, dnnl_a);
    return status;
}

static dnnl_status_t create_description(problem *p, dnnl_engine_t engine, kernel_kind kind,
                                        const_dnnl_primitive_attr_t attributes)
{
    p->geometry.pass = kind == KERNEL_CONVOLUTION       ? dnnl_forward_training
                       : kind == KERNEL_FILTER_GRADIENT ? dnnl_backward_weights
                                                        : dnnl_backward_data;
    p->geometry.x = onednn_view(&p->layouts[SOURCE]);
    p->geometry.weight = onednn_view(&p->layouts[PACKED]);
    p->geometry.bias = onednn_view(&p->layouts[BIAS]);
    p->geometry.y = onednn_view(&p->layouts[RESULT]);
    return onednn_describe_convolution(&p->description, engine, &p->geometry, attributes);
}

static dnnl_status_t describe(problem *p, const device *cpu, const kernel *job)
{
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_post_ops_t epilogue = NULL;
    set_geometry(p, job->as.image.window);
    dnnl_status_t status = set_layouts(p, job);
    if (!status)
        status = dnnl_primitive_attr_create(&attributes);
    if (!status)
        status = dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user);
    if (!status)
        status = dnnl_post_ops_create(&epilogue);
    if (!status && job->as.image.rectifies)
        status = onednn_append_activation(epilogue, dnnl_eltwise_relu, job->as.image.slope);
    if (!status)
        status = dnnl_primitive_attr_set_post_ops(attributes, epilogue);
    if (!status)
        status = create_description(p, cpu->engine, job->kind, attributes);
    dnnl_post_ops_destroy(epilogue);
    dnnl_primitive_attr_destroy(attributes);
    return status;
}

static onednn_layout layout_for(const problem *p, int role)
{
    return dnnl_primitive_desc_query_md(p->description, dnnl_query_exec_arg_md, role);
}

static size_t room_for(const problem *p, int role)
{
    return align_up(dnnl_memory_desc_get_size(layout_for(p, role)), TENSOR_ALIGNMENT);
}

static dnnl_status_t workspace_size(size_t *out, const device *cpu, const kernel *job)
{
    problem p = problem_of(job);
    dnnl_status_t status = describe(&p, cpu, job);
    if (!status)
        *out = room_for(&p, p.roles[WEIGHT]) + room_for(&p, DNNL_ARG_SCRATCHPAD);
    problem_free(&p);
    return status;
}

static dnnl_status_t bind(cpu_primitive *step, const device *cpu, int role, onednn_layout of,
                          void *at)
{
    if (!at)
        return dnnl_success;
    dnnl_exec_arg_t *argument = &step->arguments[step->argument_count++];
    argument->arg = role;
    return dnnl_memory_create(&argument->memory, of, cpu->engine, at);
}

static dnnl_status_t create_convolution(cpu_primitive *step, const problem *p, const device *cpu,
                                        const kernel *job)
{
    char *packed = cpu_address(cpu, &job->workspace);
    dnnl_status_t status = bind(step, cpu, DNNL_ARG_SCRATCHPAD, layout_for(p, DNNL_ARG_SCRATCHPAD),
                                packed + room_for(p, p->roles[WEIGHT]));
    for (int part = 0; part < PARTS && !status; part++)
        status = bind(step, cpu, p->roles[part], layout_for(p, p->roles[part]),
                      part == WEIGHT ? packed : cpu_address(cpu, p->parts[part]));
    return status ? status : dnnl_primitive_create(&step->handle, p->description);
}

static dnnl_status_t create_reordering(cpu_primitive *step, const problem *p, const device *cpu,
                                       const kernel *job, bool unpacks)
{
    const onednn_layout forms[] = {onednn_view(&p->layouts[WEIGHT]),
                                   layout_for(p, p->roles[WEIGHT])};
    void *const places[] = {cpu_address(cpu, p->parts[WEIGHT]), cpu_address(cpu, &job->workspace)};
    dnnl_primitive_desc_t description = NULL;
    dnnl_status_t status = dnnl_reorder_primitive_desc_create(
        &description, forms[unpacks], cpu->engine, forms[!unpacks], cpu->engine, NULL);
    if (!status)
        status = bind(step, cpu, DNNL_ARG_FROM, forms[unpacks], places[unpacks]);
    if (!status)
        status = bind(step, cpu, DNNL_ARG_TO, forms[!unpacks], places[!unpacks]);
    if (!status)
        status = dnnl_primitive_create(&step->handle, description);
    dnnl_primitive_desc_destroy(description);
    return status;
}

static dnnl_status_t prepare(void **state, const device *cpu, const kernel *job)
{
    sequence *made = *state = calloc(1, sizeof *made);
    if (!made)
        return dnnl_out_of_memory;
    const bool unpacks = job->kind == KERNEL_FILTER_GRADIENT;
    problem p = problem_of(job);
    dnnl_status_t status = describe(&p, cpu, job);
    if (!status)
        status = create_convolution(&made->steps[!unpacks], &p, cpu, job);
    if (!status)
        status = create_reordering(&made->steps[unpacks], &p, cpu, job, unpacks);
    problem_free(&p);
    return status;
}

static dnnl_status_t run(void *state, const device *cpu, const kernel *job)
{
    (void)job;
    const cpu_primitive *steps = ((const sequence *)state)->steps;
    dnnl_status_t status = dnnl_success;
    for (const cpu_primitive *step = steps; step < steps + 2 && !status; step++)
        status = dnnl_primitive_execute(step->handle, cpu->stream, step->argument_count,
                                        step->arguments);
    return status;
}

static void release(void *state)
{
    sequence *made = state;
    for (int i = 0; made && i < 2; i++)
        cpu_primitive_destroy(&made->steps[i]);
    free(made);
}

/* oneDNN 2.6 loses an addend with SSE4.1, and at pixels that see only padding. */
static bool supports(const kernel *job)
{
    return !job->inputs[IMAGE_ADDEND].type &&
           (job->kind == KERNEL_CONVOLUTION || !job->as.image.rectifies);
}

const cpu_task cpu_convolution = {supports, workspace_size, prepare, run, release};
