/* ckpt repair: salvage what is whole, and mend what has an exact fix. */
#include "checking.h"
#include "writing.h"

static ckpt_status propose(ckpt_plan *plan, void *context, ckpt_error *err)
{
    return ckpt_plan_repair(plan, context, err);
}

static int run(int argc, char **argv)
{
    writing w = {.salvage = true};
    checking settings = {0};
    word_list also = {0};
    const char *other = NULL;
    const option options[] = {
        {"fix", "RULE", .list = &also, .help = "also mend this rule's warnings; may be repeated"},
        {"from", "OTHER", .text = &other,
         .help = "take damaged tensors from another copy of the same save"},
        CHECKING_OPTIONS(settings),
        WRITING_OPTIONS(w),
        {0},
    };
    const char *path = parse_options(&repair_command, options, 1, 1, argc, argv).items[0];
    ckpt_repair_options repair = {settle_options(&settings), also.items, also.count, NULL};
    ckpt_error err;
    if (other && ckpt_doc_salvage(&repair.donor, other, &err) != CKPT_OK)
        return report(&err);
    w.check = &repair.check;
    int status = edit_file(path, &w, propose, &repair);
    ckpt_doc_close(repair.donor);
    return status;
}

const command repair_command = {
    "repair",
    "PATH",
    "Salvage a damaged checkpoint, and mend errors that have an exact fix",
    "It never invents values: lost tensors are named and left out, which needs -o. It ends by\n"
    "checking the result, and exits with 1 if errors remain.\n" WRITING_DETAILS,
    run,
};
