/* Every case of expected/ops.pth, on the device that CKPT_TEST_DEVICE names: outputs and gradients
 * against PyTorch's. */
#include "config/model.h"
#include "ops/op.h"
#include "run/machine.h"
#include "suites.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    const ckpt_value *expected;
    graph model;
    machine on;
    program *code;
} trial;

static ckpt_error err;
static ckpt_doc *cases;

static void open_cases(void)
{
    ASSERT_OK(ckpt_doc_open(&cases, EXPECTED_OPS, &err));
}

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

static void *elements_of(const ckpt_value *value)
{
    tensor like = describe(value);
    void *elements = malloc(tensor_size(&like));
    ckpt_dtype type = like.type == ELEMENT_INDEX ? CKPT_INT32 : CKPT_FLOAT32;
    ASSERT_OK(ckpt_tensor_read(elements, type, value, 0, shape_count(&like.shape), &err));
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

typedef void visitor(trial *t, tensor *ours, const ckpt_value *theirs, const char *name);

/* Pairs each tensor of one part of the case with the program's. */
static void visit(trial *t, const char *part, visitor *action)
{
    const ckpt_value *map = ckpt_value_get(t->expected, part);
    for (size_t i = 0; i < ckpt_value_count(map); i++) {
        int found = graph_find(&t->model, key_at(map, i));
        ck_assert_int_ne(found, NO_NODE);
        lowered *at = &t->code->nodes[found];
        action(t, strcmp(part, "gradients") == 0 ? &at->gradient : &at->value,
               ckpt_value_item(map, i), key_at(map, i));
    }
}

static void expose(trial *t, tensor *ours, const ckpt_value *theirs, const char *name)
{
    (void)name;
    tensor like = describe(theirs);
    if (ours->type == ELEMENT_NONE)
        *ours = program_tensor(t->code, like.type, like.shape);
    program_expose(t->code, ours);
}

static void send(trial *t, tensor *ours, const ckpt_value *theirs, const char *name)
{
    (void)name;
    void *elements = elements_of(theirs);
    ASSERT_OK(machine_write(&t->on, t->code, ours, elements, &err));
    free(elements);
}

static void compare(trial *t, tensor *ours, const ckpt_value *theirs, const char *name)
{
    tensor like = describe(theirs);
    ck_assert_msg(shape_equal(&ours->shape, &like.shape), "%s: %s has shape %s", t->name, name,
                  shape_phrase(&ours->shape).text);
    float *want = elements_of(theirs), *got = malloc(tensor_size(ours)), largest = 0;
    ASSERT_OK(machine_read(got, &t->on, t->code, ours, &err));
    int64_t count = shape_count(&like.shape), i = 0;
    for (int64_t n = 0; n < count; n++)
        largest = fmaxf(largest, fabsf(want[n]));
    while (i < count && fabsf(got[i] - want[i]) <= 1e-5f * largest)
        i++;
    ck_assert_msg(i == count, "%s: element %d of %s differs", t->name, (int)i, name);
    free(want);
    free(got);
}

/* Looking at outputs keeps them from being fused away, so each case runs both ways. */
START_TEST(matches_pytorch)
{
    const bool with_outputs = _i;
    const ckpt_value *all = ckpt_doc_root(cases);
    const char *chosen = getenv("CKPT_TEST_DEVICE");
    for (size_t i = 0; i < ckpt_value_count(all); i++) {
        trial t = {.name = key_at(all, i), .expected = ckpt_value_item(all, i)};
        build_graph(&t.model, t.expected);
        ASSERT_OK(machine_open(&t.on, chosen ? chosen : "cpu", "fp32", &err));
        ASSERT_OK(machine_add_program(&t.code, &t.on, &t.model, &err));
        visit(&t, "inputs", expose);
        visit(&t, "parameters", expose);
        ASSERT_OK(program_forward(t.code, &err));
        ASSERT_OK(program_backward(t.code, &err));
        visit(&t, "gradients", expose);
        if (with_outputs)
            visit(&t, "outputs", expose);
        ASSERT_OK(machine_start(&t.on, &err));
        visit(&t, "inputs", send);
        visit(&t, "parameters", send);
        ASSERT_OK(machine_run(&t.on, t.code, &err));
        visit(&t, "gradients", compare);
        if (with_outputs)
            visit(&t, "outputs", compare);
        machine_close(&t.on);
        graph_free(&t.model);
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
        ck_assert_msg(used, "add a case of %s to expected/make.py", (*each)->name);
    }
}

TCase *op_tests(void)
{
    TCase *tests = tcase_create("ops");
    tcase_add_unchecked_fixture(tests, open_cases, close_cases);
    tcase_add_loop_test(tests, matches_pytorch, 0, 2);
    tcase_add_test(tests, every_op_has_a_case);
    return tests;
}
