/* Every tensor has margins, which are compared too, so that a stray store shows. On the CPU all
 * offsets are doubled, which leaves room for 16-bit tensors in fp32. */
#include "twins.h"

#include "core/dtype.h"
#include "machine/machine.h"
#include "maths/random.h"

#include <stdlib.h>
#include <string.h>

enum { MARGIN = 16, MAX_ARRAYS = 64, MAX_KERNELS = 16 };

typedef struct {
    element type; /* ELEMENT_BYTE if it is the same bytes on both */
    size_t offset;
    int64_t count; /* margins included */
    float *values;
    float *results[2]; /* the CUDA device's, then the CPU's */
} array;

static struct {
    element type;
    int skew;
    array arrays[MAX_ARRAYS];
    kernel kernels[MAX_KERNELS];
    size_t array_count, kernel_count, size;
} trial;

element twins_begin(int variant)
{
    static const element types[] = {ELEMENT_FLOAT, ELEMENT_BF16, ELEMENT_FP16};
    memset(&trial, 0, sizeof trial);
    trial.skew = variant % 2;
    return trial.type = types[variant / 2];
}

static array *add_array(element type, int64_t count)
{
    ck_assert_uint_lt(trial.array_count, MAX_ARRAYS);
    array *made = &trial.arrays[trial.array_count++];
    *made = (array){type, trial.size, count, calloc((size_t)count, sizeof(float))};
    trial.size = align_up(trial.size + (size_t)count * element_size(type), TENSOR_ALIGNMENT);
    return made;
}

tensor twins_tensor(element type, shape of)
{
    const array *made = add_array(type, shape_count(&of) + 2 * MARGIN);
    for (int64_t i = 0; i < made->count; i++)
        made->values[i] = (float)(random_bits(trial.array_count, (uint64_t)i) % 257) / 64 - 2;
    const size_t skipped = (size_t)(MARGIN + trial.skew) * element_size(type);
    return (tensor){type, .shape = of, .offset = made->offset + skipped};
}

tensor twins_image(element type, shape of)
{
    const int64_t *sizes = of.sizes;
    const tensor pixels = twins_tensor(type, SHAPE(sizes[0], sizes[2], sizes[3], sizes[1]));
    return tensor_permuted(&pixels, (const int[]){0, 3, 1, 2});
}

float *twins_values(const tensor *of)
{
    const array *last = &trial.arrays[trial.array_count - 1];
    while (last->offset > of->offset)
        last--;
    return last->values + (of->offset - last->offset) / element_size(of->type);
}

tensor twins_indices(shape of, int low, int end)
{
    const tensor made = twins_tensor(ELEMENT_INDEX, of);
    float *values = twins_values(&made);
    for (int64_t i = 0; i < shape_count(&of); i++)
        values[i] =
            (float)(low + (int)(random_bits(made.offset, (uint64_t)i) % (uint64_t)(end - low)));
    return made;
}

tensor twins_bytes(const void *bytes, size_t size)
{
    const array *made = add_array(ELEMENT_BYTE, (int64_t)size);
    memcpy(made->values, bytes, size);
    return (tensor){ELEMENT_BYTE, .shape = SHAPE((int64_t)size), .offset = made->offset};
}

void twins_emit(kernel job)
{
    ck_assert_uint_lt(trial.kernel_count, MAX_KERNELS);
    trial.kernels[trial.kernel_count++] = job;
}

static element type_on(bool cpu, element type)
{
    return cpu && element_size(type) == 2 ? ELEMENT_FLOAT : type;
}

static size_t offset_on(bool cpu, size_t offset, element type)
{
    if (!cpu)
        return offset;
    const array *last = &trial.arrays[trial.array_count - 1];
    while (last->offset > offset)
        last--;
    return 2 * last->offset + (offset - last->offset) * (element_size(type) == 2 ? 2 : 1);
}

static ckpt_dtype dtype_of(element type)
{
    return type == ELEMENT_BF16    ? CKPT_BFLOAT16
           : type == ELEMENT_FP16  ? CKPT_FLOAT16
           : type == ELEMENT_INDEX ? CKPT_INT32
           : type == ELEMENT_BYTE  ? CKPT_UINT8
                                   : CKPT_FLOAT32;
}

static void succeeds(backend_failure failure)
{
    ck_assert_msg(!failure, "%s", failure);
}

static void send_arrays(machine *on, bool cpu)
{
    for (const array *each = trial.arrays; each < trial.arrays + trial.array_count; each++) {
        const element type = type_on(cpu, each->type);
        const size_t size = (size_t)each->count * element_size(type);
        void *bytes = malloc(size);
        if (type == ELEMENT_BYTE)
            memcpy(bytes, each->values, size);
        else
            ckpt_dtype_convert(bytes, dtype_of(type), each->values, CKPT_FLOAT32,
                               (size_t)each->count);
        succeeds(on->backend->write(on->device, offset_on(cpu, each->offset, type), bytes, size));
        free(bytes);
    }
}

static void receive_arrays(machine *on, bool cpu)
{
    for (size_t i = 0; i < trial.array_count; i++) {
        array *each = &trial.arrays[i];
        const element type = type_on(cpu, each->type);
        const size_t size = (size_t)each->count * element_size(type);
        void *bytes = malloc(size);
        succeeds(on->backend->read(bytes, on->device, offset_on(cpu, each->offset, type), size));
        each->results[cpu] = calloc((size_t)each->count, sizeof(float));
        ckpt_dtype_convert(each->results[cpu], CKPT_FLOAT32, bytes, dtype_of(type),
                           (size_t)each->count);
        free(bytes);
    }
}

/* What the CPU fuses into a convolution depends on the processor, so there it fuses nothing. Gives
 * the number of kernels. */
static size_t spell_out(kernel *out, kernel job, bool cpu)
{
    const bool forward = job.kind == KERNEL_CONVOLUTION;
    const tensor *in = job.inputs, y = job.outputs[0];
    size_t count = 1;
    out[0] = job;
    if (!cpu || (!forward && job.kind != KERNEL_TRANSPOSED_CONVOLUTION))
        return count;
    out[0].inputs[IMAGE_ADDEND] = out[0].inputs[GRADIENT_RESULT] = (tensor){0};
    out[0].as.image.rectifies = false;
    if (in[IMAGE_ADDEND].type)
        out[count++] =
            (kernel){KERNEL_POINTWISE, {y, in[IMAGE_ADDEND]}, {y}, .function = POINTWISE_ADD};
    if (job.as.image.rectifies)
        out[count++] =
            (kernel){KERNEL_POINTWISE,
                     {y, in[GRADIENT_RESULT]},
                     {y},
                     .function = forward ? POINTWISE_LEAKY_RELU : POINTWISE_LEAKY_RELU_GRADIENT,
                     .scale = job.as.image.slope};
    return count;
}

static void run_on(bool cpu)
{
    machine on = {0};
    ckpt_error err;
    ck_assert_msg(machine_open(&on, cpu ? "cpu" : "cuda", "fp32", &err) == CKPT_OK, "%s",
                  err.message);
    kernel *jobs = calloc(3 * (size_t)MAX_KERNELS, sizeof *jobs);
    size_t end = 2 * trial.size, size, count = 0;
    for (size_t k = 0; k < trial.kernel_count; k++)
        count += spell_out(&jobs[count], trial.kernels[k], cpu);
    for (size_t k = 0; k < count; k++) {
        for (int i = 0; i < KERNEL_OPERANDS; i++) {
            tensor *operand = kernel_operand(&jobs[k], i);
            operand->offset = offset_on(cpu, operand->offset, operand->type);
            operand->type = type_on(cpu, operand->type);
        }
        ck_assert(on.backend->supports_kernel(on.device, &jobs[k]));
        succeeds(on.backend->workspace_size(&size, on.device, &jobs[k]));
        if (size)
            jobs[k].workspace =
                (tensor){ELEMENT_BYTE, .shape = SHAPE((int64_t)size), .offset = end};
        end = align_up(end + size, TENSOR_ALIGNMENT);
    }
    executable *compiled;
    succeeds(on.backend->reserve(on.device, end, 0));
    succeeds(on.backend->compile(&compiled, on.device, jobs, count));
    send_arrays(&on, cpu);
    succeeds(on.backend->run(on.device, compiled));
    receive_arrays(&on, cpu);
    on.backend->release(compiled);
    free(jobs);
    machine_close(&on);
}

/* The tolerance is a share of the tensor's largest finite element. */
static void compare_array(const char *name, size_t number)
{
    const array *of = &trial.arrays[number];
    const float *got = of->results[false], *want = of->results[true];
    const int64_t first = MARGIN + trial.skew, end = first + of->count - 2 * MARGIN;
    const float share = trial.type == ELEMENT_BF16   ? 1.5e-2f
                        : trial.type == ELEMENT_FP16 ? 2e-3f
                                                     : 2e-5f;
    float tolerance = 0;
    for (int64_t i = first; i < end && of->type != ELEMENT_INDEX; i++)
        tolerance = isfinite(want[i]) ? fmaxf(tolerance, share * fabsf(want[i])) : tolerance;
    int64_t i = 0;
    while (i < of->count && (got[i] == want[i] || fabsf(got[i] - want[i]) <= tolerance ||
                             (isnan(got[i]) && isnan(want[i]))))
        i++;
    ck_assert_msg(i == of->count, "%s: element %d of tensor %zu is %g, not %g", name,
                  (int)(i - first), number, got[i % of->count], want[i % of->count]);
}

void twins_compare(const char *name)
{
    run_on(true);
    run_on(false);
    for (size_t i = 0; i < trial.array_count; i++) {
        const array *each = &trial.arrays[i];
        if (each->type != ELEMENT_BYTE)
            compare_array(name, i);
        free(each->values);
        free(each->results[false]);
        free(each->results[true]);
    }
    trial.array_count = trial.kernel_count = trial.size = 0;
}
