/* ckpt migrate: make a checkpoint resume elsewhere. */
#include "checking.h"
#include "writing.h"

typedef struct {
    ckpt_check_options target;
    bool steps_to_cpu;
} request;

static ckpt_status propose(ckpt_plan *plan, void *context, ckpt_error *err)
{
    const request *r = context;
    ckpt_status status = r->target.runtime ? ckpt_plan_migrate(plan, &r->target, err) : CKPT_OK;
    return status == CKPT_OK && r->steps_to_cpu ? ckpt_plan_steps_to_cpu(plan, err) : status;
}

static int run(int argc, char **argv)
{
    writing w = {0};
    checking settings = {0};
    request r = {0};
    const option options[] = {
        {"to", "RUNTIME", .text = &settings.runtime,
         .help = "where it must resume, such as torch-2.13,cpu or lightning"},
        {"steps-to-cpu", .flag = &r.steps_to_cpu,
         .help = "store optimizer steps as plain integers"},
        CHECKING_OPTIONS(settings),
        WRITING_OPTIONS(w),
        {0},
    };
    const char *path = parse_options(&migrate_command, options, 1, 1, argc, argv).items[0];
    if (!r.steps_to_cpu && !settings.runtime)
        return complain(
            "say what to migrate: --to RUNTIME or --steps-to-cpu; see `ckpt migrate --help`");
    if (settings.runtime) {
        r.target = settle_options(&settings);
        w.check = &r.target;
    }
    return edit_file(path, &w, propose, &r);
}

const command migrate_command = {
    "migrate",
    "PATH",
    "Make a checkpoint resume elsewhere",
    "RUNTIME joins a release (torch-1.8 to torch-2.13), lightning or mmengine, and cpu or cuda "
    "with\n"
    "commas. --to ends by checking the result there, and exits with 1 if errors remain.\n"
    "--steps-to-cpu mends torch 1.12.0's \"state_steps should not be CUDA "
    "tensors\".\n" WRITING_DETAILS,
    run,
};
