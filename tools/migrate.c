/* ckpt migrate: make a checkpoint resume elsewhere. */
#include "writing.h"

static ckpt_status propose(ckpt_plan *plan, void *context, ckpt_error *err)
{
    (void)context;
    return ckpt_plan_steps_to_cpu(plan, err);
}

static int run(int argc, char **argv)
{
    writing w = {0};
    bool steps_to_cpu = false;
    const option options[] = {
        {"steps-to-cpu", .flag = &steps_to_cpu, .help = "store optimizer steps as plain integers"},
        WRITING_OPTIONS(w),
        {0},
    };
    const char *path = parse_options(&migrate_command, options, 1, 1, argc, argv).items[0];
    if (!steps_to_cpu)
        return complain("say what to migrate: --steps-to-cpu; see `ckpt migrate --help`");
    return edit_file(path, &w, propose, NULL);
}

const command migrate_command = {
    "migrate",
    "FILE",
    "Make a checkpoint resume elsewhere",
    "--steps-to-cpu mends torch 1.12.0's \"If capturable=False, state_steps should not be CUDA "
    "tensors\".\n" WRITING_DETAILS,
    run,
};
