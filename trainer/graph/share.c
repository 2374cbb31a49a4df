/* Finds which values of a shared batch follow its rows, and pools those that sum over them. */
#include "graph/op.h"
#include "graph/program.h"

static int64_t inner_length(const kernel *product)
{
    const tensor *a = &product->inputs[0];
    if (!product->transpose[0])
        return tensor_columns(a);
    return product->kind == KERNEL_MATMUL ? tensor_rows(a) : a->shape.sizes[a->shape.rank - 2];
}

/* How many elements a kernel combines, or may choose among, for each that it gives. */
static int64_t mixed_length(const kernel *job)
{
    const tensor *x = &job->inputs[0];
    switch (job->kind) {
    case KERNEL_REDUCE:
        return x->shape.sizes[1];
    case KERNEL_SUM_ROWS:
    case KERNEL_GATHER_ROWS:
        return tensor_rows(x);
    case KERNEL_SCATTER_ROWS:
        return tensor_rows(&job->outputs[0]);
    case KERNEL_ARANGE:
        return shape_count(&job->outputs[0].shape);
    case KERNEL_MATMUL:
    case KERNEL_BATCH_MATMUL:
        return inner_length(job);
    case KERNEL_SOFTMAX:
    case KERNEL_ROW_NORM:
    case KERNEL_SOFTMAX_LOSS:
        return tensor_columns(x);
    case KERNEL_ATTENTION:
        return job->inputs[1].shape.sizes[2];
    case KERNEL_CONVOLUTION:
    case KERNEL_TRANSPOSED_CONVOLUTION:
    case KERNEL_IMAGE_NORM:
    case KERNEL_MAX_POOL:
    case KERNEL_RESAMPLE:
        return shape_count(&x->shape) / x->shape.sizes[0];
    default:
        return 0;
    }
}

void share_measure(program *probe, int index, size_t first_kernel)
{
    for (size_t k = first_kernel; k < probe->kernel_count; k++)
        probe->nodes[index].spread.mixed += (uint64_t)mixed_length(&probe->kernels[k]);
}

static const shape *whole_shape(const program *code, int index)
{
    return &code->share.probes[0]->nodes[index].value.shape;
}

/* False unless at most one dimension changes with the rows, and in proportion. */
static bool find_axis(node_spread *out, const program *code, int index)
{
    const shape *whole = whole_shape(code, index);
    const shape *more = &code->share.probes[1]->nodes[index].value.shape;
    const int64_t rows = code->share.whole_rows;
    for (int i = 0; i < whole->rank && whole->rank == more->rank; i++) {
        if (whole->sizes[i] == more->sizes[i])
            continue;
        if (out->follows_rows || whole->sizes[i] != (more->sizes[i] - whole->sizes[i]) * rows)
            return false;
        out->follows_rows = true;
        out->axis = i;
    }
    return whole->rank == more->rank;
}

static int64_t count_before(const shape *of, int axis)
{
    shape outer = *of;
    outer.rank = axis;
    return shape_count(&outer);
}

/* A reshape keeps the order of all elements, and a join or a cut that of the samples. Gives 0 if
 * the result's axis is no longer made of whole passes through them. */
static int64_t repeats_from(const program *code, int index, int input)
{
    const node_spread *own = &code->nodes[index].spread, *source = &code->nodes[input].spread;
    const shape *to = whole_shape(code, index), *from = whole_shape(code, input);
    const int64_t rows = code->share.whole_rows;
    const int64_t each = to->sizes[own->axis] / rows, before = from->sizes[source->axis] / rows;
    if (each == before)
        return source->repeats;
    if (!code->graph->nodes[index].op->rearranges)
        return each % source->repeats == 0 ? source->repeats : 1;
    const bool reshapes = shape_count(to) == shape_count(from);
    const int64_t passes = source->repeats * (reshapes ? count_before(from, source->axis) : each);
    const int64_t divisor = reshapes ? count_before(to, own->axis) : before;
    return passes % divisor == 0 && each % (passes / divisor) == 0 ? passes / divisor : 0;
}

/* The first input whose values are read and follow the rows, or NO_NODE. */
static int input_with_rows(const program *code, const node *at)
{
    for (int i = 0; i < at->input_count; i++)
        if (node_reads_values(at, i) && code->nodes[at->inputs[i]].spread.follows_rows)
            return at->inputs[i];
    return NO_NODE;
}

/* Positions may be rearranged, and may pick each sample's own part, as in x[arange(n), last]. */
static bool uses_positions_soundly(node_spread *own, bool *picks, const program *code,
                                   const node *at)
{
    const node_spread *first = &code->nodes[at->inputs[0]].spread;
    for (int i = 0; i < at->input_count; i++) {
        if (!node_reads_values(at, i) || !code->nodes[at->inputs[i]].spread.counts_rows)
            continue;
        *picks = at->op->reads_indices[i] && i > 0 && !at->op->reads_indices[i - 1] &&
                 first->follows_rows && first->axis == 0;
        own->counts_rows = at->op->rearranges;
        if (!*picks && !own->counts_rows)
            return false;
    }
    return true;
}

static bool keeps_samples_apart(node_spread *own, const program *code, int index, int input)
{
    const node *at = &code->graph->nodes[index];
    const lowered *whole = &code->share.probes[0]->nodes[index];
    const bool mixes = whole->spread.mixed != code->share.probes[1]->nodes[index].spread.mixed;
    if (input == NO_NODE) {
        own->counts_rows = mixes;
        return true;
    }
    bool picks = false;
    own->repeats = repeats_from(code, index, input);
    if (!own->repeats || !uses_positions_soundly(own, &picks, code, at))
        return false;
    const node_spread *first = &code->nodes[at->inputs[0]].spread;
    if (whole->works_along)
        return !first->follows_rows || !(whole->works_along >> first->axis & 1);
    return picks || !mixes;
}

ckpt_status share_classify(program *code, int index, ckpt_error *err)
{
    const int input = input_with_rows(code, &code->graph->nodes[index]);
    node_spread *own = &code->nodes[index].spread;
    *own = (node_spread){.known = true, .repeats = 1};
    bool sound = find_axis(own, code, index);
    if (sound && own->follows_rows) {
        sound = keeps_samples_apart(own, code, index, input);
    } else if (sound && input != NO_NODE) {
        own->pooling = code->share.probes[0]->nodes[index].pooling;
        sound = own->pooling != POOL_NONE && !code->nodes[input].spread.counts_rows;
    }
    if (sound)
        return CKPT_OK;
    return ckpt_fail(err, CKPT_UNSUPPORTED,
                     "mixes the samples of a batch, and not by a sum or a mean, so %d ranks cannot "
                     "share the batch; train this model in one process",
                     code->share.ranks);
}

/* Gives the number of a kernel's draws, or 0. */
static int64_t find_draws(random_settings **out, kernel *job)
{
    if (job->kind == KERNEL_RANDOM || job->kind == KERNEL_DROPOUT) {
        *out = &job->as.random;
        return shape_count(&job->outputs[0].shape);
    }
    if (job->kind != KERNEL_ATTENTION && job->kind != KERNEL_ATTENTION_GRADIENT)
        return 0;
    *out = &job->as.attention.random;
    return tensor_rows(&job->inputs[0]) * job->inputs[1].shape.sizes[2];
}

void share_place_draws(program *code, int index, size_t first_kernel)
{
    const node_spread *own = &code->nodes[index].spread;
    const batch_share *share = &code->share;
    for (size_t k = first_kernel; own->follows_rows && k < code->kernel_count; k++) {
        random_settings *random;
        const int64_t draws = find_draws(&random, &code->kernels[k]);
        if (!draws || draws % share->rows != 0)
            continue;
        int64_t runs = count_before(whole_shape(code, index), own->axis) * own->repeats;
        runs = draws / share->rows % runs == 0 ? runs : 1;
        const int64_t each = draws / share->rows / runs;
        random->first = (uint64_t)(share->first * each);
        random->run = (uint64_t)(share->rows * each);
        random->gap = runs > 1 ? (uint64_t)((share->whole_rows - share->rows) * each) : 0;
    }
}

static float weight_in_pool(const program *code, const node_spread *own)
{
    const batch_share *share = &code->share;
    return own->pooling == POOL_MEAN ? (float)((double)share->rows / (double)share->whole_rows) : 1;
}

void share_pool_value(program *code, int index)
{
    lowered *known = &code->nodes[index];
    if (known->spread.pooling != POOL_NONE)
        known->value =
            program_sum_over_ranks(code, &known->value, weight_in_pool(code, &known->spread));
}

/* On the way from a loss back to the first pool, all ranks have the same term and need no exchange.
 */
void share_pool_gradient(program *code, int index)
{
    lowered *known = &code->nodes[index];
    const node_spread *own = &known->spread;
    const node *at = &code->graph->nodes[index];
    for (int i = 0; i < at->input_count; i++)
        if (node_reads_values(at, i))
            code->nodes[at->inputs[i]].spread.uneven |=
                own->uneven || own->follows_rows || own->pooling != POOL_NONE;
    if (own->pooling == POOL_NONE)
        return;
    if (own->uneven)
        known->gradient = program_sum_over_ranks(code, &known->gradient, 1);
    const float terms = own->uneven ? 1 : (float)code->share.ranks;
    known->gradient = program_scaled(code, &known->gradient, terms * weight_in_pool(code, own));
}
