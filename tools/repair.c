/* ckpt repair: salvage what is whole, and mend what has an exact fix. */
#include "checking.h"
#include "writing.h"

static ckpt_status propose(ckpt_plan *plan, void *context, ckpt_error *err)
{
    return ckpt_plan_repair(plan, context, err);
}

static struct {
    writing writing;
    checking settings;
    word_list also;
    const char *other;
} given = {.writing.salvage = true};

static const option option_table[] = {
    {"fix", "RULE", .list = &given.also, .commas = true,
     .help = "also mend this rule's warnings; may be repeated"},
    {"from", "OTHER", .text = &given.other,
     .help = "take damaged tensors from another copy of the same save"},
    CHECKING_OPTIONS(given.settings),
    WRITING_OPTIONS(given.writing),
    {0},
};

static int run(word_list operands)
{
    const char *path = operands.items[0];
    ckpt_repair_options repair = {settle_options(&given.settings), given.also.items,
                                  given.also.count, NULL};
    ckpt_error err;
    if (given.other && ckpt_doc_salvage(&repair.donor, given.other, &err) != CKPT_OK)
        return report(&err);
    given.writing.check = &repair.check;
    int status = edit_file(path, &given.writing, propose, &repair);
    ckpt_doc_close(repair.donor);
    return status;
}

const command repair_command = {
    .name = "repair",
    .operands = "PATH",
    .summary = "Salvage a damaged checkpoint, and mend errors that have an exact fix",
    .details =
        "It never invents values: lost tensors are named and left out, which needs -o. It ends by\n"
        "checking the result, and exits with 1 if errors remain.\n" WRITING_DETAILS
        "Exit status: 0 done, 1 something remains to mend, 2 could not do the job.\n",
    .examples = "ckpt repair last.pt\n"
                "ckpt repair last.pt -o saved.pt\n"
                "ckpt repair last.pt --fix wrapper-prefix\n",
    .mix_ups =
        (const mix_up[]){
            {"for", "ckpt migrate --to"}, {"to", "ckpt migrate --to"}, {"rule", "--fix"}, {0}},
    .options = option_table,
    .least = 1,
    .most = 1,
    .run = run,
};
