/* The tables of `ckpt train` and `ckpt eval`. */
#include "training.h"

training_words typed;

// clang-format off
#define SHARED_OPTIONS \
    {"device", "DEVICE", .text = &typed.device, .choices = "cpu cuda", .help = "where to run: cpu (the default), cuda, or cuda:N for GPU N"}, \
    {"precision", "P", .text = &typed.precision, .choices = "fp32 bf16 fp16", .help = "fp32, or mixed: bf16, or fp16 where the device has it (default: the config's)"}, \
    {"json", .flag = &typed.json, .help = "print the result as JSON"}
// clang-format on

static const option train_options[] = {
    {"out", "DIR", .letter = 'o', .alias = "output", .text = &typed.train.out,
     .help = "the run's folder (default: runs/NAME for NAME.json)"},
    {"resume", "PATH", .flag = &typed.train.resume, .text = &typed.train.resume_path,
     .help = "continue from a checkpoint, ours or PyTorch's"},
    {"init", "PATH", .text = &typed.train.init,
     .help = "start from a checkpoint's weights alone, for fine-tuning"},
    {"stop-at", "STEP", .text = &typed.train.stop_at,
     .help = "save and stop there, without changing the schedule"},
    {"save-every", "N", .text = &typed.train.save_every,
     .help = "save every N steps (default: the config's checkpoint.every)"},
    {"set", "KEY=VALUE", .list = &typed.overrides,
     .help = "override the config, as in optimizer.lr=0.01; may be repeated"},
    SHARED_OPTIONS,
    {0},
};

const command train_command = {
    .name = "train",
    .operands = "CONFIG",
    .summary = "Train a model, or resume a run",
    .details =
        "Trains the model that a JSON config describes. Writes DIR/step_N.pth, which PyTorch\n"
        "loads, and DIR/log.jsonl. Ctrl-C, SIGTERM and SIGUSR1 save and stop.\n"
        "--resume without PATH takes the newest good save in DIR, or starts afresh if it has "
        "none.\n"
        "Under mpirun or srun, the processes share each batch and train one model.\n"
        "Exit status: 0 finished or stopped with a save, 2 could not do the job.\n",
    .examples =
        "ckpt train config.json --out runs/a\n"
        "ckpt train config.json --out runs/a --resume\n"
        "ckpt train config.json --out runs/b --init pretrained.pth --set optimizer.lr=0.0001\n",
    .mix_ups = (const mix_up[]){{"dtype", "--precision"},
                                {"lr", "--set optimizer.lr=RATE"},
                                {"epochs", "--set epochs=N"},
                                {"steps", "--set steps=N"},
                                {"seed", "--set seed=N"},
                                {"batch-size", "--set data.batch_size=N"},
                                {"gpu", "--device cuda"},
                                {"from", "--resume"},
                                {0}},
    .options = train_options,
    .least = 0, /* in `--resume CONFIG`, the option takes the word at first */
    .most = 1,
    .last_value_wins = true,
};

static const option eval_options[] = {
    {"weights", "raw|ema", .alias = "only", .text = &typed.eval.weights,
     .help = "which to score (default: the config's validation.weights)"},
    {"predictions", "DIR", .text = &typed.eval.predictions,
     .help = "write the model's classes, images, boxes or text samples there"},
    {"limit", "N", .text = &typed.eval.limit,
     .help = "how many samples get an image or a text (default: 16)"},
    {"temperature", "T", .text = &typed.eval.temperature,
     .help = "of text samples; 0 takes the likeliest token (default: 1)"},
    {"force", .flag = &typed.eval.force,
     .help = "write predictions into a folder that is not empty"},
    {"set", "KEY=VALUE", .list = &typed.overrides,
     .help = "override the config, as in validation.file=test.pth; may be repeated"},
    SHARED_OPTIONS,
    {0},
};

const command eval_command = {
    .name = "eval",
    .operands = "[CONFIG] CHECKPOINT",
    .summary = "Score a checkpoint on validation data",
    .details =
        "CHECKPOINT may be a run's folder, which stands for its newest good save. Without CONFIG\n"
        "it takes the one saved in the checkpoint, with paths relative to here.\n"
        "Exit status: 0 scored, 2 could not do the job.\n",
    .examples = "ckpt eval runs/a\n"
                "ckpt eval config.json runs/a/step_1000.pth --weights ema\n",
    .mix_ups = (const mix_up[]){{"dtype", "--precision"},
                                {"ema", "--weights ema"},
                                {"gpu", "--device cuda"},
                                {"out", "--predictions"},
                                {"output", "--predictions"},
                                {0}},
    .options = eval_options,
    .least = 1,
    .most = 2,
    .last_value_wins = true,
};
