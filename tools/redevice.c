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

static struct {
    writing writing;
    const char *to;
    word_list maps;
} given;

static const option option_table[] = {
    {"to", "DEVICE", .alias = "device", .text = &given.to,
     .help = "move every tensor, as to cpu or cuda:0"},
    {"map", "OLD=NEW", .list = &given.maps, .commas = true,
     .help = "move one device (cuda:1) or type (cuda); may be repeated"},
    WRITING_OPTIONS(given.writing),
    {0},
};

static int run(word_list operands)
{
    const char *path = operands.items[0];
    request r = {allocate(given.maps.count + 1, sizeof *r.moves), 0};
    for (size_t i = 0; i < given.maps.count; i++) {
        char *from = duplicate(given.maps.items[i]), *equals = strchr(from, '=');
        if (!equals || equals == from)
            return complain("--map takes OLD=NEW, such as cuda:1=cuda:0, not '%s'", from);
        *equals = '\0';
        r.moves[r.count++] = (ckpt_device_move){from, equals + 1};
    }
    if (given.to)
        r.moves[r.count++] = (ckpt_device_move){NULL, given.to};
    if (r.count == 0)
        return complain("say where to: --to DEVICE or --map OLD=NEW; see `ckpt redevice --help`");
    return edit_file(path, &given.writing, propose, &r);
}

const command redevice_command = {
    .name = "redevice",
    .operands = "PATH",
    .summary = "Change the devices that tensors load to",
    .details = "RNG state and step counters stay on the host.\n" WRITING_DETAILS
               "Exit status: 0 done, 1 something remains to mend, 2 could not do the job.\n",
    .examples = "ckpt redevice last.pt --to cpu\n"
                "ckpt redevice last.pt --map cuda:1=cuda:0\n",
    .mix_ups = (const mix_up[]){{"for", "--to"}, {"cpu", "--to cpu"}, {0}},
    .options = option_table,
    .least = 1,
    .most = 1,
    .run = run,
};
