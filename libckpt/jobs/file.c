/* Atomic output for files that are not checkpoints. */
#include <string.h>

#include "ckpt/private/command.h"
#include "io/draft.h"
#include "io/output.h"
#include "util/error.h"

typedef ckpt_status (*printer)(void *context, FILE *file, ckpt_error *err);

/* The output keeps its first failure, with the cause that a FILE would forget. */
static ssize_t pass_on(void *output, const char *data, size_t size)
{
    ckpt_output_write(output, data, size);
    return (ssize_t)size;
}

static ckpt_status fill(ckpt_draft *draft, printer print, void *context, ckpt_error *err)
{
    ckpt_output *output = ckpt_output_new(draft->fd, draft->to.path, "write it");
    if (!output)
        return CKPT_FAIL_MEMORY(err, draft->to.path);
    FILE *file = fopencookie(output, "w", (cookie_io_functions_t){.write = pass_on});
    ckpt_status status = file ? print(context, file, err) : CKPT_FAIL_MEMORY(err, draft->to.path);
    if (file)
        fclose(file);
    CKPT_TRY(ckpt_output_finish(output, status, err));
    CKPT_TRY(ckpt_draft_sync(draft, err));
    return ckpt_draft_publish(draft, err);
}

ckpt_status ckpt_file_print(const char *path, ckpt_save_mode mode, printer print, void *context,
                            ckpt_error *err)
{
    ckpt_destination to = {.path = path, .replace = mode == CKPT_SAVE_REPLACE, .mode = 0666};
    ckpt_draft draft;
    ckpt_status status = ckpt_draft_open(&draft, &to, err);
    if (status == CKPT_OK) {
        ckpt_draft_sweep(&draft, strlen(draft.name));
        status = fill(&draft, print, context, err);
    }
    ckpt_draft_close(&draft);
    return status;
}
