/* Chooses a backend, lays out its memory, and turns its failures into errors. */
#include "run/machine.h"

#include "maths/random.h"

#include <stdlib.h>
#include <string.h>

extern const backend cpu_backend;

static const backend *const backends[] = {&cpu_backend};
static const char *const precision_names[PRECISION_COUNT] = {"fp32", "bf16", "fp16"};
static const element compute_types[PRECISION_COUNT] = {ELEMENT_FLOAT, ELEMENT_BF16, ELEMENT_FP16};

static ckpt_status check(const machine *on, backend_failure failure, const char *action,
                         ckpt_error *err)
{
    if (!failure)
        return CKPT_OK;
    return ckpt_fail(err, CKPT_UNSUPPORTED, "device %s cannot %s: %s", on->backend->name, action,
                     failure);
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

ckpt_status machine_open(machine *out, const char *device_name, const char *precision_name,
                         ckpt_error *err)
{
    phrase valid = {""};
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        if (strcmp(device_name, backends[i]->name) == 0) {
            out->backend = backends[i];
            TRY(check(out, out->backend->open(&out->device), "start", err));
            out->random_key = machine_add_state(out, (shape){1, {2}});
            return choose_precision(out, precision_name, err);
        }
        phrase_list(&valid, backends[i]->name);
    }
    return ckpt_fail(err, CKPT_UNSUPPORTED, "--device %s is not available in this build; use: %s",
                     device_name, valid.text);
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
    free(on->snapshot);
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
            node_initial_values(machine_snapshot(on, &code->nodes[i].value), &code->graph->nodes[i],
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
    (*out)->random_key = on->random_key;
    place_constants(on, *out);
    programs[on->program_count++] = *out;
    return CKPT_OK;
}

static ckpt_status lay_out(size_t *end, machine *on, program *code, ckpt_error *err)
{
    program_fuse(code, on->backend, on->device);
    for (size_t i = 0; i < code->kernel_count; i++) {
        kernel *job = &code->kernels[i];
        size_t size;
        TRY(check(on, on->backend->workspace_size(&size, on->device, job), "run the model", err));
        if (size)
            job->workspace = program_tensor(code, ELEMENT_BYTE, (shape){1, {(int64_t)size}});
    }
    return program_plan(end, code, on->state_size, err);
}

ckpt_status machine_start(machine *on, ckpt_error *err)
{
    on->snapshot = calloc(on->state_size + 1, 1);
    if (!on->snapshot)
        return fail_memory(err);
    size_t size = on->state_size;
    for (size_t i = 0; i < on->program_count; i++) {
        size_t end;
        fill_constants(on, on->programs[i]);
        TRY(lay_out(&end, on, on->programs[i], err));
        size = end > size ? end : size;
    }
    if (check(on, on->backend->reserve(on->device, size), "hold the model", err) != CKPT_OK)
        return fail_advise(err, "it needs %zu MiB, so use a smaller model or batch", size >> 20);
    for (size_t i = 0; i < on->program_count; i++) {
        program *code = on->programs[i];
        backend_failure failure =
            on->backend->compile(&code->executable, on->device, code->kernels, code->kernel_count);
        TRY(check(on, failure, "compile the model", err));
    }
    return machine_upload(on, err);
}

ckpt_status machine_seed(machine *on, uint64_t seed, uint64_t counter, ckpt_error *err)
{
    /* Both halves read as finite floats, like the rest of the state. */
    uint64_t key = random_key(seed, RANDOM_LAYERS, counter) & 0xbfffffffbfffffffu;
    return machine_write(on, NULL, &on->random_key, &key, err);
}

ckpt_status machine_run(machine *on, const program *code, ckpt_error *err)
{
    return check(on, on->backend->run(on->device, code->executable), "run a batch", err);
}

ckpt_status machine_write(machine *on, const program *code, const tensor *to, const void *host,
                          ckpt_error *err)
{
    return check(on,
                 on->backend->write(on->device, program_offset(code, to), host, tensor_size(to)),
                 "take data", err);
}

ckpt_status machine_read(void *host, machine *on, const program *code, const tensor *from,
                         ckpt_error *err)
{
    size_t offset = program_offset(code, from);
    return check(on, on->backend->read(host, on->device, offset, tensor_size(from)), "return data",
                 err);
}

static tensor whole_state(const machine *on)
{
    return (tensor){.type = ELEMENT_BYTE, .shape = {1, {(int64_t)on->state_size}}};
}

ckpt_status machine_upload(machine *on, ckpt_error *err)
{
    tensor state = whole_state(on);
    return machine_write(on, NULL, &state, on->snapshot, err);
}

ckpt_status machine_download(machine *on, ckpt_error *err)
{
    tensor state = whole_state(on);
    return machine_read(on->snapshot, on, NULL, &state, err);
}
