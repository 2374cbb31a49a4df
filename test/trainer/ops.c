/* Every case of expected/ops.pth, on the device that CKPT_TEST_DEVICE names and in each precision
 * that it has: outputs, gradients and buffers against PyTorch's. */
#include "machine/machine.h"
#include "model/model.h"
#include "ops/table.h"
#include "suites.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    const ckpt_value *expected;
    double tolerance;
    graph model;
    machine on;
    program *code;
} trial;

static ckpt_error err;
static ckpt_doc *cases;

static void close_cases(void)
{
    ckpt_doc_close(cases);
}

static const char *key_at(const ckpt_value *map, size_t index)
{
    return ckpt_value_text(ckpt_value_key(map, index), NULL);
}

static tensor describe(const ckpt_value *value)
{
    ckpt_tensor_info info;
    ck_assert(ckpt_tensor_describe(&info, value));
    tensor like = {.type = info.dtype == CKPT_INT32 ? ELEMENT_INDEX : ELEMENT_FLOAT};
    for (; like.shape.rank < info.rank; like.shape.rank++)
        like.shape.sizes[like.shape.rank] = info.shape[like.shape.rank];
    return like;
}

static void *elements_of(const ckpt_value *value, element type)
{
    tensor like = describe(value);
    void *elements = malloc(tensor_size(&like));
    ASSERT_OK(ckpt_tensor_read(elements, type == ELEMENT_INDEX ? CKPT_INT32 : CKPT_FLOAT32, value,
                               0, shape_count(&like.shape), &err));
    return elements;
}

static void build_graph(graph *model, const ckpt_value *expected)
{
    const ckpt_value *inputs = ckpt_value_get(expected, "inputs");
    for (size_t i = 0; i < ckpt_value_count(inputs); i++)
        ASSERT_OK(graph_add_input(model, key_at(inputs, i), &err));
    const char *text = ckpt_value_text(ckpt_value_get(expected, "config"), NULL);
    section root = {.json = cJSON_Parse(text), .file = EXPECTED_OPS};
    ASSERT_OK(model_from_config(model, &root, &err));
    cJSON_Delete(root.json);
}

typedef void visitor(trial *t, int at, tensor *ours, const ckpt_value *theirs);

/* Pairs each tensor of one part of the case with the program's. */
static void visit(trial *t, const char *part, visitor *action)
{
    const ckpt_value *map = ckpt_value_get(t->expected, part);
    for (size_t i = 0; i < ckpt_value_count(map); i++) {
        int found = graph_find(&t->model, key_at(map, i));
        ck_assert_msg(found != NO_NODE, "%s: there is no %s", t->name, key_at(map, i));
        lowered *at = &t->code->nodes[found];
        action(t, found, strcmp(part, "gradients") == 0 ? &at->gradient : &at->value,
               ckpt_value_item(map, i));
    }
}

static void expose(trial *t, int at, tensor *ours, const ckpt_value *theirs)
{
    tensor like = describe(theirs);
    const node *declared = &t->model.nodes[at];
    if (ours->type == ELEMENT_NONE && declared->kind == NODE_INPUT)
        *ours = program_tensor(t->code, like.type, like.shape);
    else if (ours->type == ELEMENT_NONE)
        *ours = machine_add_state(&t->on, declared->shape);
    program_expose(t->code, ours);
}

static void expose_output(trial *t, int at, tensor *ours, const ckpt_value *theirs)
{
    (void)theirs;
    *ours = program_output(t->code, at);
}

static void check_shape(trial *t, int at, const tensor *ours, const ckpt_value *theirs)
{
    tensor like = describe(theirs);
    ck_assert_msg(shape_equal(&ours->shape, &like.shape), "%s: %s has shape %s", t->name,
                  t->model.nodes[at].name, shape_phrase(&ours->shape).text);
}

static void send(trial *t, int at, tensor *ours, const ckpt_value *theirs)
{
    check_shape(t, at, ours, theirs);
    void *elements = elements_of(theirs, ours->type);
    ASSERT_OK(machine_write(&t->on, t->code, ours, elements, &err));
    free(elements);
}

/* The tolerance is a share of the tensor's largest element. */
static void compare(trial *t, int at, tensor *ours, const ckpt_value *theirs)
{
    check_shape(t, at, ours, theirs);
    float *want = elements_of(theirs, ours->type), *got = malloc(tensor_size(ours)), largest = 0;
    ASSERT_OK(machine_read(got, &t->on, t->code, ours, &err));
    int64_t count = shape_count(&ours->shape), i = 0;
    for (int64_t n = 0; n < count; n++)
        largest = fmaxf(largest, fabsf(want[n]));
    if (ours->type == ELEMENT_INDEX)
        ck_assert_mem_eq(got, want, tensor_size(ours));
    while (i < count && (ours->type == ELEMENT_INDEX || /* compared above */
                         fabsf(got[i] - want[i]) <= t->tolerance * largest))
        i++;
    ck_assert_msg(i == count, "%s: element %d of %s is %g, not %g", t->name, (int)i,
                  t->model.nodes[at].name, got[i % count], want[i % count]);
    free(want);
    free(got);
}

static void run_trial(trial *t, bool with_outputs)
{
    build_graph(&t->model, t->expected);
    ASSERT_OK(machine_add_program(&t->code, &t->on, &t->model, &err));
    ck_assert(ckpt_value_bool(&t->code->training, ckpt_value_get(t->expected, "training")));
    visit(t, "inputs", expose);
    visit(t, "state", expose);
    ASSERT_OK(program_forward(t->code, &err));
    ASSERT_OK(program_backward(t->code, &err));
    visit(t, "gradients", expose);
    if (with_outputs)
        visit(t, "outputs", expose_output);
    ASSERT_OK(machine_start(&t->on, &err));
    visit(t, "inputs", send);
    visit(t, "state", send);
    ASSERT_OK(machine_seed(&t->on, 0, with_outputs, &err));
    ASSERT_OK(machine_run(&t->on, t->code, &err));
    if (with_outputs)
        visit(t, "outputs", compare);
    visit(t, "gradients", compare);
    visit(t, "buffers", compare);
    graph_free(&t->model);
}

static const struct {
    const char *name;
    /* How far it may stray from PyTorch's fp32; and how far if rounding can put a value on the
     * other side of a bend, where PyTorch's own fp16 strays by 3e-2. */
    double rounding, at_bends;
} precisions[] = {{"fp32", 0, 0}, {"bf16", 4e-2, 4e-2}, {"fp16", 5e-3, 4e-2}};

/* op_cases.py's BEND. */
static bool has_bend(const ckpt_value *expected)
{
    const char *config = ckpt_value_text(ckpt_value_get(expected, "config"), NULL);
    return strstr(config, "\"negative_slope\": 0.9") != NULL;
}

/* Looking at outputs keeps them from being fused away, so each case runs both ways. */
START_TEST(matches_pytorch)
{
    const ckpt_value *all = ckpt_doc_root(cases);
    const char *chosen = getenv("CKPT_TEST_DEVICE");
    for (size_t run = 0; run < 2 * COUNT_OF(precisions); run++) {
        const char *format = precisions[run / 2].name;
        const phrase name = phrase_of("%s, in %s", key_at(all, _i), format);
        trial t = {.name = name.text, .expected = ckpt_value_item(all, _i)};
        ck_assert(ckpt_value_float(&t.tolerance, ckpt_value_get(t.expected, "tolerance")));
        t.tolerance +=
            has_bend(t.expected) ? precisions[run / 2].at_bends : precisions[run / 2].rounding;
        if (machine_open(&t.on, chosen ? chosen : "cpu", format, &err) == CKPT_OK)
            run_trial(&t, run % 2 == 0);
        else
            ck_assert_msg(run / 2 > 0 && t.on.device, "%s", err.message);
        machine_close(&t.on);
    }
}

START_TEST(every_op_has_a_case)
{
    const ckpt_value *all = ckpt_doc_root(cases);
    for (const op *const *each = all_ops; *each; each++) {
        bool used = false;
        for (size_t i = 0; i < ckpt_value_count(all); i++)
            used |= strstr(ckpt_value_text(ckpt_value_get(ckpt_value_item(all, i), "config"), NULL),
                           phrase_of("\"op\": \"%s\"", (*each)->name).text) != NULL;
        ck_assert_msg(used, "add a case of %s to expected/op_cases.py", (*each)->name);
    }
}

TCase *op_tests(void)
{
    TCase *tests = tcase_create("ops");
    const char *moved = getenv("CKPT_TEST_OPS"); /* for a program that was built elsewhere */
    if (ckpt_doc_open(&cases, moved ? moved : EXPECTED_OPS, &err) != CKPT_OK) {
        fprintf(stderr, "%s\n", err.message);
        exit(EXIT_FAILURE);
    }
    atexit(close_cases);
    tcase_add_loop_test(tests, matches_pytorch, 0, (int)ckpt_value_count(ckpt_doc_root(cases)));
    tcase_add_test(tests, every_op_has_a_case);
    return tests;
}
