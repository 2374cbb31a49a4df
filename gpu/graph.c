/* Captures a list of kernels as a CUDA graph, and replays it.
 *
 * Kernels are captured on a few streams, called lanes, and each waits only for those whose memory
 * it shares. So small updates and weight gradients run beside the rest of the backward pass, and
 * the result is still that of running the list in order. */
#include "graph.h"

#include "transfers.h"

#include <stdlib.h>

/* A kernel waits for all that lie further back than this, which bounds the search. */
enum { LOOK_BACK = 256 };

struct executable {
    device *gpu;
    const kernel *kernels;
    size_t count;
    cudaGraphExec_t graph;
    void *states[]; /* for each kernel */
};

typedef struct {
    size_t first, end;
    bool written;
} use;

/* Kernels are numbered from 1, and number 0 stands for the start of the capture. The packing of a
 * kernel's weights has a number of its own. */
typedef struct {
    const gpu_family *family;
    use uses[KERNEL_OPERANDS];
    int use_count, lane;
    cudaEvent_t done;
} placed;

typedef struct {
    cudaStream_t stream;
    bool joined; /* to the capture */
    size_t last;
    size_t awaited[GPU_LANES]; /* the last kernel of each lane that it has waited for */
} lane;

typedef struct {
    placed *kernels;
    size_t count;
    lane lanes[GPU_LANES];
    int lane_count;
} capture;

static void add_use(placed *to, const tensor *operand, bool written)
{
    if (operand->type != ELEMENT_NONE)
        to->uses[to->use_count++] =
            (use){operand->offset, operand->offset + tensor_extent(operand), written};
}

static void list_uses(placed *to, const kernel *job, bool only_packs)
{
    to->family = gpu_family_of(job->kind);
    for (int i = 0; i < MAX_KERNEL_INPUTS; i++)
        if (!only_packs || (i >= GPU_FIRST_PACKED && i <= GPU_LAST_PACKED))
            add_use(to, &job->inputs[i], false);
    for (int i = 0; i < MAX_KERNEL_OUTPUTS && !only_packs; i++)
        add_use(to, &job->outputs[i], true);
    add_use(to, &job->workspace, true);
}

static bool must_follow(const placed *later, const placed *earlier)
{
    for (const use *a = later->uses; a < later->uses + later->use_count; a++)
        for (const use *b = earlier->uses; b < earlier->uses + earlier->use_count; b++)
            if ((a->written || b->written) && a->first < b->end && b->first < a->end)
                return true;
    return false;
}

/* Gives the last kernel of each lane that kernel `number` must follow, or 0. */
static void find_needs(size_t needs[GPU_LANES], const capture *all, size_t number)
{
    int open = 0;
    for (int i = 0; i < all->lane_count; i++)
        open += all->lanes[i].last != 0;
    for (size_t at = number - 1; at > 0 && open; at--) {
        const placed *earlier = &all->kernels[at];
        if (!needs[earlier->lane] &&
            (number - at > LOOK_BACK || must_follow(&all->kernels[number], earlier))) {
            needs[earlier->lane] = at;
            open--;
        }
    }
}

/* One that ends with a kernel that it must follow anyway, or else the one idle for longest. The
 * last lane is kept for what goes one at a time, so that nothing else queues behind a slow sum. */
static int choose_lane(const capture *all, const placed *next, const size_t needs[GPU_LANES])
{
    const int kept = all->lane_count - 1;
    if (next->family->one_at_a_time)
        return kept;
    int continued = -1, idle = 0;
    for (int i = 0; i < kept; i++) {
        size_t last = all->lanes[i].last;
        if (last && needs[i] == last && (continued < 0 || last > needs[continued]))
            continued = i;
        if (last < all->lanes[idle].last)
            idle = i;
    }
    return continued >= 0 ? continued : idle;
}

static backend_failure wait_for(lane *waiting, const placed *earlier)
{
    return gpu_failure(cudaStreamWaitEvent(waiting->stream, earlier->done, 0));
}

static backend_failure mark_done(placed *ended, const lane *on)
{
    GPU_TRY(gpu_failure(cudaEventCreateWithFlags(&ended->done, cudaEventDisableTiming)));
    return gpu_failure(cudaEventRecord(ended->done, on->stream));
}

static backend_failure capture_kernel(capture *all, const executable *compiled, size_t position,
                                      bool only_packs)
{
    const kernel *job = &compiled->kernels[position];
    const size_t number = ++all->count;
    placed *next = &all->kernels[number];
    size_t needs[GPU_LANES] = {0};
    list_uses(next, job, only_packs);
    find_needs(needs, all, number);
    next->lane = choose_lane(all, next, needs);
    lane *own = &all->lanes[next->lane];
    if (!own->joined)
        GPU_TRY(wait_for(own, &all->kernels[0]));
    own->joined = true;
    for (int i = 0; i < all->lane_count; i++) {
        if (i == next->lane || needs[i] <= own->awaited[i])
            continue;
        GPU_TRY(wait_for(own, &all->kernels[needs[i]]));
        own->awaited[i] = needs[i];
    }
    own->last = number;
    GPU_TRY((only_packs ? next->family->pack : next->family->launch)(
        compiled->states[position], compiled->gpu, job, own->stream));
    return mark_done(next, own);
}

static backend_failure capture_kernels(capture *all, const executable *compiled)
{
    lane *origin = &all->lanes[0];
    origin->joined = true;
    GPU_TRY(mark_done(&all->kernels[0], origin));
    for (size_t i = 0; i < compiled->count; i++) {
        const kernel *job = &compiled->kernels[i];
        if (gpu_family_of(job->kind)->pack && job->workspace.type &&
            job->inputs[GPU_FIRST_PACKED].type)
            GPU_TRY(capture_kernel(all, compiled, i, true));
        GPU_TRY(capture_kernel(all, compiled, i, false));
    }
    for (const lane *each = origin + 1; each < origin + all->lane_count; each++)
        if (each->last)
            GPU_TRY(wait_for(origin, &all->kernels[each->last]));
    return NULL;
}

/* The relaxed mode lets a library load its code on first use, which here is during the capture. */
static backend_failure capture_graph(executable *compiled, capture *all)
{
    for (int i = 0; i < all->lane_count; i++)
        all->lanes[i].stream = compiled->gpu->lanes[i];
    cudaStream_t origin = all->lanes[0].stream;
    GPU_TRY(gpu_failure(cudaStreamBeginCapture(origin, cudaStreamCaptureModeRelaxed)));
    backend_failure failure = capture_kernels(all, compiled);
    cudaGraph_t graph = NULL;
    cudaError_t status = cudaStreamEndCapture(origin, &graph);
    if (!failure && status == cudaSuccess)
        status = cudaGraphInstantiateWithFlags(&compiled->graph, graph, 0);
    if (graph)
        cudaGraphDestroy(graph);
    return failure ? failure : gpu_failure(status);
}

static backend_failure build_graph(executable *compiled)
{
    capture all = {
        .kernels = calloc(2 * compiled->count + 1, sizeof *all.kernels),
        .lane_count = getenv("CKPT_CUDA_IN_ORDER") ? 1 : GPU_LANES,
    };
    if (!all.kernels)
        return GPU_NO_HOST_MEMORY;
    backend_failure failure = capture_graph(compiled, &all);
    for (size_t i = 0; i <= all.count; i++)
        if (all.kernels[i].done)
            cudaEventDestroy(all.kernels[i].done);
    free(all.kernels);
    return failure;
}

static backend_failure prepare_and_build(executable *compiled)
{
    GPU_TRY(gpu_select(compiled->gpu));
    for (size_t i = 0; i < compiled->count; i++) {
        const kernel *job = &compiled->kernels[i];
        const gpu_family *family = gpu_family_of(job->kind);
        if (family->prepare)
            GPU_TRY(family->prepare(&compiled->states[i], compiled->gpu, job));
    }
    return build_graph(compiled);
}

backend_failure gpu_compile(executable **out, device *gpu, const kernel *kernels, size_t count)
{
    executable *compiled = calloc(1, sizeof *compiled + count * sizeof *compiled->states);
    if (!compiled)
        return GPU_NO_HOST_MEMORY;
    compiled->gpu = gpu;
    compiled->kernels = kernels;
    compiled->count = count;
    backend_failure failure = prepare_and_build(compiled);
    if (failure)
        gpu_release(compiled);
    else
        *out = compiled;
    return failure;
}

backend_failure gpu_run(device *gpu, executable *compiled)
{
    GPU_TRY(gpu_flush(gpu));
    return gpu_failure(cudaGraphLaunch(compiled->graph, gpu->stream));
}

void gpu_release(executable *compiled)
{
    if (compiled->graph) {
        gpu_select(compiled->gpu); /* fails if the GPU has, and the graph must go all the same */
        cudaStreamSynchronize(compiled->gpu->stream);
        cudaGraphExecDestroy(compiled->graph);
    }
    for (size_t i = 0; i < compiled->count; i++)
        if (compiled->states[i])
            gpu_family_of(compiled->kernels[i].kind)->release(compiled->states[i]);
    free(compiled);
}
