/* The command line of `ckpt train`. */
#include "command/command.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

const char usage_text[] =
    "usage: ckpt train CONFIG [options]\n"
    "\n"
    "Trains the model that a JSON config describes. Writes DIR/step_N.pth, which PyTorch\n"
    "loads, and DIR/log.jsonl. Ctrl-C and SIGTERM save and stop.\n"
    "\n"
    "  --out DIR         the run's folder (default: runs/NAME for NAME.json)\n"
    "  --resume [PATH]   continue from a checkpoint, ours or PyTorch's; without PATH, from\n"
    "                    the newest good save in DIR, or from the start if it has none\n"
    "  --init PATH       start from a checkpoint's weights alone, for fine-tuning\n"
    "  --stop-at STEP    save and stop there, without changing the schedule\n"
    "  --save-every N    save every N steps (default: the config's checkpoint.every)\n"
    "  --set KEY=VALUE   override the config, as in optimizer.lr=0.01; may be repeated\n"
    "  --device D        where to train: cpu\n"
    "  --precision P     fp32, or mixed: bf16, or fp16 where the device has it\n"
    "  --json            print the result as JSON\n"
    "  -h, --help        show this help\n"
    "\n"
    "Exit status: 0 finished or stopped with a save, 2 could not do the job.\n";

enum { POSITIONAL = 1, OUT = 256, RESUME, INIT, STOP_AT, SAVE_EVERY, SET, DEVICE, PRECISION, JSON };

static const struct option known_options[] = {
    {"out", required_argument, NULL, OUT},
    {"resume", optional_argument, NULL, RESUME},
    {"init", required_argument, NULL, INIT},
    {"stop-at", required_argument, NULL, STOP_AT},
    {"save-every", required_argument, NULL, SAVE_EVERY},
    {"set", required_argument, NULL, SET},
    {"device", required_argument, NULL, DEVICE},
    {"precision", required_argument, NULL, PRECISION},
    {"json", no_argument, NULL, JSON},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static ckpt_status fail_usage(ckpt_error *err, const char *cause, const char *word)
{
    return ckpt_fail(err, CKPT_INVALID, "%s%s; see ckpt train --help", cause, word);
}

static ckpt_status parse_count(int64_t *out, const char *name, int least, ckpt_error *err)
{
    char *end;
    errno = 0;
    *out = strtoll(optarg, &end, 10);
    if (errno || end == optarg || *end || *out < least)
        return ckpt_fail(err, CKPT_INVALID, "%s %s: must be a whole number from %d up", name,
                         optarg, least);
    return CKPT_OK;
}

static ckpt_status take_config(run_options *run, const char *word, ckpt_error *err)
{
    if (run->config)
        return fail_usage(err, "unexpected argument ", word);
    run->config = word;
    return CKPT_OK;
}

static ckpt_status take_option(arguments *out, int code, char **argv, ckpt_error *err)
{
    run_options *run = &out->run;
    switch (code) {
    case POSITIONAL:
        return take_config(run, optarg, err);
    case STOP_AT:
        return parse_count(&run->stop_at, "--stop-at", 0, err);
    case SAVE_EVERY:
        return parse_count(&run->save_every, "--save-every", 1, err);
    case RESUME: /* getopt takes an optional value only after '=' */
        run->resume = true;
        run->resume_path = optarg;
        if (!optarg && argv[optind] && argv[optind][0] != '-')
            run->resume_path = argv[optind++];
        break;
    case INIT:
        run->init = optarg;
        break;
    case OUT:
        run->out = optarg;
        break;
    case SET:
        out->overrides[run->override_count++] = optarg;
        break;
    case DEVICE:
        run->device = optarg;
        break;
    case PRECISION:
        run->precision = optarg;
        break;
    case JSON:
        out->json = true;
        break;
    case 'h':
        out->help = true;
        break;
    case ':':
        return fail_usage(err, "no value after ", argv[optind - 1]);
    default:
        return fail_usage(err, "unknown option ",
                          optopt && optopt < OUT ? phrase_of("-%c", optopt).text
                                                 : argv[optind - 1]);
    }
    return CKPT_OK;
}

static void choose_default_out(arguments *out)
{
    const char *name = basename(out->run.config), *dot = strrchr(name, '.');
    int length = (int)(dot && dot != name ? (size_t)(dot - name) : strlen(name));
    snprintf(out->default_out.text, sizeof out->default_out.text, "runs/%.*s", length, name);
    out->run.out = out->default_out.text;
}

ckpt_status arguments_parse(arguments *out, int argc, char **argv, ckpt_error *err)
{
    out->overrides = calloc((size_t)argc + 1, sizeof *out->overrides);
    if (!out->overrides)
        return fail_memory(err);
    run_options *run = &out->run;
    *run = (run_options){.overrides = out->overrides, .device = "cpu", .stop_at = NO_STEP};
    for (int code; (code = getopt_long(argc, argv, "-:h", known_options, NULL)) != -1;)
        TRY(take_option(out, code, argv, err));
    for (; optind < argc; optind++)
        TRY(take_config(run, argv[optind], err));
    if (out->help)
        return CKPT_OK;
    if (!run->config) { /* in `--resume CONFIG`, the word was not the option's */
        run->config = run->resume_path;
        run->resume_path = NULL;
    }
    if (!run->config)
        return fail_usage(err, "no CONFIG given", "");
    if ((run->out && !*run->out) || (run->resume_path && !*run->resume_path))
        return fail_usage(err, "empty path after ", run->out && !*run->out ? "--out" : "--resume");
    if (!run->out)
        choose_default_out(out);
    return CKPT_OK;
}
