/* Convolutions straight from their definition, for problems that cuDNN has no engine for. */
#include "convolution/plain.h"
#include "kernels/pixels.cuh"
#include "kernels/teams.cuh"

namespace
{

/* The filter is an image with a sample for each channel of the result. */
struct convolution {
    image source, filter, result;
    window_axis rows, columns;
    int64_t group_results; /* the result's channels in one group */
    row_layout layout;     /* a row for each element of the output, of the terms of its sum */
};

struct position {
    int64_t sample, y, x, channel;
};

DEVICE_FUNCTION position position_of(int64_t number, int64_t channels, const image &in)
{
    position at;
    at.channel = take_digit(number, channels);
    at.x = take_digit(number, in.width);
    at.y = take_digit(number, in.height);
    at.sample = number;
    return at;
}

DEVICE_FUNCTION float element_at(const image &of, int64_t sample, int64_t y, int64_t x,
                                 int64_t channel)
{
    return load_one(of.elements, pixel_at(of, sample, y, x) + channel);
}

/* What a tap of the filter reads for a pixel of the result. */
DEVICE_FUNCTION float source_under(const convolution &work, const position &pixel,
                                   const position &tap)
{
    const int64_t y = window_position(&work.rows, pixel.y, (int)tap.y);
    const int64_t x = window_position(&work.columns, pixel.x, (int)tap.x);
    if (y < 0 || y >= work.source.height || x < 0 || x >= work.source.width)
        return 0;
    const int64_t first = tap.sample / work.group_results * work.filter.channels;
    return element_at(work.source, pixel.sample, y, x, first + tap.channel);
}

/* Stores the sum of `term`(position in the output, n) over all n. */
template <typename Term>
DEVICE_FUNCTION void sum_terms(const convolution &work, const image &output, Term term)
{
    const team us = team_of(work.layout);
    const position at = position_of(us.row, output.channels, output);
    float sum = 0;
    for (int64_t n = us.member; n < us.width; n += us.size)
        sum += term(at, n);
    sum = team_sum(us, sum);
    if (us.leads)
        store_one(output.elements, us.row, sum);
}

__global__ void __launch_bounds__(MAX_TEAM) convolve(const convolution work)
{
    sum_terms(work, work.result, [&](const position &pixel, int64_t n) {
        n += pixel.channel * work.layout.width;
        const position tap = position_of(n, work.filter.channels, work.filter);
        return load_one(work.filter.elements, n) * source_under(work, pixel, tap);
    });
}

__global__ void __launch_bounds__(MAX_TEAM) convolve_transposed(const convolution work)
{
    sum_terms(work, work.source, [&](const position &pixel, int64_t n) {
        const position tap = position_of(n, work.group_results, work.filter);
        const int64_t y = window_place(&work.rows, pixel.y, (int)tap.y, work.result.height);
        const int64_t x = window_place(&work.columns, pixel.x, (int)tap.x, work.result.width);
        if (y < 0 || x < 0)
            return 0.0f;
        int64_t group = pixel.channel;
        const int64_t within = take_digit(group, work.filter.channels);
        const int64_t channel = group * work.group_results + tap.channel;
        return element_at(work.filter, channel, tap.y, tap.x, within) *
               element_at(work.result, pixel.sample, y, x, channel);
    });
}

__global__ void __launch_bounds__(MAX_TEAM) correlate(const convolution work)
{
    sum_terms(work, work.filter, [&](const position &tap, int64_t n) {
        return load_one(work.result.elements, n * work.result.channels + tap.sample) *
               source_under(work, position_of(n, 1, work.result), tap);
    });
}

int64_t elements_of(const image &of)
{
    return of.batch * of.channels * of.height * of.width;
}

} // namespace

backend_failure launch_plain_convolution(const convolution_problem *problem, void *const *addresses,
                                         cudaStream_t stream)
{
    const auto part = [&](int which) {
        const int64_t *sizes = problem->sizes[which];
        return image{{addresses[which], problem->type}, sizes[0], sizes[1], sizes[2], sizes[3]};
    };
    convolution work = {part(PART_SOURCE), part(PART_FILTER), part(PART_RESULT), problem->window[0],
                        problem->window[1]};
    work.group_results = work.result.channels / (work.source.channels / work.filter.channels);
    const auto start = [&](void (*function)(convolution), const image &output, int64_t terms) {
        work.layout = layout_of(elements_of(output), terms, 4 * PACK);
        return launch_teams(function, work.layout, stream, work);
    };
    const int64_t taps = work.filter.height * work.filter.width;
    if (problem->kind == KERNEL_CONVOLUTION)
        return start(convolve, work.result, taps * work.filter.channels);
    if (problem->kind == KERNEL_TRANSPOSED_CONVOLUTION)
        return start(convolve_transposed, work.source, taps * work.group_results);
    return start(correlate, work.filter, elements_of(work.result) / work.result.channels);
}
