/* Runs the same small programs on a device and on the CPU, and compares all that they give. */
#include "machine/audition.h"

#include "maths/random.h"
#include "model/model.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ACTS = 16, MAX_RESULTS = 12, UPDATED = 48 };
enum { CANDIDATE, REFERENCE, SIDES };

/* The distance between two results, as a share of the CPU's length. That for fp32 allows TF32. */
static const double tolerances[PRECISION_COUNT] = {3e-3, 4e-2, 6e-3};

/* One program, and what is compared after it. */
typedef struct {
    const char *subject;
    graph model;
    program *code;
    tensor results[MAX_RESULTS];
    const char *names[MAX_RESULTS];
    int result_count;
} act;

typedef struct {
    machine on;
    act acts[MAX_ACTS];
    int act_count;
    tensor bytes, terms, coefficients; /* what the update reads */
} side;

static void add_result(act *to, const char *name, const tensor *result)
{
    program_expose(to->code, result);
    to->names[to->result_count] = name;
    to->results[to->result_count++] = *result;
}

static ckpt_status read_piece(graph *model, const audition_piece *piece, ckpt_error *err)
{
    char text[1024];
    snprintf(text, sizeof text, "{'model': {'layers': [%s]}}", piece->layers);
    for (char *c = text; (c = strchr(c, '\''));)
        *c = '"';
    const section root = {.json = cJSON_Parse(text), .file = piece->subject};
    ckpt_status status = root.json ? model_from_config(model, &root, err) : fail_memory(err);
    cJSON_Delete(root.json);
    return status;
}

static bool is_state(const node *each)
{
    return each->kind == NODE_PARAMETER || each->kind == NODE_BUFFER;
}

static ckpt_status add_piece(side *self, const audition_piece *piece, ckpt_error *err)
{
    act *added = &self->acts[self->act_count++];
    const graph *model = &added->model;
    added->subject = piece->subject;
    TRY(read_piece(&added->model, piece, err));
    TRY(machine_add_program(&added->code, &self->on, model, err));
    added->code->training = true;
    lowered *nodes = added->code->nodes;
    for (int i = 0; i < model->count; i++)
        if (is_state(&model->nodes[i]))
            nodes[i].value = machine_add_state(&self->on, model->nodes[i].shape);
    TRY(program_forward(added->code, err));
    TRY(program_backward(added->code, err));
    add_result(added, "the loss", &nodes[model->losses[0]].value);
    for (int i = 0; i < model->count; i++) {
        if (model->nodes[i].kind == NODE_PARAMETER)
            add_result(added, "a gradient", &nodes[i].gradient);
        else if (model->nodes[i].kind == NODE_BUFFER)
            add_result(added, "a buffer", &nodes[i].value);
    }
    return CKPT_OK;
}

static tensor add_floats(side *self, int64_t rows, size_t row_size)
{
    return machine_add_state(&self->on, (shape){2, {rows, (int64_t)(row_size / sizeof(float))}});
}

/* Bytes become a gradient, which is clipped and applied by Adam, with an average. */
static ckpt_status add_update(side *self, ckpt_error *err)
{
    static const char *const names[] = {"a weight", "an average", "a moment", "a moment"};
    act *added = &self->acts[self->act_count++];
    added->subject = "an optimizer's update";
    TRY(machine_add_program(&added->code, &self->on, &added->model, err));
    program *code = added->code;
    const shape row = {2, {1, UPDATED}};
    self->bytes = program_tensor(code, ELEMENT_BYTE, row);
    self->terms = add_floats(self, 1, sizeof(verdict_terms));
    self->coefficients = add_floats(self, 1, sizeof(update_coefficients));
    program_expose(code, &self->bytes);
    const kernel widen = {.kind = KERNEL_WIDEN, .inputs = {self->bytes}, .scale = 2, .shift = -99};
    const tensor gradient = program_compute(code, widen, row);
    const tensor length = program_compute(
        code, (kernel){.kind = KERNEL_ROW_LENGTHS, .inputs = {gradient}}, (shape){1, {1}});
    program_emit(code, &(kernel){
                           .kind = KERNEL_JUDGE,
                           .inputs = {length, length, self->terms},
                           .outputs = {add_floats(self, 1, sizeof(verdict)), self->coefficients},
                       });
    kernel update = {
        .kind = KERNEL_UPDATE, .rule = UPDATE_ADAM, .inputs = {gradient, self->coefficients}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        update.outputs[i] = machine_add_state(&self->on, row);
        program_emit(code, &(kernel){.kind = KERNEL_FILL,
                                     .outputs = {update.outputs[i]},
                                     .shift = 0.25f / (float)(i + 1)});
        add_result(added, names[i], &update.outputs[i]);
    }
    program_emit(code, &update);
    return CKPT_OK;
}

static ckpt_status send_update(side *self, ckpt_error *err)
{
    const verdict_terms terms = {.clip_norm = 5, .loss_scale = 4, .launch = 1};
    const update_coefficients step = {
        .average_rate = 0.5f,
        .gradient_scale = 1,
        .gradient_limit = 1,
        .rule.adam = {0.9f, 0.3f, 0.6f, 0.4f, 0.5f, 0.8f, 1e-3f},
    };
    uint8_t bytes[UPDATED];
    for (int i = 0; i < UPDATED; i++)
        bytes[i] = (uint8_t)random_bits(0, (uint64_t)i);
    TRY(machine_write(&self->on, self->acts[self->act_count - 1].code, &self->bytes, bytes, err));
    TRY(machine_write(&self->on, NULL, &self->terms, &terms, err));
    return machine_write(&self->on, NULL, &self->coefficients, &step, err);
}

/* Eighths from -1 to 1, which every precision holds, and multiplies, exactly. A bias lies
 * between two products of those, so no sum meets a kink, however a library arrives at it. */
static void draw_parameters(const machine *on, const act *of)
{
    for (int i = 0; i < of->model.count; i++) {
        if (of->model.nodes[i].kind != NODE_PARAMETER)
            continue;
        float *values = machine_mirror(on, &of->code->nodes[i].value);
        const uint64_t key = random_key(0, RANDOM_WEIGHTS, (uint64_t)i);
        const float lowest = of->model.nodes[i].shape.rank == 1 ? -127.0f / 128 : -1;
        for (int64_t n = 0; n < shape_count(&of->model.nodes[i].shape); n++)
            values[n] = (float)(random_bits(key, (uint64_t)n) % 17) / 8 + lowest;
    }
}

static ckpt_status prepare(side *self, ckpt_error *err)
{
    for (const audition_piece *piece = audition_pieces; piece->subject; piece++)
        TRY(add_piece(self, piece, err));
    TRY(add_update(self, err));
    TRY(machine_start(&self->on, err));
    for (int i = 0; i < self->act_count; i++)
        draw_parameters(&self->on, &self->acts[i]);
    return machine_seed(&self->on, 0, 0, err);
}

static ckpt_status find_distance(double *out, side *sides, int number, int result, ckpt_error *err)
{
    const size_t count = (size_t)shape_count(&sides->acts[number].results[result].shape);
    float *values = malloc(SIDES * count * sizeof *values);
    ckpt_status status = values ? CKPT_OK : fail_memory(err);
    for (int i = 0; i < SIDES && status == CKPT_OK; i++) {
        const act *own = &sides[i].acts[number];
        status =
            machine_read(values + i * count, &sides[i].on, own->code, &own->results[result], err);
    }
    double apart = 0, length = 0;
    for (size_t n = 0; n < count && status == CKPT_OK; n++) {
        const double got = values[CANDIDATE * count + n], wanted = values[REFERENCE * count + n];
        apart += (got - wanted) * (got - wanted);
        length += wanted * wanted;
    }
    free(values);
    *out = sqrt(apart / length);
    return status;
}

static ckpt_status compare(side *sides, int number, ckpt_error *err)
{
    const machine *on = &sides[CANDIDATE].on;
    const act *played = &sides[CANDIDATE].acts[number];
    for (side *each = sides; each < sides + SIDES; each++) {
        if (number == each->act_count - 1)
            TRY(send_update(each, err));
        TRY(machine_run(&each->on, each->acts[number].code, err));
    }
    for (int i = 0; i < played->result_count; i++) {
        double distance;
        TRY(find_distance(&distance, sides, number, i, err));
        if (!(distance <= tolerances[on->precision]))
            return ckpt_fail(err, CKPT_UNSUPPORTED,
                             "device %s disagrees with the CPU on %s: %s is off by %.2g%%, so "
                             "nothing was run; use --device cpu, and report this with the "
                             "output of nvidia-smi",
                             on->backend->name, played->subject, played->names[i], 100 * distance);
    }
    return CKPT_OK;
}

static ckpt_status hold(side *sides, const machine *on, ckpt_error *err)
{
    TRY(machine_open_alike(&sides[CANDIDATE].on, on, err));
    TRY(machine_open(&sides[REFERENCE].on, "cpu", "fp32", err));
    for (int i = 0; i < SIDES; i++)
        TRY(prepare(&sides[i], err));
    for (int number = 0; number < sides->act_count; number++)
        TRY(compare(sides, number, err));
    return CKPT_OK;
}

ckpt_status machine_audition(const machine *on, ckpt_error *err)
{
    if (on->backend->host_block)
        return CKPT_OK;
    side *sides = calloc(SIDES, sizeof *sides);
    if (!sides)
        return fail_memory(err);
    ckpt_status status = hold(sides, on, err);
    for (side *each = sides; each < sides + SIDES; each++) {
        machine_close(&each->on);
        for (int i = 0; i < each->act_count; i++)
            graph_free(&each->acts[i].model);
    }
    free(sides);
    return status;
}
