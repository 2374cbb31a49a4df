/* Turns the words of `ckpt train`, and those that `ckpt eval` shares, into a run's options. */
#include "command/command.h"
#include "hooks/table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

ckpt_status parse_count(int64_t *out, const char *name, const char *word, int least,
                        ckpt_error *err)
{
    if (!word)
        return CKPT_OK;
    char *end;
    errno = 0;
    *out = strtoll(word, &end, 10);
    if (errno || end == word || *end || *out < least)
        return ckpt_fail(err, CKPT_INVALID, "%s %s: must be a whole number from %d up", name, word,
                         least);
    return CKPT_OK;
}

ckpt_status check_path(const command *self, const char *name, const char *word, ckpt_error *err)
{
    return word && !*word ? options_misuse(self, "empty path after", name, err) : CKPT_OK;
}

/* It may also be named as `ckpt convert --dtype` and PyTorch name its type. */
static const char *precision_named(const char *word)
{
    static const mix_up types[] = {
        {"float32", "fp32"}, {"bfloat16", "bf16"}, {"float16", "fp16"}, {0}};
    const char *meant = word ? mix_up_meaning(types, word) : NULL;
    return meant ? meant : word;
}

ckpt_status arguments_open(arguments *out, const command *self, int argc, char **argv,
                           ckpt_error *err)
{
    TRY(options_parse(&out->call, self, argc, argv, err));
    out->run = (run_options){
        .overrides = typed.overrides.items,
        .override_count = typed.overrides.count,
        .device = typed.device ? typed.device : "cpu",
        .precision = precision_named(typed.precision),
        .stop_at = NO_STEP,
        .hook_types = all_hooks,
    };
    return CKPT_OK;
}

void arguments_close(arguments *given)
{
    free((void *)given->call.operands.items);
}

static void choose_default_out(arguments *given)
{
    const char *name = basename(given->run.config), *dot = strrchr(name, '.');
    int length = (int)(dot && dot != name ? (size_t)(dot - name) : strlen(name));
    snprintf(given->default_out.text, sizeof given->default_out.text, "runs/%.*s", length, name);
    given->run.out = given->default_out.text;
}

ckpt_status arguments_for_training(arguments *given, ckpt_error *err)
{
    run_options *run = &given->run;
    TRY(parse_count(&run->stop_at, "--stop-at", typed.train.stop_at, 0, err));
    TRY(parse_count(&run->save_every, "--save-every", typed.train.save_every, 1, err));
    run->out = typed.train.out;
    run->init = typed.train.init;
    run->resume = typed.train.resume;
    /* In `--resume CONFIG`, the word was not the option's. */
    const word_list *operands = &given->call.operands;
    run->config = operands->count ? operands->items[0] : typed.train.resume_path;
    run->resume_path = operands->count ? typed.train.resume_path : NULL;
    if (!run->config)
        return options_lack_operands(&train_command, err);
    TRY(check_path(&train_command, "--out", run->out, err));
    TRY(check_path(&train_command, "--resume", run->resume_path, err));
    TRY(check_path(&train_command, "--init", run->init, err));
    if (!run->out)
        choose_default_out(given);
    return CKPT_OK;
}
