/* Sums and extremes along the middle of [outer, length, inner]. Where few results would leave the
 * GPU idle, a first pass reduces slices of the length and a second reduces those. */
#include "kernels/columns.cuh"
#include "kernels/teams.cuh"

namespace
{

constexpr int TURNS = 8;                /* the packs that a thread should get at least */
constexpr int64_t MOST_SLICES = 256;    /* of columns */
constexpr int64_t RUN_SLICE = 4 * 4096; /* the least elements in a slice of a run */

struct pass {
    array from, to;
    column_layout columns;
    row_layout slices; /* of runs, which are columns that have no neighbours */
    reduction how;
    float scale;
};

/* A NaN beats all. */
DEVICE_FUNCTION float combine(reduction how, float total, float next)
{
    if (how == REDUCE_SUM)
        return total + next;
    return (how == REDUCE_MAX ? next > total : next < total) || next != next ? next : total;
}

DEVICE_FUNCTION float neutral_of(reduction how)
{
    return how == REDUCE_SUM ? 0 : how == REDUCE_MAX ? -INFINITY : INFINITY;
}

__global__ void __launch_bounds__(BLOCK_THREADS) reduce_columns(const pass work)
{
    const strip mine = strip_of(work.columns);
    pack totals = pack_of(neutral_of(work.how));
    for_rows(mine, work.from, [&](const pack &x) {
        if (work.how == REDUCE_SUM)
            return add_to(totals, x);
        EACH_OF_PACK (i)
            totals.at[i] = combine(work.how, totals.at[i], x.at[i]);
    });
    strip_fold(totals, work.columns, [&](float a, float b) { return combine(work.how, a, b); });
    EACH_OF_PACK (i)
        totals.at[i] *= work.scale;
    store(work.to, result_place(mine, work.columns), mine.leads ? mine.count : 0, totals);
}

__global__ void __launch_bounds__(MAX_TEAM) reduce_runs(const pass work)
{
    team us = team_of(work.slices);
    int64_t run = us.row;
    const int64_t before = take_digit(run, work.columns.slices) * work.slices.width;
    us.start = run * work.columns.length + before;
    us.width = smaller(us.width, work.columns.length - before);
    const float neutral = neutral_of(work.how);
    pack totals = pack_of(neutral);
    for_packs(us, [&](int64_t column, int count) {
        const pack x = load(work.from, us.start + column, count);
        EACH_OF_PACK (i)
            totals.at[i] = combine(work.how, totals.at[i], i < count ? x.at[i] : neutral);
    });
    float total = neutral;
    EACH_OF_PACK (i)
        total = combine(work.how, total, totals.at[i]);
    total = team_fold(us, total, [&](float a, float b) { return combine(work.how, a, b); });
    if (us.leads)
        store_one(work.to, us.row, total * work.scale);
}

pass plan_pass(int64_t outer, int64_t length, int64_t inner, bool last)
{
    pass work = {};
    if (inner > 1) {
        work.columns = columns_of(outer, length, inner, TURNS, last ? 1 : MOST_SLICES);
        return work;
    }
    const int64_t wanted = last ? 1 : divide_up(FILLING_THREADS, outer * MAX_TEAM);
    const int64_t slice = larger(RUN_SLICE, divide_up(length, wanted * PACK) * PACK);
    work.columns = {outer, length, 1, 1, divide_up(length, slice), slice};
    work.slices = layout_of(outer * work.columns.slices, smaller(slice, length), 2 * PACK);
    return work;
}

pass first_pass(const kernel *job)
{
    const tensor *x = job->inputs;
    if (job->kind == KERNEL_SUM_ROWS)
        return plan_pass(1, tensor_rows(x), tensor_columns(x), false);
    return plan_pass(x->shape.sizes[0], x->shape.sizes[1], x->shape.sizes[2], false);
}

backend_failure workspace_size(size_t *out, device *, const kernel *job)
{
    const column_layout of = first_pass(job).columns;
    *out = of.slices > 1 ? (size_t)(of.sections * of.slices * of.width) * sizeof(float) : 0;
    return nullptr;
}

backend_failure launch_pass(pass work, array to, array from, reduction how, float scale,
                            cudaStream_t stream)
{
    work.to = to;
    work.from = from;
    work.how = how;
    work.scale = scale;
    return work.columns.width > 1 ? launch_columns(reduce_columns, work.columns, stream, work)
                                  : launch_teams(reduce_runs, work.slices, stream, work);
}

backend_failure launch(void *, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const reduction how = job->kind == KERNEL_REDUCE ? job->as.reduction : REDUCE_SUM;
    pass work = first_pass(job);
    array from = array_of(gpu, job->inputs);
    if (work.columns.slices > 1) {
        const array partial = floats_at(gpu_workspace(gpu, job));
        GPU_TRY(launch_pass(work, partial, from, how, 1, stream));
        work = plan_pass(work.columns.sections, work.columns.slices, work.columns.width, true);
        from = partial;
    }
    return launch_pass(work, array_of(gpu, job->outputs), from, how, job->scale, stream);
}

} // namespace

kernel gpu_sum_of_pixels(const tensor *image, int64_t sections)
{
    const int64_t channels = image->shape.sizes[IMAGE_CHANNELS];
    kernel sum = {KERNEL_REDUCE, {*image}};
    sum.inputs[0].strided = false;
    sum.inputs[0].shape = {3,
                           {sections, shape_count(&image->shape) / sections / channels, channels}};
    sum.scale = 1;
    sum.as.reduction = REDUCE_SUM;
    return sum;
}

const gpu_family gpu_reductions = {nullptr, workspace_size, nullptr, launch};
