/* ckpt average: the mean of several checkpoints' weights. */
#include <string.h>

#include "operands.h"
#include "writing.h"

static ckpt_status propose(ckpt_plan *plan, void *context, ckpt_error *err)
{
    return ckpt_plan_average(plan, context, err);
}

static int average(word_list paths, const writing *w, ckpt_average_options options)
{
    ckpt_error err;
    ckpt_doc **others = (ckpt_doc **)allocate(paths.count, sizeof(ckpt_doc *));
    options.others = others;
    options.other_count = paths.count - 1;
    if (ckpt_docs_open(others, paths.items + 1, options.other_count, &err) != CKPT_OK)
        return report(&err);
    int status = edit_file(paths.items[0], w, propose, &options);
    for (size_t i = 0; i < options.other_count; i++)
        ckpt_doc_close(others[i]);
    return status;
}

static struct {
    writing writing;
    ckpt_average_options average;
    converting converting;
    const char *shares;
} given;

static const option option_table[] = {
    {"weights", "W,...", .text = &given.shares,
     .help = "how much each input counts; they need not add up to 1"},
    CONVERTING_OPTIONS(given.converting),
    WRITING_OPTIONS(given.writing),
    {0},
};

static int run(word_list paths)
{
    if (!given.writing.apply.output)
        return complain("name the result with -o OUT; see `ckpt average --help`");
    size_t count = paths.count;
    given.average.convert = settle_conversion(&given.converting, &given.writing);
    if (given.shares && (strcmp(given.shares, "ema") == 0 || strcmp(given.shares, "raw") == 0))
        return complain("--weights takes a number for each input; choose a part with --only");
    if (given.shares)
        given.average.shares = parse_amounts(&count, "--weights", given.shares);
    if (count != paths.count)
        return complain("--weights needs a number for each of the %zu inputs, but has %zu",
                        paths.count, count);
    return average(paths, &given.writing, given.average);
}

const command average_command = {
    .name = "average",
    .operands = "A B... -o OUT",
    .summary = "Average the weights of several checkpoints",
    .details = "Weights and EMA are each averaged, and optimizer state is dropped. Integer buffers "
               "and all\n"
               "else come from A. OUT's extension chooses the format.\n"
               "Exit status: 0 done, 2 could not do the job.\n",
    .examples = "ckpt average first.pt last.pt -o mean.pt\n"
                "ckpt average first.pt last.pt --weights 1,3 -o soup.safetensors\n",
    .mix_ups = (const mix_up[]){{"ema", "--only ema"}, {"precision", "--dtype"}, {0}},
    .options = option_table,
    .least = 2,
    .most = SIZE_MAX,
    .run = run,
};
