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

static struct {
    writing writing;
    ckpt_convert_options request;
    const char *size;
} given;

static const option option_table[] = {
    {"only", "weights|ema", .text = &given.request.only,
     .help = "keep just that, as a state dict that the model loads"},
    {"dtype", "TYPE", .text = &given.request.dtype,
     .help = "cast floats, as to float32, float16, bfloat16 or float8_e4m3fn"},
    {"max-shard-size", "N", .text = &given.size,
     .help = "write shards of at most N, such as 5GB, with an index"},
    {"drop-tied", .flag = &given.request.drop_tied,
     .help = "safetensors: save tied weights under their first name only"},
    REPORTING_OPTIONS(given.writing),
    {0},
};

static int run(word_list paths)
{
    if (given.size && !(given.request.max_shard_size = parse_size(given.size)))
        return complain("--max-shard-size takes a size such as 500MB or 2GiB, not '%s'",
                        given.size);
    given.writing.apply.output = given.request.output = paths.items[1];
    return edit_file(paths.items[0], &given.writing, propose, &given.request);
}

const command convert_command = {
    .name = "convert",
    .operands = "IN OUT",
    .summary = "Write a checkpoint in another format, or only its weights",
    .details =
        "OUT's extension names the format: .safetensors; .pt, .pth, .ckpt or .bin; .msgpack;\n"
        ".npz or .npy. Whatever that format cannot hold is listed. IN is never changed.\n",
    .options = option_table,
    .least = 2,
    .most = 2,
    .run = run,
};
