/* Layer and RMS norm. Each reads its operands from memory once, and then from the cache. */
#include "kernels/teams.cuh"

namespace
{

constexpr int LEAST_SLAB_ROWS = 2, MOST_SLABS_PER_PART = 32;
enum { OF_WEIGHT, OF_BIAS, SUMS };

/* In the gradient a team takes a slab of rows, so a "row" of the layout is a slab. */
struct norm {
    row_layout layout;
    array x, g, result;
    const float *weight, *bias;
    float *statistics;
    float *slab_sums[SUMS], *part_sums[SUMS];
    int64_t rows, slab_rows, slabs_per_part;
    float eps;
    int centred;
};

__global__ void __launch_bounds__(MAX_TEAM, 3) normalise(const norm work)
{
    const team us = team_of(work.layout);
    const float width = (float)work.layout.width;
    float mean = 0, squares = 0;
    if (work.centred) {
        for_packs(us, [&](int64_t column, int count) {
            const pack x = load(work.x, us.start + column, count);
            EACH_OF_PACK (i)
                mean += x.at[i];
        });
        mean = team_sum(us, mean) / width;
    }
    for_packs(us, [&](int64_t column, int count) {
        const pack x = load(work.x, us.start + column, count);
        EACH_OF_PACK (i)
            squares = i < count ? fmaf(x.at[i] - mean, x.at[i] - mean, squares) : squares;
    });
    const float scale = 1 / sqrtf(team_sum(us, squares) / width + work.eps);
    for_packs(us, [&](int64_t column, int count) {
        const pack weight = load_or(work.weight, column, count, 1);
        const pack bias = load_or(work.bias, column, count, 0);
        pack x = load(work.x, us.start + column, count);
        EACH_OF_PACK (i)
            x.at[i] = fmaf((x.at[i] - mean) * scale, weight.at[i], bias.at[i]);
        store(work.result, us.start + column, count, x);
    });
    if (us.leads) {
        work.statistics[2 * us.row] = mean;
        work.statistics[2 * us.row + 1] = scale;
    }
}

/* Writes a row's gradient, and calls `add`(column, count, g, normalised x) for each pack. */
template <typename Adder>
DEVICE_FUNCTION void differentiate_row(const norm &work, const team &us, Adder add)
{
    const float mean = us.width ? work.statistics[2 * us.row] : 0;
    const float scale = us.width ? work.statistics[2 * us.row + 1] : 0;
    float level = 0, tilt = 0;
    for_packs(us, [&](int64_t column, int count) {
        const raw_pack raw = fetch(work.g, us.start + column, count);
        const pack x = load(work.x, us.start + column, count), g = decode(raw, work.g);
        const pack weight = load_or(work.weight, column, count, 1);
        EACH_OF_PACK (i) {
            level += g.at[i] * weight.at[i];
            tilt = fmaf(g.at[i] * weight.at[i], x.at[i] - mean, tilt);
        }
    });
    level = work.centred ? team_sum(us, level) / (float)work.layout.width : 0;
    tilt = team_sum(us, tilt) * scale / (float)work.layout.width;
    for_packs(us, [&](int64_t column, int count) {
        const pack g = load(work.g, us.start + column, count);
        const pack weight = load_or(work.weight, column, count, 1);
        pack normal = load(work.x, us.start + column, count), slopes;
        EACH_OF_PACK (i) {
            normal.at[i] = (normal.at[i] - mean) * scale;
            slopes.at[i] = scale * (g.at[i] * weight.at[i] - level - normal.at[i] * tilt);
        }
        store(work.result, us.start + column, count, slopes);
        EACH_OF_PACK (i)
            normal.at[i] *= g.at[i];
        add(column, count, normal, g);
    });
}

/* A thread keeps the sums of its first pack in registers. Only a row wider than a team has more,
 * and those are summed in memory. */
__global__ void __launch_bounds__(MAX_TEAM) differentiate(const norm work)
{
    const team slab = team_of(work.layout);
    const int64_t own = slab.member * PACK;
    pack held[SUMS] = {};
    const auto put = [&](int which, int64_t column, int count, const pack &sums) {
        store(floats_at(work.slab_sums[which]), slab.start + column, count, sums);
    };
    for_packs(slab, [&](int64_t column, int count) {
#pragma unroll
        for (int which = 0; which < SUMS; which++)
            put(which, column, column == own ? 0 : count, held[which]);
    });
    for (int64_t turn = 0; turn < work.slab_rows; turn++) {
        team us = slab;
        us.row = turn * work.layout.rows + slab.row;
        us.start = us.row * work.layout.width;
        us.width = us.row < work.rows ? slab.width : 0;
        differentiate_row(work, us, [&](int64_t column, int count, pack products, pack g) {
#pragma unroll
            for (int which = 0; which < SUMS; which++) {
                pack &term = which == OF_WEIGHT ? products : g;
                if (column == own) {
                    add_to(held[which], term);
                } else {
                    add_to(term,
                           load(floats_at(work.slab_sums[which]), slab.start + column, count));
                    put(which, column, count, term);
                }
            }
        });
    }
#pragma unroll
    for (int which = 0; which < SUMS; which++)
        put(which, own, pack_count(own, slab.width), held[which]);
}

__global__ void __launch_bounds__(BLOCK_THREADS) fold_slabs(const norm work)
{
    const int64_t at = thread_number();
    const int64_t count = work.layout.rows / work.slabs_per_part * work.layout.width;
    if (at >= count)
        return;
    float sums[SUMS] = {};
    for (int64_t slab = 0; slab < work.slabs_per_part; slab++) {
#pragma unroll
        for (int which = 0; which < SUMS; which++)
            sums[which] += work.slab_sums[which][slab * count + at];
    }
#pragma unroll
    for (int which = 0; which < SUMS; which++)
        work.part_sums[which][at] = sums[which];
}

/* The kernel's own parts are too few to fill a GPU, so each is the sum of several slabs. */
norm plan_gradient(const kernel *job)
{
    norm work = {layout_of(tensor_rows(job->inputs), tensor_columns(job->inputs))};
    const int64_t parts = tensor_rows(&job->outputs[1]);
    const int64_t wanted =
        smaller(FILLING_THREADS / 2 / work.layout.team, work.layout.rows / LEAST_SLAB_ROWS);
    work.rows = work.layout.rows;
    work.slabs_per_part = larger(1, smaller(wanted / parts, MOST_SLABS_PER_PART));
    work.layout.rows = parts * work.slabs_per_part;
    work.slab_rows = divide_up(work.rows, work.layout.rows);
    return work;
}

backend_failure workspace_size(size_t *out, device *, const kernel *job)
{
    const norm work = job->kind == KERNEL_ROW_NORM ? norm{} : plan_gradient(job);
    const size_t floats = (size_t)(SUMS * work.layout.rows * work.layout.width);
    *out = work.slabs_per_part > 1 ? floats * sizeof(float) : 0;
    return nullptr;
}

backend_failure launch(void *, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const bool forward = job->kind == KERNEL_ROW_NORM;
    norm work = forward ? norm{rows_of(job->inputs)} : plan_gradient(job);
    const tensor *source = &job->inputs[!forward];
    work.x = array_of(gpu, source);
    work.weight = address_of<float>(gpu, source + 1);
    work.result = array_of(gpu, job->outputs);
    work.eps = job->as.row_norm.eps;
    work.centred = job->as.row_norm.centred;
    if (forward) {
        work.bias = address_of<float>(gpu, &job->inputs[2]);
        work.statistics = address_of<float>(gpu, &job->outputs[1]);
        return launch_teams(normalise, work.layout, stream, work);
    }
    work.g = array_of(gpu, job->inputs);
    work.statistics = address_of<float>(gpu, &job->inputs[3]);
    const bool folds = work.slabs_per_part > 1;
    float *spare = static_cast<float *>(gpu_workspace(gpu, job));
    for (int which = 0; which < SUMS; which++) {
        work.part_sums[which] = address_of<float>(gpu, &job->outputs[1 + which]);
        work.slab_sums[which] =
            folds ? spare + which * work.layout.rows * work.layout.width : work.part_sums[which];
    }
    GPU_TRY(launch_teams(differentiate, work.layout, stream, work));
    return folds ? launch_threads(fold_slabs, shape_count(&job->outputs[1].shape), stream, work)
                 : nullptr;
}

} // namespace

const gpu_family gpu_row_norm = {nullptr, workspace_size, nullptr, launch};
