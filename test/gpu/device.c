/* The CUDA device's copies, and its products in every layout, against plain loops on the host. */
#include "core/dtype.h"
#include "machine/machine.h"
#include "maths/random.h"

#include <check.h>
#include <stdlib.h>
#include <string.h>

#define SUCCEEDS(call)                                                                             \
    do {                                                                                           \
        backend_failure failure = (call);                                                          \
        ck_assert_msg(!failure, "%s", failure);                                                    \
    } while (0)

static machine on;

static void open_gpu(void)
{
    ckpt_error err;
    on = (machine){0};
    ck_assert_msg(machine_open(&on, "cuda", "fp32", &err) == CKPT_OK, "%s", err.message);
}

static void close_gpu(void)
{
    machine_close(&on);
}

/* ---- Copies ---------------------------------------------------------------------------------- */

static size_t draw(size_t end)
{
    static uint64_t drawn;
    return random_bits(1, drawn++) % end;
}

static char *noise(size_t size)
{
    uint64_t *words = malloc(size + sizeof *words);
    const uint64_t key = draw(SIZE_MAX);
    for (size_t i = 0; i <= size / sizeof *words; i++)
        words[i] = random_bits(key, i);
    return (char *)words;
}

/* In the small block, writes overlap and go round the ring of parcels many times. In the large one,
 * a write is longer than a parcel. */
START_TEST(writes_arrive_in_order_wherever_they_lie)
{
    const size_t size = _i ? 9 << 20 : 3000, longest = _i ? 40 : size;
    char *expected = noise(size), *source = noise(size), *got = malloc(size);
    SUCCEEDS(on.backend->reserve(on.device, size, 0));
    SUCCEEDS(on.backend->write(on.device, 0, expected, size));
    for (int i = 0; i < 100; i++) {
        const size_t length = 1 + draw(longest >> i % 3), offset = draw(size - length + 1);
        const char *from = source + draw(size - length + 1);
        SUCCEEDS(on.backend->write(on.device, offset, from, length));
        memcpy(expected + offset, from, length);
    }
    SUCCEEDS(on.backend->read(got, on.device, 0, size));
    ck_assert(memcmp(got, expected, size) == 0);
    free(expected);
    free(source);
    free(got);
}

START_TEST(later_reads_and_snapshots_see_their_own_moment)
{
    enum { READS = 600, HELD_AT = 400 };
    int seen[READS], held_value = -1;
    bool held = false;
    SUCCEEDS(on.backend->reserve(on.device, sizeof(int), sizeof(int)));
    for (int i = 0; i < READS; i++) {
        SUCCEEDS(on.backend->write(on.device, 0, &i, sizeof i));
        SUCCEEDS(on.backend->read_later(&seen[i], on.device, 0, sizeof i));
        if (i == HELD_AT)
            SUCCEEDS(on.backend->hold(&held, on.device, sizeof i));
    }
    SUCCEEDS(on.backend->await(on.device, 1));
    for (int i = 0; i < READS - 1; i++)
        ck_assert_int_eq(seen[i], i);
    SUCCEEDS(on.backend->await(on.device, 0));
    ck_assert_int_eq(seen[READS - 1], READS - 1);
    ck_assert(held);
    SUCCEEDS(on.backend->read_held(&held_value, on.device, sizeof held_value));
    ck_assert_int_eq(held_value, HELD_AT);
}

/* ---- Products -------------------------------------------------------------------------------- */

enum { LEFT, RIGHT, BIAS, RESULT, OPERANDS, ROOM = 1 << 14 };

/* Shapes are [outer, inner, rows, columns], and a result's batch is the larger of the two. */
typedef struct {
    const char *name;
    int64_t left[4], right[4];
    bool turned[2]; /* the operand lies column by column */
    bool single, biased;
    int skew;   /* elements off alignment */
    int spread; /* gaps between the left operand's elements */
} product_case;

static const product_case cases[] = {
    {"round", {1, 1, 32, 16}, {1, 1, 16, 48}, {false, true}, .single = true, .biased = true},
    {"odd",
     {1, 1, 19, 35},
     {1, 1, 35, 7},
     {true, false},
     .single = true,
     .biased = true,
     .skew = 1},
    {"both turned", {1, 1, 5, 9}, {1, 1, 9, 21}, {true, true}, .single = true},
    {"a row", {1, 1, 1, 9}, {1, 1, 9, 4}, {true, false}, .single = true, .biased = true},
    {"a column", {1, 1, 6, 9}, {1, 1, 9, 1}, {false, true}, .single = true},
    {"outer", {1, 1, 6, 1}, {1, 1, 1, 5}, .single = true},
    {"a batch", {2, 3, 8, 16}, {2, 3, 16, 8}, {false, true}},
    {"one matrix for all", {1, 1, 5, 7}, {2, 3, 7, 3}, {true, false}, .skew = 3},
    {"crossed batches", {4, 1, 3, 5}, {1, 2, 5, 3}},
    {"no unit stride", {1, 2, 17, 18}, {1, 2, 18, 19}, .spread = 1},
};

static const element types[][2] = {
    {ELEMENT_FLOAT, ELEMENT_FLOAT}, {ELEMENT_BF16, ELEMENT_BF16},  {ELEMENT_BF16, ELEMENT_FLOAT},
    {ELEMENT_FP16, ELEMENT_FP16},   {ELEMENT_FP16, ELEMENT_FLOAT}, {ELEMENT_FLOAT, ELEMENT_BF16},
};

static float values[OPERANDS][ROOM];

static ckpt_dtype dtype_of(element type)
{
    return type == ELEMENT_BF16   ? CKPT_BFLOAT16
           : type == ELEMENT_FP16 ? CKPT_FLOAT16
                                  : CKPT_FLOAT32;
}

/* Fills an operand's room with quarters, whose products and sums are exact in fp32. */
static tensor place(int operand, element type, const int64_t *sizes, bool turned, int step,
                    int skew)
{
    const size_t offset = (size_t)operand * sizeof *values + (size_t)skew * element_size(type);
    const int64_t area = sizes[2] * sizes[3] * step;
    for (int i = 0; i < ROOM; i++)
        values[operand][i] = (float)draw(9) / 4 - 1;
    return (tensor){
        .type = type,
        .shape = {4, {sizes[0], sizes[1], sizes[2], sizes[3]}},
        .offset = offset,
        .strided = true,
        .strides = {sizes[1] * area, area, turned ? step : sizes[3] * step,
                    turned ? sizes[2] * step : step},
    };
}

static float at(const tensor *all, int operand, const int64_t *batch, int64_t row, int64_t column)
{
    const tensor *x = &all[operand];
    int64_t index = row * x->strides[2] + column * x->strides[3];
    for (int i = 0; i < 2; i++)
        index += batch[i] % x->shape.sizes[i] * x->strides[i];
    return values[operand][index];
}

static kernel kernel_for(const product_case *given, const tensor *all, pointwise function)
{
    kernel job = {
        KERNEL_BATCH_MATMUL, {all[LEFT], all[RIGHT]}, {all[RESULT]}, .function = function};
    job.outputs[0].strided = false;
    if (!given->single)
        return job;
    job.kind = KERNEL_MATMUL;
    for (int i = 0; i < 2; i++) {
        const int64_t *sizes = all[i].shape.sizes;
        const bool turned = job.transpose[i] = given->turned[i];
        job.inputs[i].shape = (shape){2, {sizes[2 + turned], sizes[3 - turned]}};
        job.inputs[i].strided = false;
    }
    if (given->biased)
        job.inputs[BIAS] = (tensor){ELEMENT_FLOAT, .shape = {1, {tensor_columns(&all[RESULT])}},
                                    .offset = all[BIAS].offset};
    return job;
}

/* Leaves the result's room in `got`. */
static void run_product(float *got, kernel *job, const tensor *all)
{
    static float bytes[ROOM];
    const size_t used = ROOM - 8;
    size_t size;
    executable *compiled;
    SUCCEEDS(on.backend->workspace_size(&size, on.device, job));
    if (size)
        job->workspace =
            (tensor){ELEMENT_BYTE, .shape = {1, {(int64_t)size}}, .offset = sizeof values};
    SUCCEEDS(on.backend->reserve(on.device, sizeof values + size, 0));
    SUCCEEDS(on.backend->compile(&compiled, on.device, job, 1));
    for (int i = 0; i < OPERANDS; i++) {
        ckpt_dtype_convert(bytes, dtype_of(all[i].type), values[i], CKPT_FLOAT32, used);
        SUCCEEDS(
            on.backend->write(on.device, all[i].offset, bytes, used * element_size(all[i].type)));
    }
    SUCCEEDS(on.backend->run(on.device, compiled));
    const element type = all[RESULT].type;
    SUCCEEDS(on.backend->read(bytes, on.device, all[RESULT].offset, used * element_size(type)));
    ckpt_dtype_convert(got, CKPT_FLOAT32, bytes, dtype_of(type), used);
    on.backend->release(compiled);
}

START_TEST(multiplies)
{
    static float got[ROOM];
    const product_case *given = &cases[(size_t)_i / COUNT_OF(types)];
    const element *type = types[(size_t)_i % COUNT_OF(types)];
    const int64_t *a = given->left, *b = given->right;
    const int64_t sizes[] = {a[0] > b[0] ? a[0] : b[0], a[1] > b[1] ? a[1] : b[1], a[2], b[3]};
    const tensor all[OPERANDS] = {
        place(LEFT, type[0], a, given->turned[0], 1 + given->spread, given->skew),
        place(RIGHT, type[0], b, given->turned[1], 1, given->skew),
        place(BIAS, ELEMENT_FLOAT, sizes, false, 1, given->skew),
        place(RESULT, type[1], sizes, false, 1, given->skew),
    };
    const bool activates = given->biased && type[1] == ELEMENT_FP16;
    kernel job = kernel_for(given, all, activates ? POINTWISE_GELU_TANH : POINTWISE_NONE);
    run_product(got, &job, all);
    const int64_t count = shape_count(&all[RESULT].shape);
    for (int64_t n = 0; n < count; n++) {
        const int64_t column = n % sizes[3], row = n / sizes[3] % sizes[2];
        const int64_t matrix = n / sizes[3] / sizes[2];
        const int64_t batch[] = {matrix / sizes[1], matrix % sizes[1]};
        float want = given->biased ? values[BIAS][column] : 0;
        for (int64_t k = 0; k < a[3]; k++)
            want += at(all, LEFT, batch, row, k) * at(all, RIGHT, batch, k, column);
        if (activates)
            want *= 0.5f + 0.5f * tanhf(0.79788456f * (want + 0.044715f * want * want * want));
        const float rounding = type[1] == ELEMENT_FLOAT ? 0 : 0x1p-8f * (1 + fabsf(want));
        ck_assert_msg(fabsf(got[n] - want) <= rounding, "%s: element %d is %g, not %g", given->name,
                      (int)n, got[n], want);
    }
    ck_assert_mem_eq(got + count, values[RESULT] + count, 64 * sizeof *got);
}

int main(void)
{
    Suite *suite = suite_create("device");
    TCase *copies = tcase_create("copies"), *products = tcase_create("products");
    tcase_add_checked_fixture(copies, open_gpu, close_gpu);
    tcase_add_loop_test(copies, writes_arrive_in_order_wherever_they_lie, 0, 2);
    tcase_add_test(copies, later_reads_and_snapshots_see_their_own_moment);
    tcase_add_checked_fixture(products, open_gpu, close_gpu);
    tcase_add_loop_test(products, multiplies, 0, COUNT_OF(cases) * COUNT_OF(types));
    suite_add_tcase(suite, copies);
    suite_add_tcase(suite, products);
    SRunner *runner = srunner_create(suite);
    srunner_set_fork_status(runner, CK_NOFORK); /* CUDA does not survive a fork */
    srunner_run_all(runner, CK_NORMAL);
    const int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed != 0;
}
