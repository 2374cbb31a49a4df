/* The CPU backend: its memory, and the running of kernels on oneDNN's OpenMP threads. */
#include "cpu/cpu.h"
#include "cpu/image.h"

#include <dnnl_debug.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#ifdef __x86_64__
#include <pmmintrin.h>
#endif

enum {
    SMALL_PAGE = 4 << 10,
    HUGE_PAGE = 2 << 20,
    MOST_SHORTCUTS = 4,
    UNITS_PER_LINE = 16, /* threads do not share the cache lines that they write */
};

static int64_t output_elements(const kernel *job)
{
    return shape_count(&job->outputs[0].shape);
}

static int64_t output_rows(const kernel *job)
{
    return tensor_rows(&job->outputs[0]);
}

static int64_t input_rows(const kernel *job)
{
    return tensor_rows(&job->inputs[0]);
}

static int64_t parts(const kernel *job)
{
    return tensor_rows(&job->outputs[1]);
}

static int64_t heads(const kernel *job)
{
    return job->inputs[0].shape.sizes[0] * job->inputs[0].shape.sizes[1];
}

static int64_t image_lines(const kernel *job)
{
    return job->outputs->shape.sizes[IMAGE_BATCH] * job->outputs->shape.sizes[IMAGE_HEIGHT];
}

static int64_t three_rows(const kernel *job)
{
    return 3 * tensor_columns(&job->inputs[0]);
}

/* A kernel is a primitive, a loop over some number of units, or a task. */
typedef struct {
    const cpu_mapping *mapping;
    cpu_loop *loop;
    int64_t (*units)(const kernel *job);
    const cpu_task *task;
    int64_t (*scratch)(const kernel *job); /* the floats that each of a loop's threads needs */
} method;

static const method methods[KERNEL_KIND_COUNT] = {
    [KERNEL_FILL] = {NULL, cpu_fill, output_elements},
    [KERNEL_WIDEN] = {NULL, cpu_widen, output_elements},
    [KERNEL_ARANGE] = {NULL, cpu_arange, output_elements},
    [KERNEL_COPY] = {NULL, cpu_pointwise, output_elements},
    [KERNEL_POINTWISE] = {NULL, cpu_pointwise, output_elements},
    [KERNEL_RANDOM] = {NULL, cpu_random, output_elements},
    [KERNEL_DROPOUT] = {NULL, cpu_dropout, output_elements},
    [KERNEL_MATMUL] = {&cpu_matmul},
    [KERNEL_BATCH_MATMUL] = {&cpu_matmul},
    [KERNEL_SUM_ROWS] = {NULL, cpu_reduce, output_elements},
    [KERNEL_REDUCE] = {NULL, cpu_reduce, output_elements},
    [KERNEL_GATHER_ROWS] = {NULL, cpu_gather_rows, output_rows},
    [KERNEL_SCATTER_ROWS] = {NULL, cpu_scatter_rows, output_rows, NULL, three_rows},
    [KERNEL_SOFTMAX] = {NULL, cpu_softmax, input_rows, NULL, three_rows},
    [KERNEL_SOFTMAX_GRADIENT] = {NULL, cpu_softmax_gradient, input_rows, NULL, three_rows},
    [KERNEL_ROW_NORM] = {NULL, cpu_row_norm, input_rows, NULL, three_rows},
    [KERNEL_ROW_NORM_GRADIENT] = {NULL, cpu_row_norm_gradient, parts, NULL, three_rows},
    [KERNEL_ATTENTION] = {NULL, cpu_attention, heads, NULL, cpu_attention_scratch},
    [KERNEL_ATTENTION_GRADIENT] = {NULL, cpu_attention, heads, NULL, cpu_attention_scratch},
    [KERNEL_SOFTMAX_LOSS] = {NULL, cpu_softmax_loss, input_rows, NULL, three_rows},
    [KERNEL_SOFTMAX_LOSS_GRADIENT] = {NULL, cpu_softmax_loss_gradient, input_rows, NULL,
                                      three_rows},
    [KERNEL_CONVOLUTION] = {.task = &cpu_convolution},
    [KERNEL_TRANSPOSED_CONVOLUTION] = {.task = &cpu_convolution},
    [KERNEL_FILTER_GRADIENT] = {.task = &cpu_convolution},
    [KERNEL_CONVOLUTION_GRADIENTS] = {.task = &cpu_winograd},
    [KERNEL_IMAGE_NORM] = {.task = &cpu_image_norm},
    [KERNEL_IMAGE_NORM_GRADIENT] = {.task = &cpu_image_norm},
    [KERNEL_MAX_POOL] = {NULL, cpu_max_pool, image_lines},
    [KERNEL_MAX_POOL_GRADIENT] = {NULL, cpu_max_pool, image_lines},
    [KERNEL_RESAMPLE] = {.task = &cpu_resample},
    [KERNEL_RESAMPLE_GRADIENT] = {.task = &cpu_resample},
    [KERNEL_PIXEL_SHUFFLE] = {.task = &cpu_pixel_shuffle},
    [KERNEL_PIXEL_UNSHUFFLE] = {.task = &cpu_pixel_shuffle},
    [KERNEL_ROW_LENGTHS] = {NULL, cpu_row_lengths, input_rows},
    [KERNEL_JUDGE] = {.task = &cpu_judge},
    [KERNEL_UPDATE] = {NULL, cpu_update, output_elements},
    [KERNEL_ALL_REDUCE] = {.task = &cpu_collective},
    [KERNEL_AWAIT] = {.task = &cpu_collective},
};

/* Tasks that take a kernel over where they support it; the first that does. */
static const cpu_task *const shortcuts[KERNEL_KIND_COUNT][MOST_SHORTCUTS] = {
    [KERNEL_MATMUL] = {&cpu_linear},
    [KERNEL_SUM_ROWS] = {&cpu_tall_sum},
    [KERNEL_CONVOLUTION] = {&cpu_winograd, &cpu_direct},
    [KERNEL_TRANSPOSED_CONVOLUTION] = {&cpu_winograd, &cpu_direct},
    [KERNEL_FILTER_GRADIENT] = {&cpu_winograd, &cpu_depthwise, &cpu_thin, &cpu_direct},
};

static method method_for(const kernel *job)
{
    for (int i = 0; i < MOST_SHORTCUTS && shortcuts[job->kind][i]; i++)
        if (shortcuts[job->kind][i]->supports(job))
            return (method){.task = shortcuts[job->kind][i]};
    return methods[job->kind];
}

struct executable {
    const kernel *kernels;
    size_t count;
    bool uses_onednn;
    struct prepared {
        cpu_primitive primitive;
        const cpu_task *task;
        void *state; /* of the task */
    } prepared[];    /* for each kernel */
};

static const char out_of_memory[] = "out of memory";

static backend_failure failure_of(dnnl_status_t status)
{
    return status == dnnl_success ? NULL : dnnl_status2str(status);
}

/* The moments of a weight without gradient decay into denormals, which many x86 cores handle a
 * hundred times slower. Makes this thread treat them as zero, and returns its former mode. */
static unsigned flush_denormals(void)
{
#ifdef __x86_64__
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    return mode;
#else
    return 0;
#endif
}

static void restore_denormals(unsigned mode)
{
#ifdef __x86_64__
    _mm_setcsr(mode);
#else
    (void)mode;
#endif
}

/* The calling thread's own settings, which it gets back. */
typedef struct {
    int threads, dynamic;
} habits;

/* oneDNN divides work among as many threads as OpenMP names, and waits for all of them. */
static habits take_over(int threads)
{
    const habits former = {omp_get_max_threads(), omp_get_dynamic()};
    omp_set_num_threads(threads);
    omp_set_dynamic(false);
    return former;
}

static void hand_back(habits former)
{
    omp_set_num_threads(former.threads);
    omp_set_dynamic(former.dynamic);
}

/* Gives the number of threads that OpenMP really grants. Workers flush denormals for good, and any
 * that start during a run inherit that. */
static int start_workers(void)
{
    const unsigned mode = flush_denormals();
    int granted = 0;
#pragma omp parallel reduction(+ : granted)
    {
        flush_denormals();
        granted++;
    }
    restore_denormals(mode);
    return granted;
}

static void cpu_close(device *cpu)
{
    dnnl_stream_destroy(cpu->stream);
    dnnl_engine_destroy(cpu->engine);
    free(cpu->block);
    free(cpu->scratch);
    free(cpu);
}

static backend_failure cpu_open(device **out, int ordinal, int local_rank)
{
    (void)ordinal, (void)local_rank;
    device *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return out_of_memory;
    dnnl_status_t status = dnnl_engine_create(&cpu->engine, dnnl_cpu, 0);
    if (!status)
        status = dnnl_stream_create(&cpu->stream, cpu->engine, dnnl_stream_default_flags);
    if (status) {
        cpu_close(cpu);
        return failure_of(status);
    }
    const habits former = take_over(omp_get_max_threads());
    cpu->threads = start_workers();
    hand_back(former);
    *out = cpu;
    return NULL;
}

static backend_failure cpu_join(device *cpu, const peers *team)
{
    cpu->team = team;
    return NULL;
}

static bool cpu_supports_precision(const device *cpu, precision wanted)
{
    if (wanted != PRECISION_BF16)
        return wanted == PRECISION_FP32;
    /* oneDNN offers bf16 products only where the CPU, and ONEDNN_MAX_CPU_ISA, allow them. */
    const tensor square = {.type = ELEMENT_BF16, .shape = {2, {16, 16}}};
    const kernel product = {.kind = KERNEL_MATMUL, .inputs = {square, square}, .outputs = {square}};
    size_t size;
    return cpu_primitive_workspace(&size, cpu, &cpu_matmul, &product) == dnnl_success;
}

static bool cpu_supports_kernel(const device *cpu, const kernel *job)
{
    (void)cpu;
    const cpu_mapping *mapping = method_for(job).mapping;
    const cpu_task *task = method_for(job).task;
    if (task && task->supports)
        return task->supports(job);
    return !mapping || mapping->supports(job);
}

static backend_failure cpu_workspace_size(size_t *out, device *cpu, const kernel *job)
{
    const cpu_mapping *mapping = method_for(job).mapping;
    const cpu_task *task = method_for(job).task;
    const habits former = take_over(cpu->threads);
    dnnl_status_t status = dnnl_success;
    *out = 0;
    if (task && task->workspace_size)
        status = task->workspace_size(out, cpu, job);
    else if (mapping)
        status = cpu_primitive_workspace(out, cpu, mapping, job);
    hand_back(former);
    return failure_of(status);
}

static char *allocate_pages(size_t size)
{
    size = align_up(size, HUGE_PAGE);
    char *pages = aligned_alloc(HUGE_PAGE, size);
    if (pages)
        madvise(pages, size, MADV_HUGEPAGE); /* only advice: small pages work too */
    return pages;
}

static backend_failure cpu_reserve(device *cpu, size_t size, size_t saved_size)
{
    (void)saved_size;
    cpu->block = allocate_pages(size);
    return cpu->block ? NULL : out_of_memory;
}

static char *cpu_host_block(device *cpu)
{
    return cpu->block;
}

static backend_failure cpu_write(device *cpu, size_t offset, const void *host, size_t size)
{
    enum { PIECE = 1 << 20 };
#pragma omp parallel for schedule(static) num_threads(cpu->threads) if (size >= 2 * (size_t)PIECE)
    for (size_t at = 0; at < size; at += PIECE)
        memcpy(cpu->block + offset + at, (const char *)host + at,
               (size_t)smaller(PIECE, size - at));
    return NULL;
}

static backend_failure cpu_read(void *host, device *cpu, size_t offset, size_t size)
{
    memcpy(host, cpu->block + offset, size);
    return NULL;
}

static void cpu_release(executable *compiled)
{
    for (size_t i = 0; i < compiled->count; i++) {
        const cpu_task *task = compiled->prepared[i].task;
        if (compiled->prepared[i].state)
            task->release(compiled->prepared[i].state);
        cpu_primitive_destroy(&compiled->prepared[i].primitive);
    }
    free(compiled);
}

static bool provide_scratch(device *cpu, const kernel *kernels, size_t count)
{
    int64_t floats = 0;
    for (const kernel *job = kernels; job < kernels + count; job++) {
        const method how = method_for(job);
        if (how.scratch)
            floats = larger(floats, how.scratch(job));
        if (how.task && how.task->scratch)
            floats = larger(floats, how.task->scratch(cpu, job));
    }
    const size_t size = align_up((size_t)floats * sizeof(float), SMALL_PAGE);
    if (size <= cpu->scratch_size)
        return true;
    char *grown = allocate_pages(size * (size_t)cpu->threads);
    if (!grown)
        return false;
    free(cpu->scratch);
    cpu->scratch = grown;
    cpu->scratch_size = size;
    return true;
}

static backend_failure cpu_compile(executable **out, device *cpu, const kernel *kernels,
                                   size_t count)
{
    if (!provide_scratch(cpu, kernels, count))
        return out_of_memory;
    executable *compiled = calloc(1, sizeof *compiled + count * sizeof *compiled->prepared);
    if (!compiled)
        return out_of_memory;
    compiled->kernels = kernels;
    compiled->count = count;
    const habits former = take_over(cpu->threads);
    dnnl_status_t status = dnnl_success;
    for (size_t i = 0; i < count && !status; i++) {
        struct prepared *each = &compiled->prepared[i];
        const cpu_mapping *mapping = method_for(&kernels[i]).mapping;
        const cpu_task *task = each->task = method_for(&kernels[i]).task;
        if (mapping)
            status = cpu_primitive_create(&each->primitive, cpu, mapping, &kernels[i]);
        else if (task && task->prepare)
            status = task->prepare(&each->state, cpu, &kernels[i]);
        compiled->uses_onednn |= mapping || task == &cpu_convolution;
    }
    hand_back(former);
    if (status)
        cpu_release(compiled);
    else
        *out = compiled;
    return failure_of(status);
}

float *cpu_scratch(const device *cpu)
{
    return (float *)(cpu->scratch +
                     cpu->scratch_size * (size_t)(omp_get_thread_num() % cpu->threads));
}

static void run_loop(const device *cpu, const kernel *job)
{
    cpu_loop *loop = methods[job->kind].loop;
    int64_t units = methods[job->kind].units(job);
    int64_t elements = shape_count(&job->inputs[0].shape) + shape_count(&job->outputs[0].shape);
    if (units == 1 || !worth_threads(elements)) {
        loop(cpu, job, 0, units);
        return;
    }
#pragma omp parallel num_threads(cpu->threads)
    {
        int64_t threads = omp_get_num_threads(), share = divide_up(units, threads);
        if (methods[job->kind].units == output_elements)
            share = (int64_t)align_up((size_t)share, UNITS_PER_LINE);
        int64_t first = share * omp_get_thread_num();
        if (first < units)
            loop(cpu, job, first, smaller(first + share, units));
    }
}

static backend_failure cpu_run(device *cpu, executable *compiled)
{
    const habits former = take_over(cpu->threads);
    const unsigned mode = flush_denormals();
    dnnl_status_t status = dnnl_success;
    for (size_t i = 0; i < compiled->count && !status; i++) {
        const cpu_primitive *primitive = &compiled->prepared[i].primitive;
        const cpu_task *task = compiled->prepared[i].task;
        if (primitive->handle)
            status = dnnl_primitive_execute(primitive->handle, cpu->stream,
                                            primitive->argument_count, primitive->arguments);
        else if (task)
            status = task->run(compiled->prepared[i].state, cpu, &compiled->kernels[i]);
        else
            run_loop(cpu, &compiled->kernels[i]);
        if (cpu->team)
            cpu->team->advance_sums();
    }
    restore_denormals(mode);
    /* Workers that oneDNN leaves out end. Started again outside a run, they would not flush. */
    if (compiled->uses_onednn)
        start_workers();
    hand_back(former);
    return failure_of(status);
}

const backend cpu_backend = {
    .name = "cpu",
    .open = cpu_open,
    .close = cpu_close,
    .join = cpu_join,
    .supports_precision = cpu_supports_precision,
    .supports_kernel = cpu_supports_kernel,
    .may_overwrite = cpu_may_overwrite,
    .workspace_size = cpu_workspace_size,
    .reserve = cpu_reserve,
    .write = cpu_write,
    .read = cpu_read,
    .compile = cpu_compile,
    .run = cpu_run,
    .release = cpu_release,
    .host_block = cpu_host_block,
};
