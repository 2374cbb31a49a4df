/* Fits a line by SGD with momentum, ten steps at a time, resuming from its own checkpoint.
 *
 *     cc resume.c $(pkg-config --cflags --libs ckpt) -o resume
 *     ./resume line.pth && ./resume line.pth && ckpt inspect line.pth
 */
#include <ckpt.h>
#include <stdio.h>
#include <unistd.h>

static const float rate = 0.1F, friction = 0.5F;
static float weights[2], momentum[2];

static void train(ckpt_state *state, int steps)
{
    for (int i = 0; i < steps; i++, state->step++) {
        float x = (float)(state->step % 3) - 1, error = weights[0] * x + weights[1] - (2 * x + 1);
        const float gradient[] = {error * x, error};
        for (int j = 0; j < 2; j++) {
            momentum[j] = friction * momentum[j] + gradient[j];
            weights[j] -= rate * momentum[j];
        }
    }
    state->optimizers->parameters->step = state->step;
}

static ckpt_status run(const char *path, ckpt_doc **old, ckpt_doc *new, ckpt_error *err)
{
    const int64_t shape[] = {1, 2};
    ckpt_array weight = {"weight", CKPT_FLOAT32, 2, shape, weights};
    ckpt_array slot = {"momentum_buffer", CKPT_FLOAT32, 2, shape, momentum};
    ckpt_parameter_state parameter = {.name = "weight", .slots = &slot, .slot_count = 1};
    ckpt_value *groups[] = {ckpt_map_new(new)};
    ckpt_value_set(new, groups[0], "lr", ckpt_float_new(new, rate));
    ckpt_value_set(new, groups[0], "momentum", ckpt_float_new(new, friction));
    ckpt_value_set(new, groups[0], "dampening", ckpt_int_new(new, 0));
    ckpt_value_set(new, groups[0], "weight_decay", ckpt_int_new(new, 0));
    ckpt_optimizer_state sgd = {"main", groups, 1, &parameter, 1};
    ckpt_state state = {
        .weights = &weight, .weight_count = 1, .optimizers = &sgd, .optimizer_count = 1};

    unsigned found;
    if (access(path, F_OK) == 0 && (ckpt_doc_open(old, path, err) != CKPT_OK ||
                                    ckpt_state_restore(&state, &found, *old, err) != CKPT_OK))
        return err->status;
    train(&state, 10);
    printf("step %lld: y = %.4f x + %.4f\n", (long long)state.step, weights[0], weights[1]);
    if (ckpt_state_build(new, &state, err) != CKPT_OK)
        return err->status;
    return ckpt_doc_save(new, path, CKPT_FORMAT_TORCH_ZIP, CKPT_SAVE_REPLACE, err);
}

int main(int argc, char **argv)
{
    ckpt_error err = {CKPT_INVALID, "usage: resume CHECKPOINT"};
    ckpt_doc *old = NULL, *new = ckpt_doc_new();
    ckpt_status status = argc == 2 && new ? run(argv[1], &old, new, &err) : err.status;
    if (status != CKPT_OK)
        fprintf(stderr, "%s\n", err.message);
    ckpt_doc_close(old);
    ckpt_doc_close(new);
    return status == CKPT_OK ? 0 : 2;
}
