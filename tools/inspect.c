/* ckpt inspect: what is in a checkpoint. */
#include "inspect.h"

static ckpt_status print_views(inspection *in, const char *key, bool tree, bool json)
{
    if (key)
        return print_value(in, key, json);
    ckpt_status status = json || in->scan ? collect_tensors(in) : CKPT_OK;
    if (status != CKPT_OK || json)
        return status == CKPT_OK ? print_json(in) : status;
    if (tree || (in->filters.count > 0 && !in->scan))
        status = print_tree(in, NULL);
    else if (in->filters.count == 0)
        status = print_summary(in);
    return status == CKPT_OK && in->scan ? print_tensor_table(in) : status;
}

static struct {
    word_list filters;
    const char *key;
    bool all, tree, stats, hash, json;
} given;

static const option option_table[] = {
    {"tree", .flag = &given.tree, .help = "show every key, with repeated layers folded"},
    {"filter", "PATTERN", .list = &given.filters,
     .help = "only keys that contain PATTERN, or match it as a glob; may be repeated"},
    {"value", "KEY", .text = &given.key,
     .help = "show one value or tensor, such as model/fc.weight"},
    {"stats", .flag = &given.stats,
     .help = "range, mean, deviation, NaN, Inf and a histogram of each tensor"},
    {"hash", .flag = &given.hash, .help = "SHA-256 of each tensor's elements"},
    {"all", .flag = &given.all, .help = "fold and shorten nothing"},
    {"json", .flag = &given.json, .help = "print JSON"},
    {0},
};

static int run(word_list operands)
{
    ckpt_error err;
    inspection in = {.err = &err, .filters = given.filters, .all = given.all};
    const char *path = operands.items[0];
    in.scan = (given.stats ? CKPT_SCAN_STATS : 0) | (given.hash ? CKPT_SCAN_HASH : 0);

    ckpt_status status = ckpt_doc_open(&in.doc, path, &err);
    if (status == CKPT_OK)
        status = print_views(&in, given.key, given.tree, given.json);
    ckpt_doc_close(in.doc);
    if (status != CKPT_OK)
        return report(&err);
    size_t damaged = 0;
    for (size_t i = 0; i < in.tensor_count; i++)
        damaged += in.tensors[i].damaged;
    if (damaged == 0)
        return EXIT_FINE;
    complain("%s: the file is damaged: %zu of these tensors failed their checksum; fetch it again, "
             "or use an earlier save",
             path, damaged);
    return EXIT_FINDINGS;
}

const command inspect_command = {
    .name = "inspect",
    .operands = "PATH",
    .summary = "Show what is in a checkpoint",
    .details = "Reads the structure only, so it is quick at any size. --stats, --hash and --value "
               "also read\n"
               "tensor data, and verify its checksums.\n"
               "Exit status: 0 shown, 1 a tensor failed its checksum, 2 could not do the job.\n",
    .examples = "ckpt inspect last.pt\n"
                "ckpt inspect last.pt --tree\n"
                "ckpt inspect last.pt --stats --filter weight\n"
                "ckpt inspect last.pt --value epoch\n",
    .mix_ups = (const mix_up[]){{"only", "--filter"},
                                {"keys", "--tree"},
                                {"list", "--tree"},
                                {"key", "--value"},
                                {"verbose", "--all"},
                                {0}},
    .options = option_table,
    .least = 1,
    .most = 1,
    .run = run,
};
