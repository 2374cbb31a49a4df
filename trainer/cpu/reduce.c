/* CPU loops that combine rows or columns, always in the same order, and look rows up. */
#include "cpu/rows.h"

MATHS_FUNCTION float combine(reduction how, float total, float next)
{
    if (how == REDUCE_SUM)
        return total + next;
    return (how == REDUCE_MAX ? next > total : next < total) || next != next ? next : total;
}

MATHS_FUNCTION float reduce_run(const device *cpu, const kernel *job, int64_t start, int64_t length)
{
    _Alignas(TENSOR_ALIGNMENT) float staging[CHUNK];
    double total = 0;
    for (int64_t done = 0; done < length; done += CHUNK) {
        cpu_span span = cpu_span_of(cpu, job->inputs, start + done, smaller(CHUNK, length - done));
        const float *x = cpu_load(staging, &span);
        if (job->as.reduction == REDUCE_SUM)
            total += row_sum(x, span.count);
        for (int64_t i = 0; job->as.reduction != REDUCE_SUM && i < span.count; i++)
            total = done + i ? combine(job->as.reduction, (float)total, x[i]) : x[i];
    }
    return (float)(total * job->scale);
}

/* Combines `length` rows that are `pitch` apart, in `count` neighbouring columns. */
MATHS_FUNCTION void reduce_columns(float *out, const device *cpu, const kernel *job, int64_t start,
                                   int64_t length, int64_t pitch, int64_t count)
{
    _Alignas(TENSOR_ALIGNMENT) float staging[CHUNK], totals[CHUNK];
    const reduction how = job->as.reduction;
    cpu_span span = cpu_span_of(cpu, job->inputs, start, count);
    memcpy(totals, cpu_load(staging, &span), (size_t)count * sizeof *totals);
    for (int64_t row = 1; row < length; row++) {
        span = cpu_span_of(cpu, job->inputs, start + row * pitch, count);
        const float *x = cpu_load(staging, &span);
        if (how == REDUCE_SUM) {
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                totals[i] += x[i];
        } else {
            for (int64_t i = 0; i < count; i++)
                totals[i] = combine(how, totals[i], x[i]);
        }
    }
    row_scale(out, totals, job->scale, count);
}

CPU_VECTOR_KERNEL(cpu_reduce)
{
    const tensor *x = &job->inputs[0];
    float *out = cpu_address(cpu, &job->outputs[0]);
    int64_t inner = tensor_columns(x);
    int64_t length = job->kind == KERNEL_SUM_ROWS ? tensor_rows(x) : x->shape.sizes[1];
    while (first < end) {
        int64_t column = first % inner, start = (first - column) * length + column;
        int64_t count = smaller(CHUNK, smaller(inner - column, end - first));
        if (inner == 1)
            out[first] = reduce_run(cpu, job, start, length);
        else
            reduce_columns(out + first, cpu, job, start, length, inner, count);
        first += count;
    }
}

CPU_VECTOR_LOOP static void add_chunk(float *total, const float *part, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        total[i] += part[i];
}

void cpu_add_parts(float *total, const float *parts, int64_t count, int64_t size)
{
    if (count == 0)
        return;
#pragma omp parallel for schedule(static) if (worth_threads(count * size))
    for (int64_t first = 0; first < size; first += CHUNK)
        for (int64_t i = 0; i < count; i++)
            add_chunk(total + first, parts + i * size + first, smaller(CHUNK, size - first));
}

/* Threads that each took some columns would read all that the others wrote. So the rows of a tall
 * matrix are summed in bands, whose number is fixed, and then the bands. */
enum { BANDS = 16, BAND_ROWS = 16 /* at least */ };

static bool is_tall(const kernel *job)
{
    return job->as.reduction == REDUCE_SUM && tensor_rows(job->inputs) >= BANDS * BAND_ROWS &&
           tensor_columns(job->inputs) > 1;
}

static dnnl_status_t bands_size(size_t *out, const device *cpu, const kernel *job)
{
    (void)cpu;
    *out = (BANDS - 1) * (size_t)tensor_columns(job->inputs) * sizeof(float);
    return dnnl_success;
}

CPU_VECTOR_LOOP static void sum_band(float *out, const device *cpu, const kernel *job, int64_t band)
{
    const int64_t rows = tensor_rows(job->inputs), columns = tensor_columns(job->inputs);
    const int64_t first = rows * band / BANDS, count = rows * (band + 1) / BANDS - first;
    for (int64_t column = 0; column < columns; column += CHUNK)
        reduce_columns(out + column, cpu, job, first * columns + column, count, columns,
                       smaller(CHUNK, columns - column));
}

static dnnl_status_t sum_bands(void *state, const device *cpu, const kernel *job)
{
    (void)state;
    float *total = cpu_address(cpu, job->outputs), *more = cpu_address(cpu, &job->workspace);
    const int64_t columns = tensor_columns(job->inputs);
#pragma omp parallel for schedule(static) if (worth_threads(shape_count(&job->inputs->shape)))
    for (int64_t band = 0; band < BANDS; band++)
        sum_band(band ? more + (band - 1) * columns : total, cpu, job, band);
    cpu_add_parts(total, more, BANDS - 1, columns);
    return dnnl_success;
}

const cpu_task cpu_tall_sum = {.supports = is_tall, .workspace_size = bands_size, .run = sum_bands};

/* The host checks indices. Should one slip through, it gives NaN and touches no other memory. */
void cpu_gather_rows(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    const float *table = cpu_address(cpu, &job->inputs[0]);
    const int32_t *indices = cpu_address(cpu, &job->inputs[1]);
    float *out = cpu_address(cpu, &job->outputs[0]);
    int64_t width = tensor_columns(job->inputs), entries = tensor_rows(job->inputs);
    for (int64_t i = first; i < end; i++) {
        if (indices[i] >= 0 && indices[i] < entries)
            memcpy(out + i * width, table + indices[i] * width, (size_t)width * sizeof *out);
        else
            memset(out + i * width, 0xff, (size_t)width * sizeof *out);
    }
}

/* Each thread adds to its own rows of the table. */
CPU_VECTOR_KERNEL(cpu_scatter_rows)
{
    const int32_t *indices = cpu_address(cpu, &job->inputs[1]);
    float *table = cpu_address(cpu, &job->outputs[0]), *staging = cpu_scratch(cpu);
    int64_t width = tensor_columns(job->outputs), count = tensor_rows(job->inputs);
    if (!job->inputs[2].type)
        memset(table + first * width, 0, (size_t)((end - first) * width) * sizeof *table);
    for (int64_t n = 0; n < count; n++) {
        if (indices[n] < first || indices[n] >= end || indices[n] == job->as.labels.ignored_index)
            continue;
        cpu_span span = cpu_row(cpu, job->inputs, n);
        const float *gradient = cpu_load(staging, &span);
        float *sum = table + indices[n] * width;
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            sum[i] += gradient[i];
    }
}
