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

static struct {
    writing writing;
    checking settings;
    request request;
} given;

static const option option_table[] = {
    {"to", "RUNTIME", .alias = "for", .text = &given.settings.runtime,
     .help = "where it must resume, such as torch-2.13,cpu or lightning"},
    {"steps-to-cpu", .flag = &given.request.steps_to_cpu,
     .help = "store optimizer steps as plain integers"},
    CHECKING_OPTIONS(given.settings),
    WRITING_OPTIONS(given.writing),
    {0},
};

static int run(word_list operands)
{
    const char *path = operands.items[0];
    if (!given.request.steps_to_cpu && !given.settings.runtime)
        return complain(
            "say what to migrate: --to RUNTIME or --steps-to-cpu; see `ckpt migrate --help`");
    if (given.settings.runtime) {
        given.request.target = settle_options(&given.settings);
        given.writing.check = &given.request.target;
    }
    return edit_file(path, &given.writing, propose, &given.request);
}

const command migrate_command = {
    .name = "migrate",
    .operands = "PATH",
    .summary = "Make a checkpoint resume elsewhere",
    .details =
        "RUNTIME joins a release (torch-1.8 to torch-2.13), lightning or mmengine, and cpu or cuda "
        "with\n"
        "commas. --to ends by checking the result there, and exits with 1 if errors remain.\n"
        "--steps-to-cpu mends torch 1.12.0's \"state_steps should not be CUDA "
        "tensors\".\n" WRITING_DETAILS
        "Exit status: 0 done, 1 something remains to mend, 2 could not do the job.\n",
    .examples = "ckpt migrate last.pt --to cpu\n"
                "ckpt migrate last.pt --to torch-2.13,cpu -o laptop.pt\n"
                "ckpt migrate last.pt --steps-to-cpu\n",
    .mix_ups = (const mix_up[]){{"device", "--to"}, {"cpu", "--to cpu"}, {0}},
    .options = option_table,
    .least = 1,
    .most = 1,
    .run = run,
};
