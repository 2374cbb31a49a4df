/* What the ops on images refuse, and what fusion leaves of the examples that use them. */
#include "machine/machine.h"
#include "model/model.h"
#include "suites.h"

#include <string.h>

static ckpt_error err;
static graph model;
static machine on;
static program *code;

static void close_model(void)
{
    machine_close(&on);
    graph_free(&model);
    on = (machine){0};
    model = (graph){0};
}

typedef struct {
    const char *name;
    shape shape;
} input;

/* Takes `root`. `inputs` ends with a zeroed entry. */
static ckpt_status emit_forward(section root, const input *inputs)
{
    int count = 0;
    for (; inputs[count].name; count++)
        ASSERT_OK(graph_add_input(&model, inputs[count].name, &err));
    ckpt_status status = model_from_config(&model, &root, &err);
    cJSON_Delete(root.json);
    TRY(status);
    ASSERT_OK(machine_add_program(&code, &on, &model, &err));
    code->training = true;
    for (int i = 0; i < model.count; i++) {
        const node *at = &model.nodes[i];
        element type = at->holds_indices ? ELEMENT_INDEX : ELEMENT_FLOAT;
        if (i < count)
            code->nodes[i].value = program_tensor(code, type, inputs[i].shape);
        else if (at->kind != NODE_OP)
            code->nodes[i].value = machine_add_state(&on, at->shape);
    }
    return program_forward(code, &err);
}

#define CONV "'op':'conv2d','in_channels':4,'out_channels':6,"
#define TRANSPOSED "'op':'conv_transpose2d','in_channels':4,'out_channels':6,"

/* The input has shape [1, 4, 5, 5] unless another is given. */
static const struct {
    const char *layer, *message;
    shape input;
} refusals[] = {
    {CONV "'kernel_size':3",
     "in_channels is 4 but the input has shape [1, 3, 5, 5]",
     {4, {1, 3, 5, 5}}},
    {CONV "'kernel_size':3", "reshape it to [batch, channels, height, width]", {3, {1, 4, 5}}},
    {CONV "'kernel_size':3,'dilation':3", "the kernel spans 7"},
    {CONV "'kernel_size':[3,3,3]", "kernel_size has 3 numbers"},
    {CONV "'kernel_size':3,'stride':[]", "stride has 0 numbers"},
    {CONV "'kernel_size':3,'groups':4", "groups is 4 but out_channels is 6"},
    {CONV "'kernel_size':3,'groups':6", "groups is 6 but in_channels is 4"},
    {TRANSPOSED "'kernel_size':3,'output_padding':1", "keep it below stride"},
    {TRANSPOSED "'kernel_size':3,'padding':9", "empty or too large"},
    {CONV "'kernel_size':3,'stride':2,'padding':'same'", "needs stride 1"},
    {CONV "'kernel_size':3,'padding':5,'padding_mode':'reflect'", "pad less"},
    {TRANSPOSED "'kernel_size':3,'padding':'same'", "give padding as a number"},
    {"'op':'batch_norm','num_features':5", "num_features is 5"},
    {"'op':'batch_norm','num_features':4", "one value per channel", {2, {1, 4}}},
    {"'op':'group_norm','num_groups':3,'num_channels':4", "num_groups is 3"},
    {"'op':'max_pool2d','kernel_size':6", "the kernel spans 6"},
    {"'op':'avg_pool2d','kernel_size':3,'padding':2", "half of kernel_size"},
    {"'op':'interpolate'", "one of size and scale_factor"},
    {"'op':'interpolate','scale_factor':0.1", "gives a side of 0"},
    {"'op':'interpolate','size':16777216", "empty or too large"},
    {"'op':'interpolate','size':3,'align_corners':true", "does not apply to mode nearest"},
    {"'op':'pixel_shuffle','upscale_factor':3", "channels a multiple of 9"},
    {"'op':'pixel_unshuffle','downscale_factor':2", "height and width multiples of 2"},
};

START_TEST(a_layer_that_does_not_fit_is_named)
{
    phrase text = phrase_of("{'model':{'layers':[{'name':'odd','inputs':['x'],%s},{'op':'sum'}]}}",
                            refusals[_i].layer);
    for (char *quote; (quote = strchr(text.text, '\''));)
        *quote = '"';
    shape of = refusals[_i].input.rank ? refusals[_i].input : (shape){4, {1, 4, 5, 5}};
    ASSERT_OK(machine_open(&on, "cpu", "fp32", &err));
    section root = {.json = cJSON_Parse(text.text), .file = "model.json"};
    ck_assert_int_eq(emit_forward(root, (input[]){{"x", of}, {0}}), CKPT_INVALID);
    ck_assert_msg(strstr(err.message, "layer odd: ") && strstr(err.message, refusals[_i].message),
                  "%s", err.message);
}

static const struct {
    const char *path;
    input inputs[3];
    int copies;          /* the mean's gradient is one, which repeats a pixel */
    int gradient_passes; /* the most that may remain, where convolutions cannot take them in */
} examples[] = {
    {EXAMPLES "/resnet20.json", {{"image", {4, {8, 1, 28, 28}}}, {"label", {1, {8}}}}, 1, 3},
    {EXAMPLES "/sr.json", {{"low", {4, {8, 3, 32, 32}}}, {"high", {4, {8, 3, 64, 64}}}}, 0, 17},
};

/* Counts the loops over whole feature maps that do nothing else. */
static int count_passes(kernel_kind kind)
{
    int count = 0;
    for (size_t i = 0; i < code->kernel_count; i++) {
        const shape *of = &code->kernels[i].outputs[0].shape;
        count +=
            code->kernels[i].kind == kind && of->rank == 4 && of->sizes[1] > 3 && of->sizes[2] > 1;
    }
    return count;
}

START_TEST(the_examples_change_no_layout_and_fold_their_activations)
{
    const bool backward = _i & 1, half = _i & 2;
    if (machine_open(&on, "cpu", half ? "bf16" : "fp32", &err) != CKPT_OK) {
        ck_assert_msg(half, "%s", err.message);
        return;
    }
    section root;
    ASSERT_OK(config_load(&root, examples[_i / 4].path, NULL, 0, &err));
    ASSERT_OK(emit_forward(root, examples[_i / 4].inputs));
    if (backward)
        ASSERT_OK(program_backward(code, &err));
    program_fuse(code, on.backend, on.device);
    ck_assert_int_eq(count_passes(KERNEL_COPY), backward ? examples[_i / 4].copies : 0);
    ck_assert_int_le(count_passes(KERNEL_POINTWISE),
                     backward ? examples[_i / 4].gradient_passes : 0);
}

TCase *image_tests(void)
{
    TCase *tests = tcase_create("images");
    tcase_add_checked_fixture(tests, NULL, close_model);
    tcase_add_loop_test(tests, a_layer_that_does_not_fit_is_named, 0, COUNT_OF(refusals));
    tcase_add_loop_test(tests, the_examples_change_no_layout_and_fold_their_activations, 0,
                        4 * COUNT_OF(examples));
    return tests;
}
