/* Building and restoring a program's training state. */
#include "support.h"

enum { WEIGHTS = 3, SIZE = 4, MOMENTS = 2 };
static const int64_t shape[] = {2, 2};

typedef struct {
    float weights[WEIGHTS][SIZE], ema[WEIGHTS][SIZE], moments[WEIGHTS][MOMENTS][SIZE];
} numbers;

/* Two optimizers: the generator's has a group for each of two weights, the critic's has one. */
typedef struct {
    numbers data;
    ckpt_array weights[WEIGHTS], ema[WEIGHTS], slots[WEIGHTS][MOMENTS];
    ckpt_parameter_state parameters[WEIGHTS];
    ckpt_value *groups[WEIGHTS];
    ckpt_optimizer_state optimizers[2];
    ckpt_state state;
} program;

static const char *const plain_names[] = {"g.weight", "g.bias", "d.weight"};
static program saved, restored;
static unsigned found;

/* No two numbers are alike, nor like those of another `seed`. */
static void describe(program *p, const char *const *names, float seed)
{
    *p = (program){0};
    for (int w = 0; w < WEIGHTS; w++) {
        float *arrays[] = {p->data.weights[w], p->data.ema[w], p->data.moments[w][0],
                           p->data.moments[w][1]};
        for (int i = 0; i < COUNT_OF(arrays) * SIZE; i++)
            arrays[i / SIZE][i % SIZE] = seed + (float)(100 * w + i);
        p->weights[w] = (ckpt_array){names[w], CKPT_FLOAT32, 2, shape, arrays[0]};
        p->ema[w] = (ckpt_array){names[w], CKPT_FLOAT32, 2, shape, arrays[1]};
        p->slots[w][0] = (ckpt_array){"exp_avg", CKPT_FLOAT32, 2, shape, arrays[2]};
        p->slots[w][1] = (ckpt_array){"exp_avg_sq", CKPT_FLOAT32, 2, shape, arrays[3]};
        p->parameters[w] = (ckpt_parameter_state){names[w], w == 1, 0, p->slots[w], MOMENTS};
    }
    p->optimizers[0] = (ckpt_optimizer_state){"generator", p->groups, 2, p->parameters, 2};
    p->optimizers[1] = (ckpt_optimizer_state){"critic", p->groups + 2, 1, p->parameters + 2, 1};
    p->state = (ckpt_state){.weights = p->weights,
                            .weight_count = WEIGHTS,
                            .ema = p->ema,
                            .ema_count = WEIGHTS,
                            .optimizers = p->optimizers,
                            .optimizer_count = COUNT_OF(p->optimizers)};
}

static void train(const char *const *names)
{
    describe(&saved, names, 0.5F);
    describe(&restored, plain_names, 0.25F);
    for (int w = 0; w < WEIGHTS; w++) {
        saved.parameters[w].step = 10 + w;
        saved.groups[w] = map_of("lr", ckpt_float_new(doc, w + 0.5));
    }
    saved.state.step = 12;
    saved.state.epoch = 2;
    saved.state.ema_updates = 6;
    saved.state.progress = map_of("samples", ckpt_int_new(doc, 96));
    saved.state.schedulers = map_of("cosine", map_of("last_epoch", ckpt_int_new(doc, 12)));
    saved.state.hooks = map_of("best", map_of("score", ckpt_float_new(doc, 0.75)));
    saved.state.rng = map_of("seed", ckpt_int_new(doc, 7));
    saved.state.config = map_of("data", map_of("file", ckpt_string_new(doc, "digits.npz")));
}

static ckpt_doc *written(ckpt_doc *target, const program *p)
{
    ASSERT_OK(ckpt_state_build(target, &p->state, &err));
    return reopened(target, CKPT_FORMAT_TORCH_ZIP);
}

static ckpt_status restore(ckpt_doc *file)
{
    return ckpt_state_restore(&restored.state, &found, file, &err);
}

static void assert_all_restored(void)
{
    const ckpt_state *state = &restored.state;
    ck_assert_mem_eq(&restored.data, &saved.data, sizeof saved.data);
    ck_assert(state->step == 12 && state->epoch == 2 && state->ema_updates == 6);
    for (int w = 0; w < WEIGHTS; w++) {
        double rate = 0;
        ck_assert_int_eq(restored.parameters[w].step, 10 + w);
        ck_assert(ckpt_value_float(&rate, at(restored.groups[w], "lr")) && rate == w + 0.5);
    }
    ASSERT_SHOWS(at(state->progress, "samples"), "96");
    ASSERT_SHOWS(state->schedulers, "{'cosine': {'last_epoch': 12}}");
    ASSERT_SHOWS(state->hooks, "{'best': {'score': 0.75}}");
    ASSERT_SHOWS(state->rng, "{'seed': 7}");
    ASSERT_SHOWS(state->config, "{'data': {'file': 'digits.npz'}}");
    ck_assert_uint_eq(found, (1U << CKPT_ROLE_COUNT) - 1 - (1U << CKPT_ROLE_SCALER));
}

static void assert_refused_untouched(ckpt_doc *file, ckpt_status status)
{
    const numbers before = restored.data;
    ASSERT_FAILS(restore(file), status);
    ck_assert_mem_eq(&restored.data, &before, sizeof before);
}

START_TEST(everything_comes_back)
{
    train(plain_names);
    ASSERT_OK(restore(written(doc, &saved)));
    assert_all_restored();
}

START_TEST(optimizers_are_written_as_pytorch_writes_them)
{
    train(plain_names);
    const ckpt_value *optimizer = in_root(written(doc, &saved), "optimizers/generator");
    ASSERT_SHOWS(at(optimizer, "param_groups/1"),
                 "{'lr': 1.5, 'params': [1], 'param_names': ['g.bias']}");
    ASSERT_SHOWS(at(optimizer, "state/1/step"), "11");
    ASSERT_SHOWS(saved.groups[1], "{'lr': 1.5}");
}

START_TEST(a_wrappers_prefix_is_seen_through)
{
    train((const char *const[]){"module.g.weight", "module.g.bias", "module.d.weight"});
    ASSERT_OK(restore(written(doc, &saved)));
    assert_all_restored();
}

START_TEST(optimizers_are_found_by_name_in_any_order)
{
    train(plain_names);
    saved.state.optimizers = (ckpt_optimizer_state[]){saved.optimizers[1], saved.optimizers[0]};
    ASSERT_OK(restore(written(doc, &saved)));
    assert_all_restored();
}

START_TEST(a_parameter_that_never_stepped_comes_back_zeroed)
{
    const float zeros[MOMENTS][SIZE] = {{0}};
    train(plain_names);
    saved.parameters[1].step = 0;
    restored.parameters[1].step = 5;
    ASSERT_OK(restore(written(doc, &saved)));
    ck_assert_int_eq(restored.parameters[1].step, 0);
    ck_assert_mem_eq(restored.data.moments[1], zeros, sizeof zeros);
}

START_TEST(an_absent_average_is_reported_and_left_alone)
{
    train(plain_names);
    saved.state.ema_count = 0;
    const numbers before = restored.data;
    ASSERT_OK(restore(written(doc, &saved)));
    ck_assert(!(found & 1U << CKPT_ROLE_EMA) && restored.state.ema_updates == -1);
    ck_assert_mem_eq(restored.data.ema, before.ema, sizeof before.ema);
}

/* As a training loop does: the restored values belong to the file's document. */
START_TEST(a_restored_state_can_be_built_into_a_new_document)
{
    train(plain_names);
    ASSERT_OK(restore(written(doc, &saved)));
    ckpt_doc *next = written(new_doc(), &restored);
    describe(&restored, plain_names, 0.25F);
    ASSERT_OK(restore(next));
    assert_all_restored();
}

START_TEST(a_restored_tensor_value_can_be_built_into_a_new_document)
{
    float generator[] = {1, 2, 3}, after[3];
    train(plain_names);
    saved.state.rng = map_of("cpu", float_vector(generator, 3));
    ASSERT_OK(restore(written(doc, &saved)));
    const ckpt_value *tensor = in_root(written(new_doc(), &restored), "rng/cpu");
    ASSERT_OK(ckpt_tensor_read(after, CKPT_FLOAT32, tensor, 0, 3, &err));
    ck_assert_mem_eq(after, generator, sizeof after);
}

enum {
    WEIGHT_NAME,
    WEIGHT_SHAPE,
    WEIGHT_TYPE,
    WEIGHT_TOO_FEW,
    EMA_SHAPE,
    OPTIMIZER_NAME,
    GROUP,
    SLOT_NAME,
    SLOT_SHAPE,
    SLOT_TOO_FEW,
    MISMATCH_COUNT
};

/* Each comes late in its list, after arrays that do match. */
static void introduce_mismatch(program *p, int mismatch)
{
    static const int64_t other_shape[] = {4, 1};
    switch (mismatch) {
    case WEIGHT_NAME:
        p->weights[2].name = "e.weight";
        break;
    case WEIGHT_SHAPE:
        p->weights[2].shape = other_shape;
        break;
    case WEIGHT_TYPE:
        p->weights[2].dtype = CKPT_INT32;
        break;
    case WEIGHT_TOO_FEW:
        p->state.weight_count--;
        break;
    case EMA_SHAPE:
        p->ema[2].shape = other_shape;
        break;
    case OPTIMIZER_NAME:
        p->optimizers[1].name = "teacher";
        break;
    case GROUP:
        p->parameters[1].group = 0;
        break;
    case SLOT_NAME:
        p->slots[2][1].name = "exp_inf";
        break;
    case SLOT_SHAPE:
        p->slots[2][1].shape = other_shape;
        break;
    default:
        p->parameters[2].slot_count--;
    }
}

START_TEST(a_mismatch_leaves_every_array_untouched)
{
    train(plain_names);
    introduce_mismatch(&restored, _i);
    assert_refused_untouched(written(doc, &saved), CKPT_MISMATCH);
}

START_TEST(damage_leaves_every_array_untouched)
{
    train(plain_names);
    written(doc, &saved);
    damage("saved", saved.data.ema[2], sizeof saved.data.ema[2]);
    assert_refused_untouched(opened("saved"), CKPT_DAMAGED);
}

START_TEST(a_newer_schema_is_refused)
{
    train(plain_names);
    ckpt_doc *file = written(doc, &saved);
    ckpt_value_set(file, ckpt_doc_root(file), "schema", ckpt_int_new(file, CKPT_STATE_SCHEMA + 1));
    assert_refused_untouched(file, CKPT_UNSUPPORTED);
}

START_TEST(a_description_that_contradicts_itself_is_not_built)
{
    train(plain_names);
    const char **names[] = {&saved.ema[1].name, &saved.optimizers[1].name,
                            &saved.parameters[1].name};
    *names[_i] = _i == 0 ? "g.weight" : "generator";
    ASSERT_FAILS(ckpt_state_build(doc, &saved.state, &err), CKPT_INVALID);
}

TCase *state_tests(void)
{
    TCase *tests = test_case_new("state");
    tcase_add_test(tests, everything_comes_back);
    tcase_add_test(tests, optimizers_are_written_as_pytorch_writes_them);
    tcase_add_test(tests, a_wrappers_prefix_is_seen_through);
    tcase_add_test(tests, optimizers_are_found_by_name_in_any_order);
    tcase_add_test(tests, a_parameter_that_never_stepped_comes_back_zeroed);
    tcase_add_test(tests, an_absent_average_is_reported_and_left_alone);
    tcase_add_test(tests, a_restored_state_can_be_built_into_a_new_document);
    tcase_add_test(tests, a_restored_tensor_value_can_be_built_into_a_new_document);
    tcase_add_loop_test(tests, a_mismatch_leaves_every_array_untouched, 0, MISMATCH_COUNT);
    tcase_add_test(tests, damage_leaves_every_array_untouched);
    tcase_add_test(tests, a_newer_schema_is_refused);
    tcase_add_loop_test(tests, a_description_that_contradicts_itself_is_not_built, 0, 3);
    return tests;
}
