/* Attention in 16-bit types on tensor cores, in the manner of FlashAttention-2: scores exist only
 * in registers. The gradient takes one kernel that owns queries and one that owns keys. Both
 * compute the scores again, so that no sum is shared between blocks. */
#include "attention/tiles.cuh"

#include <float.h>

namespace
{

constexpr int NARROW = 64, WIDE = 128; /* the widths that kernels are built for */
constexpr int FORWARD_THREADS = 256, BACKWARD_THREADS = 128;
constexpr int64_t MAX_LENGTH = INT32_MAX / WIDE; /* places within a head are ints */

/* What the gradient needs to know of a query. */
struct summary {
    float log_sum;
    float expected; /* the result times its gradient, which is the chances times theirs */
};

struct attention {
    by_head q, k, v, y, g, dq, dk, dv;
    scoring rules;
    int64_t heads;
    float *log_sums;
    summary *summaries;    /* [heads, `summary_pitch`] */
    int64_t summary_pitch; /* the queries, padded to whole blocks */
};

MATHS_FUNCTION int block_rows(int threads)
{
    return threads / WARP * WARP_ROWS;
}

/* The rows that a block owns. With a causal mask, blocks with the most work start first. */
struct share {
    int64_t head;
    int block_first, warp_first;
};

template <int Threads, bool OwnsKeys> DEVICE_FUNCTION share share_of(const attention &work)
{
    /* Few enough heads at a time that what their blocks stream stays in the second cache. */
    constexpr int64_t HEADS_AT_ONCE = 32;
    const int64_t blocks =
        divide_up(OwnsKeys ? work.rules.keys : work.rules.queries, block_rows(Threads));
    int64_t batch = blockIdx.x, block = take_digit(batch, blocks * HEADS_AT_ONCE);
    const int64_t first_head = batch * HEADS_AT_ONCE;
    const int64_t head =
        first_head + take_digit(block, smaller(HEADS_AT_ONCE, work.heads - first_head));
    const int first = (int)(OwnsKeys ? block : blocks - 1 - block) * block_rows(Threads);
    return {head, first, first + (int)(threadIdx.x / WARP) * WARP_ROWS};
}

/* A warp's scores against `Count` rows from `first` on, which are queries if it `OwnsKeys`. */
template <bool OwnsKeys, int Count> struct patch {
    const scoring &rules;
    const share &own;
    int first;

    /* Calls `visit`(query, key, n, i) for each of this thread's scores. */
    template <typename Visitor> __device__ __forceinline__ void each(Visitor visit) const
    {
        for_entries<Count>([&](int which, int column, int n, int i) {
            const int mine = own.warp_first + own_row(which), other = first + column;
            visit(OwnsKeys ? other : mine, OwnsKeys ? mine : other, n, i);
        });
    }

    __device__ __forceinline__ bool is_hidden() const
    {
        const int last_query = OwnsKeys ? first + Count - 1 : own.warp_first + WARP_ROWS - 1;
        const int query = OwnsKeys ? first : own.warp_first,
                  key = OwnsKeys ? own.warp_first : first;
        return query >= rules.queries || key >= rules.keys || (rules.causal && key > last_query);
    }

    /* Scales and masks. Only a patch at an edge or on the diagonal looks at positions. */
    __device__ __forceinline__ void finish(sums<Count> &scores) const
    {
        const int queries = (int)rules.queries, keys = (int)rules.keys;
        each([&](int, int, int n, int i) { scores.at[n][i] *= rules.scale; });
        if (const float *mask = mask_of(rules, own.head)) {
            each([&](int query, int key, int n, int i) {
                if (query < queries && key < keys)
                    scores.at[n][i] += mask[query * rules.mask.strides[2] + key];
            });
        }
        const int last_key = OwnsKeys ? own.warp_first + WARP_ROWS - 1 : first + Count - 1;
        if (last_key >= keys || (rules.causal && last_key > (OwnsKeys ? first : own.warp_first))) {
            each([&](int query, int key, int n, int i) {
                const bool hidden = key >= keys || (rules.causal && key > query);
                scores.at[n][i] = hidden ? -INFINITY : scores.at[n][i];
            });
        }
    }

    /* A bit for each of this thread's scores that dropout keeps. The loop is left rolled, so that
     * it costs no registers where there is no dropout. */
    __device__ __forceinline__ uint32_t find_kept() const
    {
        const float drop = rules.random.settings.drop;
        if (drop == 0)
            return 0;
        const uint64_t key = key_of(rules.random), start = first_draw(rules, own.head);
        uint32_t kept = 0;
#pragma unroll 4
        for (int bit = 0; bit < Count / 2; bit++) {
            const int64_t mine = own.warp_first + own_row(bit / 2 % 2);
            const int64_t other = first + own_column() + bit / 4 * 8 + bit % 2;
            const int64_t score = OwnsKeys ? other * rules.keys + mine : mine * rules.keys + other;
            kept |= (uint32_t)(dropout_factor(key, start + (uint64_t)score, drop) != 0) << bit;
        }
        return kept;
    }

    __device__ __forceinline__ void drop(sums<Count> &values, uint32_t kept) const
    {
        if (rules.random.settings.drop == 0)
            return;
        const float factor = 1 / (1 - rules.random.settings.drop);
        each([&](int, int, int n, int i) {
            values.at[n][i] *= kept >> (4 * n + i) & 1 ? factor : 0;
        });
    }
};

/* Streams the keys and values that a block's queries see. */
template <int Threads, int Width, typename Worker>
DEVICE_FUNCTION void stream_keys(const attention &work, const share &own, Worker visit)
{
    __shared__ tile<Width> keys[2];
    __shared__ tile<Width> values[2];
    const head_rows k = rows_of(work.k, own.head), v = rows_of(work.v, own.head);
    const int64_t seen = work.rules.causal ? own.block_first + block_rows(Threads) : MAX_LENGTH;
    stream_tiles<Width>(
        0, (int)smaller(seen, k.length),
        [&](int side, int first) {
            start_tile<Threads>(keys[side], k, first);
            start_tile<Threads>(values[side], v, first);
        },
        [&](int side, int first) { visit(keys[side], values[side], first); });
}

/* Takes in more scores, turning them into exponentials, and rescales all that came before. */
template <int Count, int Width>
DEVICE_FUNCTION void advance(float *largest, float *totals, sums<Width> &mixed, sums<Count> &scores)
{
    float next[2] = {largest[0], largest[1]}, shrink[2];
    for_entries<Count>(
        [&](int which, int, int n, int i) { next[which] = fmaxf(next[which], scores.at[n][i]); });
#pragma unroll
    for (int which = 0; which < 2; which++) {
        next[which] = team_max(row_team(), next[which]);
        shrink[which] = quick_exp(largest[which] - next[which]);
        largest[which] = next[which];
        totals[which] *= shrink[which];
    }
    for_entries<Width>([&](int which, int, int n, int i) { mixed.at[n][i] *= shrink[which]; });
    for_entries<Count>([&](int which, int, int n, int i) {
        totals[which] += scores.at[n][i] = quick_exp(scores.at[n][i] - largest[which]);
    });
}

/* As in PyTorch, a query that may see no key gives zeros. */
template <element Type, int Width>
__global__ void __launch_bounds__(FORWARD_THREADS, Width == NARROW ? 2 : 1)
    attend(const __grid_constant__ attention work)
{
    constexpr int COUNT = tile<Width>::ROWS;
    const share own = share_of<FORWARD_THREADS, false>(work);
    const left_factor<Width> q = load_rows<Width>(rows_of(work.q, own.head), own.warp_first);
    sums<Width> mixed = {};
    float largest[2] = {-FLT_MAX, -FLT_MAX}, totals[2] = {}, shares[2];
    stream_keys<FORWARD_THREADS, Width>(work, own, [&](auto &keys, auto &values, int first) {
        const patch<false, COUNT> here = {work.rules, own, first};
        if (here.is_hidden())
            return;
        const uint32_t kept = here.find_kept();
        sums<COUNT> scores = dot_rows<Type, COUNT>(q, keys, 0);
        here.finish(scores);
        advance(largest, totals, mixed, scores);
        here.drop(scores, kept);
        mix_rows<Type>(mixed, scores, values, 0);
    });
#pragma unroll
    for (int which = 0; which < 2; which++) {
        const float total = team_sum(row_team(), totals[which]);
        const int query = own.warp_first + own_row(which);
        shares[which] = total == 0 ? 0 : 1 / total;
        if (own_column() == 0 && query < work.rules.queries)
            work.log_sums[own.head * work.rules.queries + query] =
                total == 0 ? 0 : largest[which] + logf(total);
    }
    store_rows<Type>(work.y, own.head, own.warp_first, mixed, shares[0], shares[1]);
}

/* Finds, and leaves for the keys' kernel, the summaries of this thread's two queries. One beyond
 * the last gives every key a chance of 0. */
template <element Type, int Width>
DEVICE_FUNCTION void summarise(summary *out, const attention &work, const share &own,
                               const left_factor<Width> &g)
{
    const left_factor<Width> y = load_rows<Width>(rows_of(work.y, own.head), own.warp_first);
    float dots[2] = {};
#pragma unroll
    for (int n = 0; n < Width / 2; n++) {
        const int k = n / 8, i = n / 2 % 4, shift = n % 2 * 16;
        dots[i % 2] = fmaf(widened(g.at[k][i] >> shift, Type), widened(y.at[k][i] >> shift, Type),
                           dots[i % 2]);
    }
#pragma unroll
    for (int which = 0; which < 2; which++) {
        const int query = own.warp_first + own_row(which);
        const int64_t queries = work.rules.queries;
        out[which] = {query < queries ? work.log_sums[own.head * queries + query] : INFINITY,
                      team_sum(row_team(), dots[which])};
        if (own_column() == 0)
            work.summaries[own.head * work.summary_pitch + query] = out[which];
    }
}

/* Turns products into chances, and the gradient of the dropped chances into that of the scores. */
template <bool OwnsKeys, int Count, typename Summaries>
DEVICE_FUNCTION void differentiate(const patch<OwnsKeys, Count> &here, uint32_t kept,
                                   sums<Count> &scores, sums<Count> &slopes, Summaries summary_of)
{
    here.finish(scores);
    here.drop(slopes, kept);
    for_entries<Count>([&](int which, int column, int n, int i) {
        const summary query = summary_of(OwnsKeys ? column : which);
        scores.at[n][i] = quick_exp(scores.at[n][i] - query.log_sum);
        slopes.at[n][i] = scores.at[n][i] * (slopes.at[n][i] - query.expected);
    });
}

/* Both gradients take half a tile at a time, which is what their registers hold. */
template <element Type, int Width>
__global__ void __launch_bounds__(BACKWARD_THREADS, Width == NARROW ? 3 : 2)
    pull_queries(const __grid_constant__ attention work)
{
    constexpr int COUNT = tile<Width>::ROWS / 2;
    const share own = share_of<BACKWARD_THREADS, false>(work);
    const left_factor<Width> q = load_rows<Width>(rows_of(work.q, own.head), own.warp_first);
    const left_factor<Width> g = load_rows<Width>(rows_of(work.g, own.head), own.warp_first);
    summary mine[2];
    summarise<Type>(mine, work, own, g);
    sums<Width> dq = {};
    stream_keys<BACKWARD_THREADS, Width>(work, own, [&](auto &keys, auto &values, int first) {
#pragma unroll 1
        for (int row = 0; row < 2 * COUNT; row += COUNT) {
            const patch<false, COUNT> here = {work.rules, own, first + row};
            if (here.is_hidden())
                continue;
            const uint32_t kept = here.find_kept();
            sums<COUNT> scores = dot_rows<Type, COUNT>(q, keys, row);
            sums<COUNT> slopes = dot_rows<Type, COUNT>(g, values, row);
            differentiate(here, kept, scores, slopes, [&](int which) { return mine[which]; });
            mix_rows<Type>(dq, slopes, keys, row);
        }
    });
    store_rows<Type>(work.dq, own.head, own.warp_first, dq, work.rules.scale, work.rules.scale);
}

template <int Width> struct alignas(16) query_tile {
    tile<Width> q, g;
    summary summaries[tile<Width>::ROWS];
};

template <element Type, int Width>
__global__ void __launch_bounds__(BACKWARD_THREADS, Width == NARROW ? 3 : 2)
    pull_keys(const __grid_constant__ attention work)
{
    constexpr int COUNT = tile<Width>::ROWS / 2;
    __shared__ query_tile<Width> tiles[2];
    const share own = share_of<BACKWARD_THREADS, true>(work);
    const left_factor<Width> k = load_rows<Width>(rows_of(work.k, own.head), own.warp_first);
    const left_factor<Width> v = load_rows<Width>(rows_of(work.v, own.head), own.warp_first);
    const head_rows q = rows_of(work.q, own.head), g = rows_of(work.g, own.head);
    const summary *summaries = work.summaries + own.head * work.summary_pitch;
    sums<Width> dk = {}, dv = {};
    const auto start = [&](int side, int first) {
        start_tile<BACKWARD_THREADS>(tiles[side].q, q, first);
        start_tile<BACKWARD_THREADS>(tiles[side].g, g, first);
        const int pair = 2 * (int)threadIdx.x;
        if (pair < tile<Width>::ROWS)
            start_copy(&tiles[side].summaries[pair], summaries + first + pair, true);
    };
    const int first_query = work.rules.causal ? own.block_first : 0;
    stream_tiles<Width>(first_query, q.length, start, [&](int side, int first) {
        const query_tile<Width> &queries = tiles[side];
#pragma unroll 1
        for (int row = 0; row < 2 * COUNT; row += COUNT) {
            const patch<true, COUNT> here = {work.rules, own, first + row};
            if (here.is_hidden())
                continue;
            const uint32_t kept = here.find_kept();
            sums<COUNT> scores = dot_rows<Type, COUNT>(k, queries.q, row);
            sums<COUNT> slopes = dot_rows<Type, COUNT>(v, queries.g, row);
            differentiate(here, kept, scores, slopes,
                          [&](int column) { return queries.summaries[row + column]; });
            here.drop(scores, kept);
            mix_rows<Type>(dv, scores, queries.g, row);
            mix_rows<Type>(dk, slopes, queries.q, row);
        }
    });
    store_rows<Type>(work.dk, own.head, own.warp_first, dk, work.rules.scale, work.rules.scale);
    store_rows<Type>(work.dv, own.head, own.warp_first, dv, 1, 1);
}

/* ---- Launching ------------------------------------------------------------------------------- */

template <element Type, int Width>
backend_failure launch_kernels(const attention &work, bool forward, cudaStream_t stream)
{
    const auto start = [&](void (*function)(attention), int threads, int64_t length) {
        const int64_t blocks = work.heads * divide_up(length, block_rows(threads));
        return launch_blocks(function, blocks, threads, stream, work);
    };
    if (forward)
        return start(attend<Type, Width>, FORWARD_THREADS, work.rules.queries);
    GPU_TRY(start(pull_queries<Type, Width>, BACKWARD_THREADS, work.rules.queries));
    return start(pull_keys<Type, Width>, BACKWARD_THREADS, work.rules.keys);
}

/* The type of the result, to which the operands are rounded. */
element type_of(const kernel *job)
{
    return job->kind == KERNEL_ATTENTION ? job->outputs[0].type : job->inputs[MIXED].type;
}

int64_t width_of(const kernel *job)
{
    return larger(tensor_columns(&job->inputs[KEYS]), tensor_columns(&job->inputs[VALUES]));
}

bool supports(const device *, const kernel *job)
{
    return is_narrow(type_of(job)) && width_of(job) <= WIDE &&
           job->inputs[QUERIES].shape.sizes[2] <= MAX_LENGTH &&
           job->inputs[KEYS].shape.sizes[2] <= MAX_LENGTH;
}

bool is_usable(const tensor *of)
{
    bool whole = of->offset % sizeof(uint4) == 0 && tensor_columns(of) % PACK == 0;
    for (int i = 0; i < 3; i++)
        whole &= of->shape.sizes[i] == 1 || tensor_stride(of, i) % PACK == 0;
    return whole && of->shape.sizes[2] * tensor_stride(of, 2) <= INT32_MAX;
}

/* In the order of `attention`'s fields. */
enum { OPERANDS = 8, FORWARD_OPERANDS = 4, FIRST_GRADIENT = 5 };

/* An operand that the kernels cannot use as it lies goes through the workspace. */
struct staging {
    int count, first_result;
    const tensor *given[OPERANDS];
    tensor used[OPERANDS];
    int64_t summary_pitch;
    size_t size; /* of the workspace, which starts with the summaries */
};

staging staging_of(const kernel *job)
{
    const tensor *in = job->inputs, *out = job->outputs;
    const bool forward = job->kind == KERNEL_ATTENTION;
    staging plan = {forward ? FORWARD_OPERANDS : OPERANDS,
                    forward ? FORWARD_OPERANDS - 1 : FIRST_GRADIENT,
                    {&in[QUERIES], &in[KEYS], &in[VALUES], forward ? out : &in[MIXED],
                     &in[UPSTREAM], &out[QUERIES], &out[KEYS], &out[VALUES]}};
    if (!forward) {
        plan.summary_pitch =
            (int64_t)align_up(in[QUERIES].shape.sizes[2], block_rows(BACKWARD_THREADS));
        gpu_carve(&plan.size, (size_t)(head_count(job) * plan.summary_pitch) * sizeof(summary));
    }
    for (int i = 0; i < plan.count; i++) {
        const tensor *given = plan.given[i];
        const bool keeps_float = i >= plan.first_result && given->type == ELEMENT_FLOAT;
        const element type = keeps_float ? ELEMENT_FLOAT : type_of(job);
        tensor &used = plan.used[i] = *given;
        if (given->type == type && is_usable(given))
            continue;
        used = staged_like(given, type, (int64_t)align_up(tensor_columns(given), PACK), 0);
        used.offset = gpu_workspace_offset(job) + gpu_carve(&plan.size, tensor_size(&used));
    }
    return plan;
}

backend_failure workspace_size(size_t *out, device *, const kernel *job)
{
    *out = staging_of(job).size;
    return nullptr;
}

backend_failure launch(void *, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const staging plan = staging_of(job);
    const bool forward = job->kind == KERNEL_ATTENTION;
    by_head used[OPERANDS] = {};
    head_copies before = {}, after = {};
    for (int i = 0; i < plan.count; i++) {
        const by_head given = heads_of(gpu, plan.given[i]);
        used[i] = heads_of(gpu, &plan.used[i]);
        if (used[i].elements.first != given.elements.first && i < plan.first_result)
            before.all[before.count++] = {used[i], given};
        else if (used[i].elements.first != given.elements.first)
            after.all[after.count++] = {given, used[i]};
    }
    const attention work = {
        used[0],
        used[1],
        used[2],
        used[3],
        used[4],
        used[5],
        used[6],
        used[7],
        scoring_of(gpu, job),
        head_count(job),
        address_of<float>(gpu, forward ? &job->outputs[1] : &job->inputs[LOG_SUMS]),
        static_cast<summary *>(gpu_workspace(gpu, job)),
        plan.summary_pitch};
    constexpr decltype(&launch_kernels<ELEMENT_BF16, NARROW>) launchers[2][2] = {
        {launch_kernels<ELEMENT_BF16, NARROW>, launch_kernels<ELEMENT_BF16, WIDE>},
        {launch_kernels<ELEMENT_FP16, NARROW>, launch_kernels<ELEMENT_FP16, WIDE>}};
    GPU_TRY(launch_head_copies(before, work.heads, stream));
    GPU_TRY(launchers[type_of(job) == ELEMENT_FP16][width_of(job) > NARROW](work, forward, stream));
    return launch_head_copies(after, work.heads, stream);
}

} // namespace

const gpu_family fused_attention = {supports, workspace_size, nullptr, launch};
