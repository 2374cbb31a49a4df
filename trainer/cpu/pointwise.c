/* CPU loops in which each result depends on one element of each operand. */
#include "backend/walk.h"
#include "cpu/rows.h"
#include "maths/random.h"

/* Computes elements `first` to `first` + `count` - 1 of a row-major output. */
typedef void generator(float *out, const device *cpu, const kernel *job, int64_t first,
                       int64_t count);

static void generate(generator *make, const device *cpu, const kernel *job, int64_t first,
                     int64_t end)
{
    _Alignas(TENSOR_ALIGNMENT) float staging[CHUNK];
    for (; first < end; first += CHUNK) {
        cpu_span span = cpu_span_of(cpu, job->outputs, first, smaller(CHUNK, end - first));
        float *out = cpu_place(staging, &span);
        make(out, cpu, job, first, span.count);
        cpu_store(&span, out);
    }
}

static void fill(float *out, const device *cpu, const kernel *job, int64_t first, int64_t count)
{
    (void)cpu, (void)first;
    float value = job->shift;
    for (int64_t i = 0; i < count; i++)
        out[i] = value;
}

CPU_VECTOR_LOOP static void widen(float *out, const device *cpu, const kernel *job, int64_t first,
                                  int64_t count)
{
    const uint8_t *bytes = cpu_span_of(cpu, job->inputs, first, count).first;
    float scale = job->scale, shift = job->shift;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = (float)bytes[i] * scale + shift;
}

static void noise(float *out, const device *cpu, const kernel *job, int64_t first, int64_t count)
{
    uint64_t key = cpu_stream(cpu, &job->inputs[0], &job->as.random);
    for (int64_t i = 0; i < count; i++) {
        uint64_t at = random_position(&job->as.random, (uint64_t)(first + i));
        float drawn = job->as.random.normal ? random_normal(key, at) : random_uniform(key, at);
        out[i] = drawn * job->scale + job->shift;
    }
}

CPU_VECTOR_LOOP static void dropout(float *out, const device *cpu, const kernel *job, int64_t first,
                                    int64_t count)
{
    uint64_t key = cpu_stream(cpu, &job->inputs[1], &job->as.random);
    cpu_span span = cpu_span_of(cpu, job->inputs, first, count);
    const float *x = cpu_load(out, &span), drop = job->as.random.drop;
    const int64_t run = job->as.random.gap ? (int64_t)job->as.random.run : INT64_MAX;
    for (int64_t start = 0, end; start < count; start = end) {
        const uint64_t at = random_position(&job->as.random, (uint64_t)(first + start));
        end = start + smaller(count - start, run - (first + start) % run);
#pragma omp simd
        for (int64_t i = start; i < end; i++)
            out[i] = x[i] * dropout_factor(key, at + (uint64_t)(i - start), drop);
    }
}

void cpu_fill(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    generate(fill, cpu, job, first, end);
}

void cpu_widen(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    generate(widen, cpu, job, first, end);
}

void cpu_random(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    generate(noise, cpu, job, first, end);
}

void cpu_dropout(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    generate(dropout, cpu, job, first, end);
}

void cpu_arange(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    int32_t *out = cpu_address(cpu, &job->outputs[0]);
    for (int64_t i = first; i < end; i++)
        out[i] = (int32_t)i;
}

#define POINTWISE_LOOP(name, formula)                                                              \
    case name:                                                                                     \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++)                                    \
        {                                                                                          \
            float a = left[i], b = right[i];                                                       \
            (void)b;                                                                               \
            out[i] = (formula);                                                                    \
        }                                                                                          \
        break;

CPU_VECTOR_LOOP static void apply(float *out, const float *left, const float *right, int64_t count,
                                  const kernel *job)
{
    const float s = job->scale, t = job->shift;
    switch (job->function) {
        POINTWISE_FUNCTIONS(POINTWISE_LOOP) /* NOLINT(bugprone-branch-clone): formulas differ */
    case POINTWISE_NONE:
        break;
    }
}

typedef struct {
    int rank;
    walk_axis axes[MAX_RANK];
} walk;

static walk plan_walk(const tensor *const operands[WALKED])
{
    walk route;
    route.rank = walk_axes(route.axes, operands);
    /* Runs of three colours would be all overhead. */
    if (route.rank > 1 && route.axes[0].size < LANES / 2 && route.axes[1].size > LANES) {
        walk_axis inner = route.axes[0];
        route.axes[0] = route.axes[1];
        route.axes[1] = inner;
    }
    return route;
}

/* Without a function this is a copy. */
void cpu_pointwise(const device *cpu, const kernel *job, int64_t first, int64_t end)
{
    const bool binary = job->inputs[1].type != ELEMENT_NONE;
    const tensor *const operands[WALKED] = {job->outputs, job->inputs, &job->inputs[binary]};
    const walk route = plan_walk(operands);
    _Alignas(TENSOR_ALIGNMENT) float staging[WALKED][CHUNK];
    while (first < end) {
        int64_t starts[WALKED] = {0}, rest = first;
        for (int i = 0; i < route.rank; rest /= route.axes[i++].size)
            for (int n = 0; n < WALKED; n++)
                starts[n] += rest % route.axes[i].size * route.axes[i].strides[n];
        int64_t left_in_run = route.axes[0].size - first % route.axes[0].size;
        int64_t count = smaller(CHUNK, smaller(left_in_run, end - first));
        cpu_span spans[WALKED];
        for (int n = 0; n < WALKED; n++) {
            spans[n] = cpu_span_of(cpu, operands[n], starts[n], count);
            spans[n].stride = route.axes[0].strides[n];
        }
        float *out = cpu_place(staging[WALK_RESULT], &spans[WALK_RESULT]);
        const float *a = cpu_load(job->function ? staging[WALK_LEFT] : out, &spans[WALK_LEFT]);
        if (job->function)
            apply(out, a, binary ? cpu_load(staging[WALK_RIGHT], &spans[WALK_RIGHT]) : a, count,
                  job);
        cpu_store(&spans[WALK_RESULT], job->function ? out : a);
        first += count;
    }
}
