/* Teams: the threads that share one row. A team is a power of two up to a warp, or a whole block.
 * Every thread of a block must reach every fold, so a team without a row gets an empty one. */
#ifndef GPU_KERNELS_TEAMS_CUH
#define GPU_KERNELS_TEAMS_CUH

#include "kernels/packs.cuh"

constexpr int MAX_TEAM = 512;
constexpr unsigned ALL_LANES = 0xffffffff;

struct row_layout {
    int64_t rows, width, team;
};

/* A thread for each `share` elements, as far as a team goes. */
static inline row_layout layout_of(int64_t rows, int64_t width, int share = PACK)
{
    const int64_t wanted = divide_up(width, share);
    if (wanted <= WARP)
        return {rows, width, power_of_two(wanted, WARP)};
    const int64_t turns = divide_up(wanted, MAX_TEAM);
    return {rows, width, divide_up(wanted, turns * WARP) * WARP};
}

/* Where there is work enough, a thread takes several packs, which spreads the cost of folding. */
static inline row_layout rows_of(const tensor *of)
{
    const int64_t packs = shape_count(&of->shape) / (PACK * FILLING_THREADS);
    return layout_of(tensor_rows(of), tensor_columns(of), PACK * (int)larger(1, smaller(packs, 4)));
}

/* Starts a team for each row. */
template <typename Work>
backend_failure launch_teams(void (*function)(Work), const row_layout &layout, cudaStream_t stream,
                             const Work &work)
{
    if (layout.team > WARP)
        return launch_blocks(function, layout.rows, (int)layout.team, stream, work);
    return launch_threads(function, layout.rows * layout.team, stream, work);
}

struct team {
    int size, member;
    int64_t row;
    int64_t start, width; /* of the row, in elements; no width beyond the last row */
    bool leads;           /* true in one thread of each team that has a row */
};

DEVICE_FUNCTION team team_of(const row_layout &layout)
{
    const unsigned size = (unsigned)layout.team, member = threadIdx.x % size;
    const int64_t row = (int64_t)blockIdx.x * (blockDim.x / size) + threadIdx.x / size;
    const int64_t width = row < layout.rows ? layout.width : 0;
    return {(int)size, (int)member, row, row * layout.width, width, width && member == 0};
}

/* Calls `visit`(column, count) for each of this thread's packs. */
template <typename Visitor> DEVICE_FUNCTION void for_packs(const team &us, Visitor visit)
{
    for (int64_t column = us.member * PACK; column < us.width; column += us.size * PACK)
        visit(column, pack_count(column, us.width));
}

/* The same, with packs that start at multiples of their size within the whole tensor, so that those
 * of an odd width, such as a vocabulary, are still aligned. The first may then be short. */
template <typename Visitor> DEVICE_FUNCTION void for_aligned_packs(const team &us, Visitor visit)
{
    for (int64_t at = us.member * PACK - us.start % PACK; at < us.width; at += us.size * PACK) {
        const int64_t column = larger(at, 0);
        visit(column, (int)(smaller(at + PACK, us.width) - column));
    }
}

/* Combines a value from each member, and gives all of them the result. `combine` must commute. */
template <typename Value, typename Combine>
DEVICE_FUNCTION Value team_fold(const team &us, Value value, Combine combine)
{
#pragma unroll
    for (int apart = WARP / 2; apart; apart /= 2)
        if (apart < us.size)
            value = combine(value, __shfl_xor_sync(ALL_LANES, value, apart));
    if (us.size <= WARP)
        return value;
    __shared__ Value of_warps[MAX_TEAM / WARP];
    if (us.member % WARP == 0)
        of_warps[us.member / WARP] = value;
    __syncthreads();
    value = of_warps[0];
#pragma unroll 1
    for (int warp = 1; warp < us.size / WARP; warp++)
        value = combine(value, of_warps[warp]);
    __syncthreads();
    return value;
}

template <typename Value> DEVICE_FUNCTION Value team_sum(const team &us, Value value)
{
    return team_fold(us, value, [](Value a, Value b) { return a + b; });
}

/* Passes over NaNs. */
DEVICE_FUNCTION float team_max(const team &us, float value)
{
    return team_fold(us, value, [](float a, float b) { return fmaxf(a, b); });
}

#endif
