/* The one screen that says what a checkpoint is. */
#include <stdio.h>
#include <string.h>

#include "byte_parts.h"
#include "inspect.h"
#include "terminal.h"

enum { LABEL_WIDTH = 11, SHOWN_PER_KIND = 6, SHOWN_RATES = 4, BAR_WIDTH = 24, MAX_DEVICES = 16 };

void print_label(const char *text)
{
    printf("%s%-*s%s", paint(STYLE_BOLD), LABEL_WIDTH, text, paint(STYLE_PLAIN));
}

static void aside(style which, const char *text)
{
    printf("%*s%s%s%s\n", LABEL_WIDTH + 2, "", paint(which), text, paint(STYLE_PLAIN));
}

static void print_file(const ckpt_doc *doc)
{
    const ckpt_doc_info *info = ckpt_doc_describe(doc);
    print_label("file");
    printf("%s, %s\n", escaped(info->path).text, byte_size(info->file_size).text);
    print_label("format");
    printf("%s%s", ckpt_format_title(info->format), info->deflated ? ", deflated" : "");
    if (info->pickle_protocol > 0)
        printf(", pickle protocol %d", info->pickle_protocol);
    printf(", %s\n", ckpt_doc_is_verifiable(doc) ? "with checksums"
                     : info->has_checksums       ? "checksums for only some of its data"
                                                 : "no checksums");
    if (info->losses) {
        print_label("salvaged");
        printf("%s%s lost, such as %s%s\n", paint(STYLE_WARNING),
               counted(ckpt_value_count(info->losses), "tensor").text,
               formatted(ckpt_value_item(info->losses, 0)).text, paint(STYLE_PLAIN));
    }
    if (ckpt_value_count(info->metadata) > 0) {
        print_label("metadata");
        printf("%s\n", formatted(info->metadata).text);
    }
}

static void print_framework(const ckpt_roles *roles)
{
    print_label("framework");
    printf("%s%s%s\n", roles->framework, roles->version ? " " : "",
           roles->version ? escaped(roles->version).text : "");
    if (roles->epoch < 0 && roles->step < 0)
        return;
    print_label("progress");
    if (roles->epoch >= 0)
        printf("epoch %s%s", grouped((uint64_t)roles->epoch).text, roles->step >= 0 ? ", " : "");
    if (roles->step >= 0)
        printf("step %s", grouped((uint64_t)roles->step).text);
    printf("\n");
}

static void print_rates(const ckpt_value *groups)
{
    double shown[SHOWN_RATES], rate;
    size_t count = 0;
    for (size_t i = 0; i < ckpt_value_count(groups); i++) {
        bool fresh = ckpt_value_float(&rate, ckpt_value_get(ckpt_value_item(groups, i), "lr"));
        for (size_t j = 0; j < count && fresh; j++)
            fresh = shown[j] != rate;
        if (fresh && count == SHOWN_RATES) {
            printf(" / ...");
            return;
        }
        if (fresh) {
            printf("%s%g", count ? " / " : ", lr ", rate);
            shown[count++] = rate;
        }
    }
}

static const char *step_storage(const ckpt_optimizer *optimizer)
{
    if ((optimizer->number_steps > 0) + (optimizer->host_steps > 0) +
            (optimizer->device_steps > 0) >
        1)
        return optimizer->number_steps ? "a mix of numbers and tensors"
                                       : "tensors on several devices";
    for (size_t i = 0; i < optimizer->entry_count && !optimizer->number_steps; i++) {
        ckpt_tensor_info info;
        char text[80];
        if (!ckpt_tensor_describe(&info, optimizer->entries[i].step))
            continue;
        snprintf(text, sizeof text, "tensors on %.40s", escaped(info.device).text);
        return duplicate(text);
    }
    return optimizer->number_steps ? "plain numbers" : "tensors";
}

static void print_optimizer(const ckpt_optimizer *optimizer)
{
    size_t with_state = 0, groups = ckpt_value_count(optimizer->groups);
    for (size_t i = 0; i < optimizer->entry_count; i++)
        with_state += ckpt_value_count(optimizer->entries[i].slots) > 0;
    printf(": %s", optimizer->algorithm ? escaped(optimizer->algorithm).text : "unknown algorithm");
    print_rates(optimizer->groups);
    if (with_state == optimizer->entry_count && groups > 0) /* Optax lists no parameters */
        printf(", state for %s", counted(with_state, "tensor").text);
    else if (groups > 0)
        printf(", state for %s of %s", grouped(with_state).text,
               counted(optimizer->entry_count, "tensor").text);
    if (groups > 1)
        printf(" in %s", counted(groups, "group").text);
    if (optimizer->number_steps + optimizer->host_steps + optimizer->device_steps == 0)
        return;
    printf("\n%*s", LABEL_WIDTH + 2, "");
    if (optimizer->max_step < 0)
        printf("steps unreadable");
    else if (optimizer->min_step == optimizer->max_step)
        printf("step %s", grouped((uint64_t)optimizer->max_step).text);
    else
        printf("steps %s to %s", grouped((uint64_t)optimizer->min_step).text,
               grouped((uint64_t)optimizer->max_step).text);
    printf(", stored as %s%s", step_storage(optimizer),
           optimizer->device_step_groups ? " (capturable or fused)" : "");
}

static void print_role(const ckpt_role *role)
{
    double scale;
    printf("%s%s%s", paint(STYLE_KEY), *role->path ? role->path : "(top level)",
           paint(STYLE_PLAIN));
    if (role->tensors) {
        printf(": %s", counted(role->parameters, "parameter").text);
        if (role->buffers > 0)
            printf(" and %s", counted(role->buffers, "buffer element").text);
        printf(" in %s", counted(ckpt_value_count(role->tensors), "tensor").text);
    }
    if (role->updates >= 0)
        printf("%s %s", role->tensors ? "," : ":",
               counted((uint64_t)role->updates, role->tensors ? "update" : "step").text);
    if (role->kind == CKPT_ROLE_OPTIMIZER)
        print_optimizer(role->optimizer);
    if (role->kind == CKPT_ROLE_SCALER &&
        ckpt_value_float(&scale, ckpt_value_get(role->value, "scale")))
        printf(": scale %g", scale);
    else if (role->kind == CKPT_ROLE_SCALER && ckpt_value_count(role->value) == 0)
        printf(": empty, as when disabled");
    printf("\n");
    if (role->remark)
        aside(STYLE_DIM, role->remark);
}

static void print_roles(const ckpt_roles *roles, bool all)
{
    static const char *const labels[CKPT_ROLE_COUNT] = {
        "weights", "EMA", "optimizer", "scheduler", "scaler", "RNG", "hooks", NULL, "config"};
    for (ckpt_role_kind kind = 0; kind < CKPT_ROLE_COUNT; kind++) {
        size_t count = 0;
        uint64_t parameters = 0;
        for (const ckpt_role *role = roles->roles;
             labels[kind] && role < roles->roles + roles->count; role++) {
            parameters += role->kind == kind ? role->parameters : 0;
            if (role->kind == kind && (count++ < SHOWN_PER_KIND || all)) {
                print_label(count == 1 ? labels[kind] : "");
                print_role(role);
            }
        }
        if (count > SHOWN_PER_KIND && !all)
            printf("%*sand %s more\n", LABEL_WIDTH, "", grouped(count - SHOWN_PER_KIND).text);
        if (count > 1 && kind == CKPT_ROLE_WEIGHTS)
            printf("%*s%s in all\n", LABEL_WIDTH, "", counted(parameters, "parameter").text);
        if (count == 0 && kind <= CKPT_ROLE_OPTIMIZER) {
            print_label(labels[kind]);
            printf("none\n");
        }
    }
}

typedef struct {
    uint64_t arrays, dtypes[CKPT_DTYPE_COUNT], other_devices;
    struct {
        const char *name;
        uint64_t count;
    } devices[MAX_DEVICES];
} census;

static ckpt_walk_step count_tensor(void *context, ckpt_value *value, const ckpt_path *path)
{
    (void)path;
    census *c = context;
    ckpt_tensor_info info;
    if (!ckpt_tensor_describe(&info, value))
        return CKPT_WALK_INTO;
    if (info.form == CKPT_TENSOR_NUMPY) {
        c->arrays++;
        return CKPT_WALK_INTO;
    }
    c->dtypes[info.dtype]++;
    size_t i = 0;
    while (i < MAX_DEVICES && c->devices[i].name && strcmp(c->devices[i].name, info.device) != 0)
        i++;
    if (i < MAX_DEVICES)
        c->devices[i].name = info.device;
    ++*(i < MAX_DEVICES ? &c->devices[i].count : &c->other_devices);
    return CKPT_WALK_INTO;
}

static void print_census(const census *c)
{
    const char *separator = "";
    print_label("tensors");
    for (ckpt_dtype dtype = 0; dtype < CKPT_DTYPE_COUNT; dtype++)
        if (c->dtypes[dtype] > 0) {
            printf("%s%s %s", separator, grouped(c->dtypes[dtype]).text, ckpt_dtype_name(dtype));
            separator = ", ";
        }
    printf("%s", *separator ? "" : "none");
    if (c->arrays > 0)
        printf("; %s", counted(c->arrays, "NumPy value").text);
    printf("\n");
    if (!*separator)
        return;
    print_label("devices");
    for (size_t i = 0; i < MAX_DEVICES && c->devices[i].name; i++)
        printf("%s%s on %s", i ? ", " : "", grouped(c->devices[i].count).text,
               escaped(c->devices[i].name).text);
    if (c->other_devices > 0)
        printf(", %s elsewhere", grouped(c->other_devices).text);
    printf("\n");
}

static void print_bytes(const ckpt_doc_info *info, const ckpt_roles *roles)
{
    uint64_t parts[BYTE_PART_COUNT], total = share_out_bytes(parts, info, roles);
    const char *heading = "bytes";
    for (int part = 0; part < BYTE_PART_COUNT; part++) {
        double share = (double)parts[part] / (double)total;
        if (parts[part] == 0 || (part > CKPT_ROLE_OPTIMIZER && share < 0.005))
            continue;
        print_label(heading);
        heading = "";
        printf("%-14s%9s %3.0f%%  %s", byte_part_name(part), byte_size(parts[part]).text,
               100 * share, paint(STYLE_KEY));
        for (int i = 0; i < (int)(share * BAR_WIDTH + 0.5); i++)
            printf("█");
        printf("%s\n", paint(STYLE_PLAIN));
    }
}

/* MMEngine and MMCV move every tensor to the GPU as they load, whatever its tag. */
static void print_advice(const ckpt_roles *roles)
{
    bool maps_to_gpu = strcmp(roles->layout, "mmengine") == 0 || strcmp(roles->layout, "mmcv") == 0;
    for (size_t i = 0; i < roles->count; i++) {
        const ckpt_optimizer *optimizer = roles->roles[i].optimizer;
        if (!optimizer || optimizer->device_step_groups > 0 || !optimizer->algorithm ||
            !strstr(optimizer->algorithm, "Adam") ||
            optimizer->device_steps + (maps_to_gpu ? optimizer->host_steps : 0) == 0)
            continue;
        print_label("note");
        printf("%sresuming on a GPU with torch 1.12.0 fails on steps stored like this%s\n",
               paint(STYLE_WARNING), paint(STYLE_PLAIN));
        aside(STYLE_PLAIN, "`ckpt migrate --steps-to-cpu` makes them plain integers");
        return;
    }
}

ckpt_status print_summary(const inspection *in)
{
    const ckpt_roles *roles;
    census c = {0};
    ckpt_status status = ckpt_roles_find(&roles, in->doc, in->err);
    if (status == CKPT_OK)
        status = ckpt_doc_walk(in->doc, count_tensor, &c, in->err);
    if (status != CKPT_OK)
        return status;
    print_file(in->doc);
    print_framework(roles);
    print_roles(roles, in->all);
    print_census(&c);
    print_bytes(ckpt_doc_describe(in->doc), roles);
    print_graphs(in);
    print_advice(roles);
    return CKPT_OK;
}
