/* ckpt redevice: change device tags. */
#include <string.h>

#include "writing.h"

typedef struct {
    ckpt_device_move *moves;
    size_t count;
} request;

static ckpt_status propose(ckpt_plan *plan, void *context, ckpt_error *err)
{
    const request *r = context;
    return ckpt_plan_redevice(plan, r->moves, r->count, err);
}

static int run(int argc, char **argv)
{
    writing w = {0};
    const char *to = NULL;
    word_list maps = {0};
    const option options[] = {
        {"to", "DEVICE", .text = &to, .help = "move every tensor, as to cpu or cuda:0"},
        {"map", "OLD=NEW", .list = &maps,
         .help = "move one device (cuda:1) or type (cuda); may be repeated"},
        WRITING_OPTIONS(w),
        {0},
    };
    const char *path = parse_options(&redevice_command, options, 1, 1, argc, argv).items[0];
    request r = {allocate(maps.count + 1, sizeof *r.moves), 0};
    for (size_t i = 0; i < maps.count; i++) {
        char *from = duplicate(maps.items[i]), *equals = strchr(from, '=');
        if (!equals || equals == from)
            return complain("--map takes OLD=NEW, such as cuda:1=cuda:0, not '%s'", from);
        *equals = '\0';
        r.moves[r.count++] = (ckpt_device_move){from, equals + 1};
    }
    if (to)
        r.moves[r.count++] = (ckpt_device_move){NULL, to};
    if (r.count == 0)
        return complain("say where to: --to DEVICE or --map OLD=NEW; see `ckpt redevice --help`");
    return edit_file(path, &w, propose, &r);
}

const command redevice_command = {
    "redevice",
    "FILE",
    "Change the devices that tensors load to",
    "RNG state and step counters stay on the host.\n" WRITING_DETAILS,
    run,
};
