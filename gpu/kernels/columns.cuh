/* Work down the columns of a tensor seen as [sections, length, width]. A strip is a pack of columns
 * in one section. A block takes a few neighbouring strips over one slice of the length, and the
 * threads that share a strip take its rows in turn. */
#ifndef GPU_KERNELS_COLUMNS_CUH
#define GPU_KERNELS_COLUMNS_CUH

#include "kernels/packs.cuh"

struct column_layout {
    int64_t sections, length, width;
    int64_t lanes;              /* the strips of one block */
    int64_t slices, slice_rows; /* no slice is empty */
};

MATHS_FUNCTION int64_t strips_of(const column_layout &layout)
{
    return layout.sections * divide_up(layout.width, PACK);
}

/* A thread gets at least about `turns` rows, and more when the GPU is full anyway. */
static inline column_layout columns_of(int64_t sections, int64_t length, int64_t width, int turns,
                                       int64_t most_slices)
{
    constexpr int LINE_LANES = 8; /* a cache line of 16-bit elements */
    column_layout layout = {sections, length, width};
    const int64_t strips = strips_of(layout);
    const int spare_lanes = BLOCK_THREADS / power_of_two(divide_up(length, turns), BLOCK_THREADS);
    layout.lanes = power_of_two(strips, (int)larger(LINE_LANES, spare_lanes));
    const int64_t sharers = BLOCK_THREADS / layout.lanes;
    const int64_t slices = smaller(divide_up(FILLING_THREADS, strips * sharers), most_slices);
    layout.slice_rows = larger(turns, divide_up(length, slices * sharers)) * sharers;
    layout.slices = divide_up(length, layout.slice_rows);
    return layout;
}

template <typename Work>
backend_failure launch_columns(void (*function)(Work), const column_layout &layout,
                               cudaStream_t stream, const Work &work)
{
    const int64_t blocks = divide_up(strips_of(layout), layout.lanes) * layout.slices;
    return launch_blocks(function, blocks, BLOCK_THREADS, stream, work);
}

struct strip {
    int64_t section, slice, column;
    int count;                /* of columns; 0 beyond the last strip */
    bool leads;               /* true in the thread that has the slice's first row */
    int64_t top;              /* the strip's first element in the slice */
    int64_t first, end, step; /* this thread's rows, as numbers of elements */
};

DEVICE_FUNCTION strip strip_of(const column_layout &layout)
{
    const unsigned lanes = (unsigned)layout.lanes, turn = threadIdx.x / lanes;
    const int64_t packs = divide_up(layout.width, PACK);
    strip mine;
    mine.slice = blockIdx.x;
    mine.section = take_digit(mine.slice, divide_up(strips_of(layout), lanes)) * lanes;
    mine.section += threadIdx.x % lanes;
    mine.column = take_digit(mine.section, packs) * PACK;
    mine.count = mine.section < layout.sections ? pack_count(mine.column, layout.width) : 0;
    mine.leads = turn == 0;
    const int64_t row = mine.slice * layout.slice_rows;
    const int64_t rows = mine.count ? smaller(layout.slice_rows, layout.length - row) : 0;
    mine.top = (mine.section * layout.length + row) * layout.width + mine.column;
    mine.first = mine.top + turn * layout.width;
    mine.end = mine.top + rows * layout.width;
    mine.step = BLOCK_THREADS / lanes * layout.width;
    return mine;
}

/* Calls `visit`(values) for each of this thread's rows, with several loads in flight. */
template <typename Visitor>
DEVICE_FUNCTION void for_rows(const strip &mine, const array &from, Visitor visit)
{
    constexpr int AHEAD = 4;
    for (int64_t at = mine.first; at < mine.end; at += AHEAD * mine.step) {
        raw_pack raw[AHEAD];
#pragma unroll
        for (int n = 0; n < AHEAD; n++)
            raw[n] =
                fetch(from, at + n * mine.step, at + n * mine.step < mine.end ? mine.count : 0);
#pragma unroll
        for (int n = 0; n < AHEAD; n++)
            if (at + n * mine.step < mine.end)
                visit(decode(raw[n], from));
    }
}

/* Combines the packs of all threads that share a strip, in the one that leads. */
template <typename Combine>
DEVICE_FUNCTION void strip_fold(pack &values, const column_layout &layout, Combine combine)
{
    __shared__ float passed[PACK][BLOCK_THREADS];
    /* Each round has its own part of the array, so one barrier a round is enough. */
    for (unsigned half = BLOCK_THREADS / 2; half >= layout.lanes; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half) {
            EACH_OF_PACK (i)
                passed[i][threadIdx.x] = values.at[i];
        }
        __syncthreads();
        if (threadIdx.x < half) {
            EACH_OF_PACK (i)
                values.at[i] = combine(values.at[i], passed[i][threadIdx.x + half]);
        }
    }
    __syncthreads();
}

/* Where a strip's results go in an array of shape [sections, slices, width]. */
DEVICE_FUNCTION int64_t result_place(const strip &mine, const column_layout &layout)
{
    return (mine.section * layout.slices + mine.slice) * layout.width + mine.column;
}

#endif
