/* Attention from batched products, in fp32. Operands are copied so that their heads lie evenly
 * apart, and heads go through in rounds, which bounds the memory of their scores. The gradient
 * computes the chances again. */
#include "attention/heads.cuh"
#include "kernels/exponentials.cuh"

#include <stdlib.h>

namespace
{

constexpr int64_t ROUND_SCORES = 1 << 24;

/* ---- Between the products -------------------------------------------------------------------- */

struct softmax {
    row_layout layout; /* of one round's scores */
    scoring rules;
    int64_t first_head;
    array scores, slopes;
    float *log_sums;
};

struct query {
    team us;
    const float *mask;
    int64_t seen; /* keys */
    uint64_t key, first_draw;
    float *log_sum;
};

DEVICE_FUNCTION query query_of(const softmax &work)
{
    const scoring &rules = work.rules;
    query mine = {team_of(work.layout)};
    if (mine.us.width == 0)
        return mine;
    int64_t head = work.first_head * rules.queries + mine.us.row;
    mine.log_sum = work.log_sums + head;
    const int64_t position = take_digit(head, rules.queries);
    mine.mask = mask_of(rules, head);
    mine.mask += mine.mask ? position * rules.mask.strides[2] : 0;
    mine.seen = rules.causal ? smaller(position + 1, rules.keys) : rules.keys;
    mine.key = rules.random.settings.drop != 0 ? key_of(rules.random) : 0;
    mine.first_draw = first_draw(rules, head) + (uint64_t)(position * rules.keys);
    return mine;
}

DEVICE_FUNCTION pack masked_scores(const softmax &work, const query &mine, int64_t column)
{
    const int count = pack_count(column, mine.seen);
    const pack added = load_or(mine.mask, column, count, 0);
    pack scores = load(work.scores, mine.us.start + column, count);
    EACH_OF_PACK (i)
        scores.at[i] = i < count ? fmaf(scores.at[i], work.rules.scale, added.at[i]) : -INFINITY;
    return scores;
}

DEVICE_FUNCTION pack dropout_factors(const softmax &work, const query &mine, int64_t column)
{
    const float drop = work.rules.random.settings.drop;
    pack factors = pack_of(1);
    if (drop != 0 && column < mine.seen) {
        EACH_OF_PACK (i)
            factors.at[i] =
                dropout_factor(mine.key, mine.first_draw + (uint64_t)(column + i), drop);
    }
    return factors;
}

/* Turns scores into chances. As in PyTorch, a query that may see no key gives zeros. */
__global__ void __launch_bounds__(MAX_TEAM) find_chances(const softmax work)
{
    const query mine = query_of(work);
    exponential_sum row;
    for_packs(mine.us,
              [&](int64_t column, int) { include(row, masked_scores(work, mine, column), PACK); });
    row = team_total(mine.us, row);
    const float share = row.sum == 0 ? 0 : 1 / row.sum;
    for_packs(mine.us, [&](int64_t column, int count) {
        pack chances = masked_scores(work, mine, column);
        const pack factors = dropout_factors(work, mine, column);
        EACH_OF_PACK (i)
            chances.at[i] = quick_exp(chances.at[i] - row.largest) * share * factors.at[i];
        store(work.scores, mine.us.start + column, count, chances);
    });
    if (mine.us.leads)
        *mine.log_sum = row.sum == 0 ? 0 : row.largest + logf(row.sum);
}

/* Does the same, and turns the chances' gradient into that of the unscaled scores. */
__global__ void __launch_bounds__(MAX_TEAM) find_slopes(const softmax work)
{
    const query mine = query_of(work);
    const float log_sum = mine.log_sum ? *mine.log_sum : 0;
    const auto for_chances = [&](auto visit) {
        for_packs(mine.us, [&](int64_t column, int count) {
            pack slopes = load(work.slopes, mine.us.start + column, pack_count(column, mine.seen));
            pack chances = masked_scores(work, mine, column);
            const pack factors = dropout_factors(work, mine, column);
            EACH_OF_PACK (i) {
                chances.at[i] = quick_exp(chances.at[i] - log_sum);
                slopes.at[i] *= factors.at[i];
            }
            visit(mine.us.start + column, count, chances, slopes, factors);
        });
    };
    float expected = 0;
    for_chances([&](int64_t, int, const pack &chances, const pack &slopes, const pack &) {
        EACH_OF_PACK (i)
            expected = fmaf(chances.at[i], slopes.at[i], expected);
    });
    expected = team_sum(mine.us, expected);
    for_chances([&](int64_t at, int count, pack &chances, pack &slopes, const pack &factors) {
        EACH_OF_PACK (i) {
            slopes.at[i] = chances.at[i] * (slopes.at[i] - expected) * work.rules.scale;
            chances.at[i] *= factors.at[i];
        }
        store(work.scores, at, count, chances);
        store(work.slopes, at, count, slopes);
    });
}

/* ---- The products ---------------------------------------------------------------------------- */

/* What the workspace holds. Those from S on are of one round only. */
enum { Q, K, V, Y, DQ, DK, DV, S, DS, MATRICES, G = Y };

struct factor {
    int matrix;
    bool transposed;
};

struct product {
    int result;
    factor left, right;
};

constexpr product forward_products[] = {{S, {Q}, {K, true}}, {Y, {S}, {V}}};
constexpr product backward_products[] = {{S, {Q}, {K, true}},
                                         {DS, {G}, {V, true}},
                                         {DV, {S, true}, {G}},
                                         {DK, {DS, true}, {Q}},
                                         {DQ, {DS}, {K}}};

struct schedule {
    bool forward;
    const product *products;
    int product_count;
    int64_t heads, round_heads, rounds;
    const tensor *operands[S]; /* NULL for a matrix that this pass lacks */
    tensor matrices[MATRICES];
    size_t size; /* of them all */
};

schedule schedule_of(const kernel *job)
{
    const tensor *in = job->inputs, *out = job->outputs;
    const int64_t queries = in[QUERIES].shape.sizes[2], keys = in[KEYS].shape.sizes[2];
    const bool forward = job->kind == KERNEL_ATTENTION;
    schedule plan = {forward, forward ? forward_products : backward_products, forward ? 2 : 5};
    plan.heads = head_count(job);
    plan.rounds = divide_up(plan.heads, larger(1, ROUND_SCORES / (queries * keys)));
    plan.round_heads = divide_up(plan.heads, plan.rounds);
    for (int i = QUERIES; i <= VALUES; i++) {
        plan.operands[Q + i] = &in[i];
        plan.operands[DQ + i] = forward ? nullptr : &out[i];
    }
    plan.operands[Y] = forward ? out : &in[UPSTREAM];
    const tensor scores = {ELEMENT_FLOAT, 0, {4, {1, plan.round_heads, queries, keys}}};
    for (int i = 0; i < (forward ? DS : MATRICES); i++) {
        const tensor *like = i < S ? plan.operands[i] : &scores;
        if (!like)
            continue;
        tensor &made = plan.matrices[i] = staged_like(like, ELEMENT_FLOAT, tensor_columns(like), 0);
        made.offset = gpu_workspace_offset(job) + gpu_carve(&plan.size, tensor_size(&made));
    }
    return plan;
}

int64_t heads_in(const schedule &plan, int64_t round)
{
    return smaller(plan.round_heads, plan.heads - round * plan.round_heads);
}

tensor view_of(const schedule &plan, factor which, int64_t round)
{
    const tensor &all = plan.matrices[which.matrix];
    const int64_t rows = all.shape.sizes[2], columns = all.shape.sizes[3];
    const int64_t skipped = which.matrix < S ? round * plan.round_heads * rows * columns : 0;
    const size_t offset = all.offset + (size_t)skipped * sizeof(float);
    const int64_t heads = heads_in(plan, round);
    if (!which.transposed)
        return {ELEMENT_FLOAT, 0, {3, {heads, rows, columns}}, offset};
    return {ELEMENT_FLOAT, 0,    {3, {heads, columns, rows}},
            offset,        true, {rows * columns, 1, columns}};
}

/* Products are counted through all rounds. They share the workspace that follows the matrices. */
backend_failure product_at(kernel *out, device *gpu, const kernel *job, const schedule &plan,
                           int64_t number)
{
    const product &of = plan.products[number % plan.product_count];
    const int64_t round = number / plan.product_count;
    *out = {KERNEL_BATCH_MATMUL,
            {view_of(plan, of.left, round), view_of(plan, of.right, round)},
            {view_of(plan, {of.result}, round)}};
    size_t size;
    GPU_TRY(gpu_products.workspace_size(&size, gpu, out));
    out->workspace = gpu_workspace_part(job, plan.size, size);
    return nullptr;
}

backend_failure workspace_size(size_t *out, device *gpu, const kernel *job)
{
    const schedule plan = schedule_of(job);
    size_t most = 0;
    for (int64_t i = 0; i < plan.rounds * plan.product_count; i++) {
        kernel each;
        GPU_TRY(product_at(&each, gpu, job, plan, i));
        most = (size_t)larger((int64_t)most, (int64_t)tensor_size(&each.workspace));
    }
    *out = plan.size + most;
    return nullptr;
}

/* The state is a list of these, which ends with one that has no result. */
struct prepared {
    kernel job;
    void *state;
};

backend_failure prepare(void **state, device *gpu, const kernel *job)
{
    const schedule plan = schedule_of(job);
    const int64_t count = plan.rounds * plan.product_count;
    prepared *all = static_cast<prepared *>(*state = calloc((size_t)count + 1, sizeof *all));
    if (!all)
        return GPU_NO_HOST_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        GPU_TRY(product_at(&all[i].job, gpu, job, plan, i));
        GPU_TRY(gpu_products.prepare(&all[i].state, gpu, &all[i].job));
    }
    return nullptr;
}

void release(void *state)
{
    for (prepared *each = static_cast<prepared *>(state); each && each->job.outputs[0].type; each++)
        if (each->state)
            gpu_products.release(each->state);
    free(state);
}

backend_failure copy_matrices(const device *gpu, const schedule &plan, bool results,
                              cudaStream_t stream)
{
    head_copies copies = {};
    for (int i = 0; i < S; i++) {
        if (!plan.operands[i] || results != (i >= (plan.forward ? Y : DQ)))
            continue;
        const by_head own = heads_of(gpu, &plan.matrices[i]),
                      given = heads_of(gpu, plan.operands[i]);
        copies.all[copies.count++] = {results ? given : own, results ? own : given};
    }
    return launch_head_copies(copies, plan.heads, stream);
}

backend_failure launch(void *state, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const schedule plan = schedule_of(job);
    const prepared *next = static_cast<const prepared *>(state);
    softmax work = {
        {},
        scoring_of(gpu, job),
        0,
        array_of(gpu, &plan.matrices[S]),
        array_of(gpu, &plan.matrices[DS]),
        address_of<float>(gpu, plan.forward ? &job->outputs[1] : &job->inputs[LOG_SUMS])};
    GPU_TRY(copy_matrices(gpu, plan, false, stream));
    for (int64_t round = 0; round < plan.rounds; round++) {
        work.first_head = round * plan.round_heads;
        work.layout = layout_of(heads_in(plan, round) * work.rules.queries, work.rules.keys);
        for (int i = 0; i < plan.product_count; i++, next++) {
            GPU_TRY(gpu_products.launch(next->state, gpu, &next->job, stream));
            if (plan.products[i].result == (plan.forward ? S : DS))
                GPU_TRY(launch_teams(plan.forward ? find_chances : find_slopes, work.layout, stream,
                                     work));
        }
    }
    return copy_matrices(gpu, plan, true, stream);
}

} // namespace

const gpu_family unfused_attention = {nullptr, workspace_size, prepare, launch, release};
