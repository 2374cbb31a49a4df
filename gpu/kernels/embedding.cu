/* Looks up rows of a table, and sums gradients back into it. For the sums, the uses are sorted by
 * index and then position, so each row of the table adds up its own in a fixed order. */
#include "kernels/packs.cuh"

#include <utility>

namespace
{

constexpr int SORTED_AT_ONCE = 1024; /* by one block */
constexpr int BUNDLE = 16; /* sorted uses that are summed beforehand, if they share an index */

/* An index in the high half, and its position in the low. No two are equal. */
typedef uint64_t use;

struct lookup {
    array table, rows; /* the rows have one index each */
    const int32_t *indices;
    int64_t entries, count, width;
    int64_t ignored_index;
    use *sorted;
    const use *runs; /* to merge in pairs, each of `run_length` */
    int64_t run_length;
    float *bundles;
};

struct place {
    int64_t row, column;
    int count;
};

DEVICE_FUNCTION place place_among(int64_t rows, int64_t width)
{
    int64_t row = thread_number();
    const int64_t column = take_digit(row, divide_up(width, PACK)) * PACK;
    return {row, column, row < rows ? pack_count(column, width) : 0};
}

/* An index beyond the table gives all bits set: NaN, or -1 in a table of indices. */
__global__ void __launch_bounds__(BLOCK_THREADS) gather(const lookup work)
{
    const place at = place_among(work.count, work.width);
    if (at.count == 0)
        return;
    const int64_t index = work.indices[at.row];
    const pack values = index >= 0 && index < work.entries
                            ? load(work.table, index * work.width + at.column, at.count)
                            : pack_of(float_from_bits(UINT32_MAX));
    store(work.rows, at.row * work.width + at.column, at.count, values);
}

/* The first position from `first` on that holds `bound` or more, or else `end`. */
DEVICE_FUNCTION int64_t search(const use *sorted, int64_t first, int64_t end, use bound)
{
    while (first < end) {
        const int64_t middle = (first + end) >> 1;
        if (sorted[middle] < bound)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* Where use number `at` belongs once its run is merged with its neighbour. `length` is a power of
 * two. */
DEVICE_FUNCTION int64_t merged_position(const use *runs, int64_t count, int64_t length, int64_t at)
{
    const int64_t own = at & -length, other = smaller(own ^ length, count);
    const int64_t lower = search(runs, other, smaller(other + length, count), runs[at]) - other;
    return (own & ~length) + (at - own) + lower;
}

__global__ void __launch_bounds__(SORTED_AT_ONCE) sort_runs(const lookup work)
{
    __shared__ use held[2][SORTED_AT_ONCE];
    const int64_t position = thread_number();
    const int at = (int)threadIdx.x, count = (int)smaller(blockDim.x, work.count - (position - at));
    int side = 0;
    if (at < count)
        held[side][at] = (use)(uint32_t)work.indices[position] << 32 | (use)position;
    __syncthreads();
    for (int length = 1; length < count; length *= 2, side ^= 1) {
        if (at < count)
            held[side ^ 1][merged_position(held[side], count, length, at)] = held[side][at];
        __syncthreads();
    }
    if (at < count)
        work.sorted[position] = held[side][at];
}

__global__ void __launch_bounds__(BLOCK_THREADS) merge_runs(const lookup work)
{
    const int64_t at = thread_number();
    if (at < work.count)
        work.sorted[merged_position(work.runs, work.count, work.run_length, at)] = work.runs[at];
}

/* Adds rows `row_of`(n) for n from `first` to `end` - 1, with several loads in flight. */
template <typename Rows>
DEVICE_FUNCTION void add_rows(pack &sums, const array &from, int64_t width, const place &at,
                              int64_t first, int64_t end, Rows row_of)
{
    constexpr int AHEAD = 4;
    for (; first < end; first += AHEAD) {
        raw_pack raw[AHEAD];
#pragma unroll
        for (int n = 0; n < AHEAD; n++)
            raw[n] = fetch(from, row_of(smaller(first + n, end - 1)) * width + at.column,
                           first + n < end ? at.count : 0);
#pragma unroll
        for (int n = 0; n < AHEAD; n++)
            add_to(sums, decode(raw[n], from));
    }
}

DEVICE_FUNCTION void add_uses(pack &sums, const lookup &work, const place &at, int64_t first,
                              int64_t end)
{
    add_rows(sums, work.rows, work.width, at, first, end,
             [&](int64_t n) { return (int64_t)(uint32_t)work.sorted[n]; });
}

/* Keeps a frequent index from being one long chain of additions. */
__global__ void __launch_bounds__(BLOCK_THREADS) sum_bundles(const lookup work)
{
    const place at = place_among(work.count / BUNDLE, work.width);
    const int64_t first = at.row * BUNDLE;
    if (at.count == 0 || work.sorted[first] >> 32 != work.sorted[first + BUNDLE - 1] >> 32)
        return;
    pack sums = {};
    add_uses(sums, work, at, first, first + BUNDLE);
    store(floats_at(work.bundles), at.row * work.width + at.column, at.count, sums);
}

__global__ void __launch_bounds__(BLOCK_THREADS) sum_entries(const lookup work)
{
    const place at = place_among(work.entries, work.width);
    if (at.count == 0)
        return;
    pack sums = {};
    const int64_t first = search(work.sorted, 0, work.count, (use)at.row << 32);
    if (first < work.count && work.sorted[first] >> 32 == (use)at.row &&
        at.row != work.ignored_index) {
        const int64_t end = search(work.sorted, first, work.count, (use)(at.row + 1) << 32);
        const int64_t bundled = smaller(divide_up(first, BUNDLE) * BUNDLE, end);
        const int64_t loose = larger(end / BUNDLE * BUNDLE, bundled);
        add_uses(sums, work, at, first, bundled);
        add_rows(sums, floats_at(work.bundles), work.width, at, bundled / BUNDLE, loose / BUNDLE,
                 [](int64_t n) { return n; });
        add_uses(sums, work, at, loose, end);
    }
    store(work.table, at.row * work.width + at.column, at.count, sums);
}

lookup lookup_of(const device *gpu, const kernel *job, const tensor *table, const tensor *rows)
{
    return {array_of(gpu, table), array_of(gpu, rows), address_of<int32_t>(gpu, &job->inputs[1]),
            tensor_rows(table),   tensor_rows(rows),   tensor_columns(table)};
}

backend_failure launch_gather(void *, const device *gpu, const kernel *job, cudaStream_t stream)
{
    const lookup work = lookup_of(gpu, job, job->inputs, job->outputs);
    return launch_threads(gather, work.count * divide_up(work.width, PACK), stream, work);
}

bool adds_to_nothing(const device *, const kernel *job)
{
    return !job->inputs[2].type;
}

/* The workspace holds two lists of uses, and then the bundles. */
backend_failure workspace_size(size_t *out, device *, const kernel *job)
{
    const size_t count = (size_t)tensor_rows(job->inputs);
    *out = 2 * count * sizeof(use) +
           count / BUNDLE * (size_t)tensor_columns(job->inputs) * sizeof(float);
    return count > UINT32_MAX ? "an embedding has over 4 billion indices in one batch" : nullptr;
}

backend_failure launch_scatter(void *, const device *gpu, const kernel *job, cudaStream_t stream)
{
    lookup work = lookup_of(gpu, job, job->outputs, job->inputs);
    work.ignored_index = job->as.labels.ignored_index;
    work.sorted = static_cast<use *>(gpu_workspace(gpu, job));
    use *spare = work.sorted + work.count;
    work.bundles = reinterpret_cast<float *>(spare + work.count);
    GPU_TRY(launch_blocks(sort_runs, divide_up(work.count, SORTED_AT_ONCE),
                          power_of_two(work.count, SORTED_AT_ONCE), stream, work));
    for (work.run_length = SORTED_AT_ONCE; work.run_length < work.count; work.run_length *= 2) {
        work.runs = work.sorted;
        std::swap(work.sorted, spare);
        GPU_TRY(launch_threads(merge_runs, work.count, stream, work));
    }
    const int64_t packs = divide_up(work.width, PACK);
    if (work.count >= BUNDLE)
        GPU_TRY(launch_threads(sum_bundles, work.count / BUNDLE * packs, stream, work));
    return launch_threads(sum_entries, work.entries * packs, stream, work);
}

} // namespace

const gpu_family gpu_gather = {nullptr, nullptr, nullptr, launch_gather};
const gpu_family gpu_scatter = {adds_to_nothing, workspace_size, nullptr, launch_scatter};
