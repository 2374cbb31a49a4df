/* Chooses a backend, lays out its memory, and turns its failures into errors. */
#include "machine/machine.h"

#include "machine/backends.h"
#include "maths/random.h"

#include <stdlib.h>
#include <string.h>

enum { CLEARED_TOGETHER = 2 << 20 };

static const char *const precision_names[PRECISION_COUNT] = {"fp32", "bf16", "fp16"};
static const element compute_types[PRECISION_COUNT] = {ELEMENT_FLOAT, ELEMENT_BF16, ELEMENT_FP16};

ckpt_status machine_check(const machine *on, backend_failure failure, const char *action,
                          ckpt_error *err)
{
    if (!failure)
        return CKPT_OK;
    ckpt_fail(err, CKPT_UNSUPPORTED, "device %s cannot %s: %s", on->backend->name, action, failure);
    if (on->linked)
        team_abandon(on->team, err);
    return CKPT_UNSUPPORTED;
}

static ckpt_status choose_precision(machine *on, const char *name, ckpt_error *err)
{
    phrase valid = {""};
    for (precision each = 0; each < PRECISION_COUNT; each++) {
        if (!on->backend->supports_precision(on->device, each))
            continue;
        on->precision = each;
        if (strcmp(name, precision_names[each]) == 0)
            return CKPT_OK;
        phrase_list(&valid, precision_names[each]);
    }
    return ckpt_fail(err, CKPT_UNSUPPORTED, "--precision %s is not available on %s; use: %s", name,
                     on->backend->name, valid.text);
}

static ckpt_status open_device(machine *on, ckpt_error *err)
{
    on->random_key = machine_add_state(on, (shape){1, {2}});
    return machine_check(on, on->backend->open(&on->device, on->ordinal, on->local_rank), "start",
                         err);
}

ckpt_status machine_open(machine *out, const char *device_name, const char *precision_name,
                         ckpt_error *err)
{
    out->local_rank = out->team ? team_peers(out->team)->local_rank : 0;
    TRY(backend_find(&out->backend, &out->ordinal, device_name, err));
    TRY(open_device(out, err));
    return choose_precision(out, precision_name, err);
}

ckpt_status machine_open_alike(machine *out, const machine *like, ckpt_error *err)
{
    *out = (machine){.backend = like->backend,
                     .ordinal = like->ordinal,
                     .local_rank = like->local_rank,
                     .precision = like->precision};
    return open_device(out, err);
}

void machine_close(machine *on)
{
    for (size_t i = 0; i < on->program_count; i++) {
        if (on->programs[i]->executable)
            on->backend->release(on->programs[i]->executable);
        program_free(on->programs[i]);
    }
    if (on->device)
        on->backend->close(on->device);
    free(on->programs);
    if (on->mirrored)
        free(on->mirror);
}

tensor machine_add_state(machine *on, shape of)
{
    tensor added = {.type = ELEMENT_FLOAT, .shape = of, .offset = on->state_size};
    on->state_size += align_up(tensor_size(&added), TENSOR_ALIGNMENT);
    return added;
}

tensor machine_state_since(const machine *on, size_t start)
{
    int64_t count = (int64_t)((on->state_size - start) / sizeof(float));
    return count ? (tensor){.type = ELEMENT_FLOAT, .shape = {1, {count}}, .offset = start}
                 : (tensor){0};
}

/* Programs of one graph share its constants. */
static void place_constants(machine *on, program *code)
{
    const program *earlier = NULL;
    for (size_t i = 0; i < on->program_count; i++)
        if (on->programs[i]->graph == code->graph)
            earlier = on->programs[i];
    for (int i = 0; i < code->graph->count; i++)
        if (code->graph->nodes[i].kind == NODE_CONSTANT)
            code->nodes[i].value = earlier ? earlier->nodes[i].value
                                           : machine_add_state(on, code->graph->nodes[i].shape);
}

static void fill_constants(const machine *on, const program *code)
{
    for (int i = 0; i < code->graph->count; i++)
        if (code->graph->nodes[i].kind == NODE_CONSTANT)
            node_initial_values(machine_mirror(on, &code->nodes[i].value), &code->graph->nodes[i],
                                (uint64_t)i);
}

ckpt_status machine_add_program(program **out, machine *on, const graph *model, ckpt_error *err)
{
    program **programs = array_grow(on->programs, on->program_count, sizeof *programs);
    if (!programs)
        return fail_memory(err);
    on->programs = programs;
    *out = program_new(model);
    if (!*out)
        return fail_memory(err);
    (*out)->compute = compute_types[on->precision];
    (*out)->overlapped = machine_runs_apart(on);
    (*out)->random_key = on->random_key;
    (*out)->share = (batch_share){team_rank(on->team), team_size(on->team)};
    place_constants(on, *out);
    programs[on->program_count++] = *out;
    return CKPT_OK;
}

static ckpt_status lay_out(size_t *end, machine *on, program *code, ckpt_error *err)
{
    program_fuse(code, on->backend, on->device);
    program_overwrite_inputs(code, on->backend);
    for (size_t i = 0; i < code->kernel_count; i++) {
        kernel *job = &code->kernels[i];
        size_t size;
        TRY(machine_check(on, on->backend->workspace_size(&size, on->device, job), "run the model",
                          err));
        if (size)
            job->workspace = program_tensor(code, ELEMENT_BYTE, (shape){1, {(int64_t)size}});
    }
    return program_plan(end, code, on->state_size, err);
}

static ckpt_status open_mirror(machine *on, ckpt_error *err)
{
    on->mirrored = !on->backend->host_block;
    if (on->mirrored) {
        on->mirror = calloc(on->state_size + 1, 1);
        return on->mirror ? CKPT_OK : fail_memory(err);
    }
    on->mirror = on->backend->host_block(on->device);
    /* Most of the time goes on mapping new pages, which threads can do side by side. */
#pragma omp parallel for if (on->state_size > 8 * (size_t)CLEARED_TOGETHER)
    for (size_t at = 0; at < on->state_size; at += CLEARED_TOGETHER)
        memset(on->mirror + at, 0, (size_t)smaller(CLEARED_TOGETHER, on->state_size - at));
    return CKPT_OK;
}

static ckpt_status link_devices(machine *on, ckpt_error *err)
{
    if (!on->team)
        return CKPT_OK;
    TRY(team_agree(on->team, CKPT_OK, err));
    backend_failure failure = on->backend->join(on->device, team_peers(on->team));
    TRY(team_agree(on->team, machine_check(on, failure, "reach the other ranks", err), err));
    on->linked = true;
    return CKPT_OK;
}

ckpt_status machine_start(machine *on, ckpt_error *err)
{
    size_t size = on->state_size;
    for (size_t i = 0; i < on->program_count; i++) {
        size_t end;
        TRY(lay_out(&end, on, on->programs[i], err));
        size = end > size ? end : size;
    }
    backend_failure failure = on->backend->reserve(on->device, size, on->saved_size);
    if (machine_check(on, failure, "hold the model", err) != CKPT_OK)
        return fail_advise(err, "it needs %zu MiB, so use a smaller model or batch",
                           (size >> 20) + 1);
    TRY(open_mirror(on, err));
    TRY(link_devices(on, err));
    for (size_t i = 0; i < on->program_count; i++) {
        program *code = on->programs[i];
        fill_constants(on, code);
        failure =
            on->backend->compile(&code->executable, on->device, code->kernels, code->kernel_count);
        TRY(machine_check(on, failure, "compile the model", err));
    }
    machine_upload(on);
    return CKPT_OK;
}

void machine_upload(machine *on)
{
    on->upload_due = on->mirrored;
}

static ckpt_status catch_up(machine *on, ckpt_error *err)
{
    if (!on->upload_due)
        return CKPT_OK;
    on->upload_due = false;
    return machine_check(on, on->backend->write(on->device, 0, on->mirror, on->state_size),
                         "take the state", err);
}

ckpt_status machine_seed(machine *on, uint64_t seed, uint64_t counter, ckpt_error *err)
{
    /* Both halves read as finite floats, like the rest of the state. */
    uint64_t key = random_key(seed, RANDOM_LAYERS, counter) & 0xbfffffffbfffffffu;
    return machine_write(on, NULL, &on->random_key, &key, err);
}

ckpt_status machine_run(machine *on, const program *code, ckpt_error *err)
{
    TRY(catch_up(on, err));
    return machine_check(on, on->backend->run(on->device, code->executable), "run a batch", err);
}

ckpt_status machine_write(machine *on, const program *code, const tensor *to, const void *host,
                          ckpt_error *err)
{
    TRY(catch_up(on, err));
    return machine_check(
        on, on->backend->write(on->device, program_offset(code, to), host, tensor_size(to)),
        "take data", err);
}

ckpt_status machine_read(void *host, machine *on, const program *code, const tensor *from,
                         ckpt_error *err)
{
    TRY(catch_up(on, err));
    size_t offset = program_offset(code, from);
    return machine_check(on, on->backend->read(host, on->device, offset, tensor_size(from)),
                         "return data", err);
}

bool machine_runs_apart(const machine *on)
{
    return on->backend->read_later != NULL;
}

ckpt_status machine_read_later(void *host, machine *on, const program *code, const tensor *from,
                               ckpt_error *err)
{
    if (!machine_runs_apart(on))
        return machine_read(host, on, code, from, err);
    TRY(catch_up(on, err));
    size_t offset = program_offset(code, from);
    TRY(machine_check(on, on->backend->read_later(host, on->device, offset, tensor_size(from)),
                      "return data", err));
    on->later_reads++;
    return CKPT_OK;
}

ckpt_status machine_await(machine *on, size_t later_reads, ckpt_error *err)
{
    if (!machine_runs_apart(on))
        return CKPT_OK;
    return machine_check(on, on->backend->await(on->device, on->later_reads - later_reads),
                         "run a batch", err);
}
