/* Attention and its gradient. */
#include "harness.h"

enum { QUERIES, KEYS, VALUES, MASK, RANDOM_KEY, MIXED, LOG_SUMS, UPSTREAM, HEADS = 2 };
enum { MOST_KEYS = 200 };

typedef struct {
    int64_t queries, keys, width, value_width;
    bool causal, masked;
} attention;

static const attention attentions[] = {
    {1, 1, 2, 1},     {133, 133, 64, 64, true},        {70, 45, 7, 81, true},
    {33, 150, 70, 9}, {101, 131, 16, 16, false, true}, {97, 97, 24, 24, true, true},
};

/* One query's row of each tensor, but for the keys' and values', which are its head's. */
typedef struct {
    double *of[UPSTREAM + 1], *gradients[VALUES + 1];
} query_rows;

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_times(double *sum, double factor, const double *row, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sum[i] += factor * row[i];
}

static void attend(const attention *a, query_rows r, int64_t seen, double scale)
{
    double chances[MOST_KEYS], sum = 0;
    for (int64_t k = 0; k < seen; k++)
        sum += chances[k] = exp(scale * dot(r.of[QUERIES], r.of[KEYS] + k * a->width, a->width) +
                                (r.of[MASK] ? r.of[MASK][k] : 0));
    if (sum == 0)
        return;
    *r.of[LOG_SUMS] = log(sum);
    for (int64_t k = 0; k < seen; k++)
        add_times(r.of[MIXED], chances[k] /= sum, r.of[VALUES] + k * a->value_width,
                  a->value_width);
    const double expected = dot(r.of[UPSTREAM], r.of[MIXED], a->value_width);
    for (int64_t k = 0; k < seen; k++) {
        double slope = dot(r.of[UPSTREAM], r.of[VALUES] + k * a->value_width, a->value_width);
        slope = scale * chances[k] * (slope - expected);
        add_times(r.gradients[QUERIES], slope, r.of[KEYS] + k * a->width, a->width);
        add_times(r.gradients[KEYS] + k * a->width, slope, r.of[QUERIES], a->width);
        add_times(r.gradients[VALUES] + k * a->value_width, chances[k], r.of[UPSTREAM],
                  a->value_width);
    }
}

static void check_attention(const attention *a)
{
    const int64_t widths[] = {a->width,       a->width, a->value_width, a->keys, 0,
                              a->value_width, 1,        a->value_width};
    kernel back = {KERNEL_ATTENTION_GRADIENT, .scale = 0.3f, .as.attention.causal = a->causal};
    query_rows all = {0};
    for (int i = QUERIES; i <= UPSTREAM; i++) {
        const shape of = {i == LOG_SUMS ? 3 : 4,
                          {1, HEADS, i == KEYS || i == VALUES ? a->keys : a->queries, widths[i]}};
        if (i != RANDOM_KEY && (i != MASK || a->masked))
            all.of[i] = add_operand(&back.inputs[i],
                                    i == MASK || i == LOG_SUMS ? ELEMENT_FLOAT : code->compute, of,
                                    LAYOUT_ROW_MAJOR, i == MIXED || i == LOG_SUMS);
        if (i <= VALUES)
            all.gradients[i] = output(&back.outputs[i], code->compute, of);
    }
    for (int64_t at = 0; at < HEADS * a->queries; at++) {
        query_rows own = all;
        for (int i = QUERIES; i <= UPSTREAM; i++) {
            const int64_t row = i == KEYS || i == VALUES ? at / a->queries * a->keys : at;
            own.of[i] = all.of[i] ? all.of[i] + row * widths[i] : NULL;
            if (i <= VALUES)
                own.gradients[i] += row * widths[i];
        }
        /* Queries see more keys and then fewer, and some see none. */
        for (int64_t k = at % 83; a->masked && k < a->keys; k++)
            own.of[MASK][k] = -INFINITY;
        attend(a, own, a->causal ? smaller(at % a->queries + 1, a->keys) : a->keys, back.scale);
    }
    kernel job = {KERNEL_ATTENTION, .outputs = {back.inputs[MIXED], back.inputs[LOG_SUMS]},
                  .scale = back.scale, .as = back.as};
    memcpy(job.inputs, back.inputs, RANDOM_KEY * sizeof *job.inputs);
    program_emit(code, &job);
    program_emit(code, &back);
    run_and_compare(code->compute == ELEMENT_BF16 ? 1e-2 : 1e-5);
}

START_TEST(attention_is_its_sums)
{
    if (begin(_i))
        check_attention(&attentions[_i / VARIANTS]);
}

START_TEST(drawn_attention_is_its_sums)
{
    if (!begin_drawn(_i))
        return;
    attention a = {.causal = _i & 2, .masked = _i & 4};
    a.queries = draw_size(MOST_KEYS);
    a.keys = draw_size(MOST_KEYS);
    a.width = draw_size(100);
    a.value_width = draw_size(100);
    check_attention(&a);
}

void add_attention_tests(TCase *tests)
{
    tcase_add_loop_test(tests, drawn_attention_is_its_sums, 0, 24);
    tcase_add_loop_test(tests, attention_is_its_sums, 0, VARIANTS * COUNT_OF(attentions));
}
