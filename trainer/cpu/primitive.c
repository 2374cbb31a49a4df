/* Creates oneDNN primitives and ties their arguments to the device's block. */
#include "cpu/cpu.h"

#include <assert.h>

dnnl_status_t cpu_primitive_workspace(size_t *out, const device *cpu, const cpu_mapping *mapping,
                                      const kernel *job)
{
    dnnl_primitive_desc_t description;
    dnnl_status_t status = mapping->describe(&description, cpu, job);
    if (status)
        return status;
    *out = dnnl_memory_desc_get_size(
        dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0));
    return dnnl_primitive_desc_destroy(description);
}

static dnnl_status_t bind(cpu_primitive *primitive, const device *cpu,
                          const_dnnl_primitive_desc_t description, int role, const tensor *operand)
{
    if (operand->type == ELEMENT_NONE)
        return dnnl_success;
    assert(primitive->argument_count < MAX_PRIMITIVE_ARGUMENTS);
    dnnl_exec_arg_t *argument = &primitive->arguments[primitive->argument_count++];
    argument->arg = role;
    return dnnl_memory_create(
        &argument->memory, dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, role),
        cpu->engine, cpu_address(cpu, operand));
}

dnnl_status_t cpu_primitive_create(cpu_primitive *out, const device *cpu,
                                   const cpu_mapping *mapping, const kernel *job)
{
    dnnl_primitive_desc_t description;
    dnnl_status_t status = mapping->describe(&description, cpu, job);
    if (status)
        return status;
    status = bind(out, cpu, description, DNNL_ARG_SCRATCHPAD, &job->workspace);
    for (int i = 0; i < MAX_KERNEL_INPUTS && !status; i++)
        status = bind(out, cpu, description, mapping->inputs[i], &job->inputs[i]);
    for (int i = 0; i < MAX_KERNEL_OUTPUTS && !status; i++)
        status = bind(out, cpu, description, mapping->outputs[i], &job->outputs[i]);
    if (!status)
        status = dnnl_primitive_create(&out->handle, description);
    dnnl_primitive_desc_destroy(description);
    return status;
}

void cpu_primitive_destroy(cpu_primitive *primitive)
{
    for (int i = 0; i < primitive->argument_count; i++)
        dnnl_memory_destroy(primitive->arguments[i].memory);
    dnnl_primitive_destroy(primitive->handle);
}
