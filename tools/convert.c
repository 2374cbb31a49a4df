/* ckpt convert: another format, only the weights, another type, or shards. */
#include <stdlib.h>
#include <strings.h>

#include "writing.h"

static ckpt_status propose(ckpt_plan *plan, void *context, ckpt_error *err)
{
    return ckpt_plan_convert(plan, context, err);
}

/* As in transformers, GB counts in thousands and GiB in 1024s. Gives 0 if it is no size. */
static uint64_t parse_size(const char *text)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},         {"B", 1},    {"K", 1e3},      {"KB", 1e3},    {"KiB", 0x1p10},
                 {"M", 1e6},      {"MB", 1e6}, {"MiB", 0x1p20}, {"G", 1e9},     {"GB", 1e9},
                 {"GiB", 0x1p30}, {"T", 1e12}, {"TB", 1e12},    {"TiB", 0x1p40}};
    char *unit;
    double number = strtod(text, &unit);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        double size = number * units[i].bytes;
        if (strcasecmp(unit + (*unit == ' '), units[i].name) == 0 && size >= 1 && size < 0x1p63)
            return (uint64_t)(size + 0.5);
    }
    return 0;
}

ckpt_convert_options settle_conversion(const converting *typed, writing *w)
{
    ckpt_convert_options request = typed->request;
    if (typed->shard_size && !(request.max_shard_size = parse_size(typed->shard_size)))
        exit(complain("--max-shard-size takes a size such as 500MB or 2GiB, not '%s'",
                      typed->shard_size));
    request.output = w->apply.output;
    w->selects = request.only != NULL;
    return request;
}

static struct {
    writing writing;
    converting converting;
} given;

static const option option_table[] = {
    CONVERTING_OPTIONS(given.converting),
    WRITING_OPTIONS(given.writing),
    {0},
};

static int run(word_list paths)
{
    ckpt_error err;
    const char **output = &given.writing.apply.output;
    if (paths.count > 1 && *output)
        return complain("both '%s' and -o name the output; give one", paths.items[1]);
    if (paths.count > 1)
        *output = paths.items[1];
    if (!*output && options_lack_operands(&convert_command, &err) != CKPT_OK)
        return report(&err);
    ckpt_convert_options request = settle_conversion(&given.converting, &given.writing);
    return edit_file(paths.items[0], &given.writing, propose, &request);
}

const command convert_command = {
    .name = "convert",
    .operands = "IN OUT",
    .summary = "Write a checkpoint in another format, or only its weights",
    .details =
        "OUT's extension names the format: .safetensors; .pt, .pth, .ckpt or .bin; .msgpack;\n"
        ".npz or .npy. Whatever that format cannot hold is listed. IN is never changed.\n"
        "OUT may also follow -o, as for the other commands.\n"
        "Exit status: 0 done, 2 could not do the job.\n",
    .examples = "ckpt convert last.pt model.safetensors --only weights\n"
                "ckpt convert last.pt ema.safetensors --only ema --dtype bfloat16\n",
    .mix_ups = (const mix_up[]){{"ema", "--only ema"},
                                {"weights", "--only weights"},
                                {"weights-only", "--only weights"},
                                {"half", "--dtype float16"},
                                {"fp16", "--dtype float16"},
                                {"bf16", "--dtype bfloat16"},
                                {"precision", "--dtype"},
                                {"for", "ckpt migrate --to"},
                                {"to", "-o"},
                                {"format", "-o"},
                                {0}},
    .options = option_table,
    .least = 1,
    .most = 2,
    .run = run,
};
