/* The trainer's fuzz target: a folder with config.json and data files, taken as far as a run that
 * is ready for its first step. */
#include "hooks/table.h"

#include <string.h>

#include "input.h"

/* A config may name any file, but a fuzzer's is to stay in its folder. */
static bool stays_inside(const cJSON *json)
{
    const char *text = cJSON_GetStringValue(json);
    bool inside = !text || (*text != '/' && *text != '~' && !strstr(text, ".."));
    for (const cJSON *item = json->child; item && inside; item = item->next)
        inside = stays_inside(item);
    return inside;
}

static bool is_confined(const char *path)
{
    section config;
    ckpt_error ignored;
    bool confined =
        config_load(&config, path, NULL, 0, &ignored) != CKPT_OK || stays_inside(config.json);
    cJSON_Delete(config.json);
    return confined;
}

static void ignore_note(void *context, const char *text)
{
    (void)context, (void)text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const atomic_bool never;
    const run_options options = {.config = "input/config.json",
                                 .out = "out",
                                 .device = "cpu",
                                 .stop_at = NO_STEP,
                                 .hook_types = all_hooks,
                                 .interrupted = &never,
                                 .observer.noted = ignore_note};
    input_begin();
    input_as_folder((input){data, size});
    if (!is_confined(options.config))
        return 0;
    trainer run = {0};
    ckpt_error err = {0};
    REQUIRE(trainer_open(&run, &options, &err) == CKPT_OK || *err.message, "a silent failure");
    trainer_close(&run);
    return 0;
}
