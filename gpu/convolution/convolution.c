/* Convolutions and their gradients. Images stay channels last. Only the weight and bias change
 * form: they are packed into the workspace before a convolution, in the images' type, and the
 * weight's gradient is unpacked from there afterwards. Whatever cuDNN has no acceptable engine for,
 * our own kernels do. */
#include "convolution/plain.h"
#include "kernels/kernels.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Layers of one shape share a plan, since cuDNN takes milliseconds to make one. */
typedef struct known_plan {
    convolution_problem problem;
    convolution_plan plan;
    struct known_plan *next;
} known_plan;

struct gpu_convolver {
    cudnnHandle_t handle;
    known_plan *plans;
};

typedef struct {
    const known_plan *chosen;
    tensor parts[CONVOLUTION_PARTS]; /* with the packed filter and bias */
    bool has_epilogue, fuses_epilogue;
    kernel bias_sum;         /* may have no output */
    size_t engine_workspace; /* where it starts */
    size_t workspace_size;
} sequence;

void gpu_convolver_close(device *gpu)
{
    struct gpu_convolver *self = gpu->convolver;
    if (!self)
        return;
    for (known_plan *each = self->plans, *next; each; each = next) {
        next = each->next;
        release_plan(&each->plan);
        free(each);
    }
    if (self->handle)
        cudnnDestroy(self->handle);
    free(self);
    gpu->convolver = NULL;
}

static backend_failure find_plan(const known_plan **out, device *gpu,
                                 const convolution_problem *problem)
{
    if (!gpu->convolver)
        gpu->convolver = calloc(1, sizeof *gpu->convolver);
    struct gpu_convolver *self = gpu->convolver;
    if (!self)
        return GPU_NO_HOST_MEMORY;
    if (!self->handle)
        GPU_TRY(dnn_failure(cudnnCreate(&self->handle)));
    for (*out = self->plans; *out; *out = (*out)->next)
        if (memcmp(&(*out)->problem, problem, sizeof *problem) == 0)
            return NULL;
    known_plan *made = calloc(1, sizeof *made);
    if (!made)
        return GPU_NO_HOST_MEMORY;
    *made = (known_plan){*problem, .next = self->plans};
    *out = self->plans = made;
    return plan_convolution(&made->plan, &(planning_target){self->handle}, problem);
}

static int alignment_of(const tensor *of)
{
    return of->type ? (int)lowest_bit(of->offset | FULL_ALIGNMENT) : 0;
}

static backend_failure choose_plan(sequence *steps, device *gpu, const kernel *job)
{
    const image_settings *settings = &job->as.image;
    convolution_problem problem = {.kind = job->kind, .type = job->inputs[0].type};
    problem.allows_tf32 = gpu->tf32;
    memcpy(problem.window, settings->window, sizeof problem.window);
    for (int part = 0; part < PART_ADDEND; part++) {
        memcpy(problem.sizes[part], steps->parts[part].shape.sizes, sizeof problem.sizes[part]);
        problem.alignments[part] = alignment_of(&steps->parts[part]);
    }
    steps->has_epilogue =
        job->kind != KERNEL_FILTER_GRADIENT &&
        (settings->rectifies || steps->parts[PART_ADDEND].type || steps->parts[PART_BIAS].type);
    GPU_TRY(find_plan(&steps->chosen, gpu, &problem));
    /* No engine with a ReLU promises to keep a NaN, which would then be hidden from the NaN guard.
     */
    if (!steps->has_epilogue || job->kind != KERNEL_CONVOLUTION || settings->rectifies)
        return NULL;
    for (int part = PART_ADDEND; part <= PART_BIAS; part++)
        problem.alignments[part] = alignment_of(&steps->parts[part]);
    const known_plan *fused;
    GPU_TRY(find_plan(&fused, gpu, &problem));
    const convolution_plan *alone = &steps->chosen->plan;
    const bool loses_tensor_cores =
        alone->descriptor && alone->uses_tensor_cores && !fused->plan.uses_tensor_cores;
    steps->fuses_epilogue = fused->plan.descriptor && !loses_tensor_cores;
    if (steps->fuses_epilogue)
        steps->chosen = fused;
    return NULL;
}

static tensor packed(sequence *steps, const kernel *job, const tensor *parameter)
{
    tensor made = {parameter->type ? job->inputs[0].type : ELEMENT_NONE, .shape = parameter->shape};
    made.offset = gpu_workspace_offset(job) + gpu_carve(&steps->workspace_size, tensor_size(&made));
    return made;
}

static void find_parts(sequence *steps, const kernel *job)
{
    const tensor *in = job->inputs, *out = job->outputs;
    const bool forward = job->kind == KERNEL_CONVOLUTION;
    const bool unpacks = job->kind == KERNEL_FILTER_GRADIENT;
    steps->parts[PART_SOURCE] = forward ? *in : unpacks ? in[GRADIENT_SOURCE] : *out;
    steps->parts[PART_FILTER] = packed(steps, job, unpacks ? out : &in[IMAGE_WEIGHT]);
    steps->parts[PART_RESULT] = forward ? *out : *in;
    steps->parts[PART_ADDEND] = in[IMAGE_ADDEND];
    steps->parts[PART_BIAS] = packed(steps, job, &in[IMAGE_BIAS]);
}

static backend_failure arrange(sequence *steps, device *gpu, const kernel *job)
{
    *steps = (sequence){0};
    find_parts(steps, job);
    GPU_TRY(choose_plan(steps, gpu, job));
    steps->engine_workspace = gpu_carve(&steps->workspace_size, steps->chosen->plan.workspace_size);
    if (job->kind != KERNEL_FILTER_GRADIENT || !job->outputs[1].type)
        return NULL;
    size_t size;
    steps->bias_sum = gpu_sum_of_pixels(job->inputs, 1);
    steps->bias_sum.outputs[0] = job->outputs[1];
    GPU_TRY(gpu_reductions.workspace_size(&size, gpu, &steps->bias_sum));
    steps->bias_sum.workspace =
        gpu_workspace_part(job, gpu_carve(&steps->workspace_size, size), size);
    return NULL;
}

static backend_failure workspace_size(size_t *out, device *gpu, const kernel *job)
{
    sequence steps;
    GPU_TRY(arrange(&steps, gpu, job));
    *out = steps.workspace_size;
    return NULL;
}

static backend_failure prepare(void **state, device *gpu, const kernel *job)
{
    *state = malloc(sizeof(sequence));
    return *state ? arrange(*state, gpu, job) : GPU_NO_HOST_MEMORY;
}

static backend_failure pack(void *state, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const sequence *steps = state;
    return launch_repacking(gpu, job, steps->parts, stream);
}

/* As in PyTorch, one handle serves all streams, each call having a workspace of its own. */
static cudnnStatus_t call_library(const sequence *steps, const device *gpu, const kernel *job,
                                  void *const *addresses, cudaStream_t stream)
{
    const known_plan *chosen = steps->chosen;
    if (!chosen->plan.descriptor)
        return CUDNN_STATUS_NOT_SUPPORTED;
    char *workspace = (char *)gpu_workspace(gpu, job) + steps->engine_workspace;
    const cudnnStatus_t status = cudnnSetStream(gpu->convolver->handle, stream);
    return status ? status
                  : execute_plan(gpu->convolver->handle, &chosen->plan, &chosen->problem, addresses,
                                 chosen->plan.workspace_size ? workspace : NULL);
}

static void note_refusal(const device *gpu, const convolution_problem *problem)
{
    const int64_t *filter = problem->sizes[PART_FILTER], *result = problem->sizes[PART_RESULT];
    const int64_t pixels = result[0] * result[2] * result[3];
    gpu_note_slow(
        gpu, "cuDNN", (double)pixels * (double)(filter[0] * filter[1] * filter[2] * filter[3]),
        "%s by [%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "]",
        problem->kind == KERNEL_CONVOLUTION ? "a convolution" : "a gradient of a convolution",
        filter[0], filter[1], filter[2], filter[3]);
}

static backend_failure convolve(const sequence *steps, const device *gpu, const kernel *job,
                                cudaStream_t stream)
{
    void *addresses[CONVOLUTION_PARTS];
    for (int part = 0; part < CONVOLUTION_PARTS; part++)
        addresses[part] = gpu_address(gpu, &steps->parts[part]);
    const cudnnStatus_t status = call_library(steps, gpu, job, addresses, stream);
    /* An engine may be planned, and yet refuse to run. */
    const bool refused = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
    if (refused)
        note_refusal(gpu, &steps->chosen->problem);
    GPU_TRY(refused ? launch_plain_convolution(&steps->chosen->problem, addresses, stream)
                    : dnn_failure(status));
    const bool finishes = steps->has_epilogue && (refused || !steps->fuses_epilogue);
    return finishes ? launch_epilogue(gpu, job, stream) : NULL;
}

static backend_failure launch(void *state, const device *gpu, const kernel *job,
                              cudaStream_t stream)
{
    const sequence *steps = state;
    GPU_TRY(convolve(steps, gpu, job, stream));
    if (job->kind != KERNEL_FILTER_GRADIENT)
        return NULL;
    GPU_TRY(launch_repacking(gpu, job, steps->parts, stream));
    return job->outputs[1].type ? gpu_reductions.launch(NULL, gpu, &steps->bias_sum, stream) : NULL;
}

const gpu_family gpu_convolution = {NULL, workspace_size, prepare, launch, free, pack};
