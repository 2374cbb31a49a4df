/* Where the result of a plan may be written, and in which format. */
#include <string.h>

#include "plan/plan.h"
#include "util/error.h"
#include "util/mishap.h"
#include "util/text.h"

/* The input's own format where we can write it, unless the output's extension names another:
 * torch.load picks its reader by ".safetensors". */
static ckpt_format choose_format(const ckpt_doc *doc, const char *output)
{
    const ckpt_format_type *asked = output ? ckpt_format_asked_by(output) : NULL;
    const ckpt_format_type *format = asked ? asked : ckpt_format_of(doc->info.format);
    if (format->write && format->bare_arrays)
        return format->id;
    return doc->info.constants ? CKPT_FORMAT_TORCHSCRIPT : CKPT_FORMAT_TORCH_ZIP;
}

static void list_dropped(ckpt_plan *plan, const char *what)
{
    ckpt_plan_tell_path(plan, CKPT_WHOLE_FILE, what, "dropped", true);
}

static void list_container_changes(ckpt_plan *plan, ckpt_format format)
{
    const ckpt_doc *doc = plan->doc;
    if (format != doc->info.format) {
        ckpt_plan_tell_path(plan, CKPT_WHOLE_FILE, ckpt_format_name(doc->info.format),
                            ckpt_format_name(format), false);
        if (!plan->conversion && ckpt_format_of(format)->bare_arrays)
            list_dropped(
                plan,
                "device tags, sharing, sparse layouts, module versions and any extra records");
        if (format != CKPT_FORMAT_SAFETENSORS && ckpt_value_count(doc->info.metadata) > 0)
            list_dropped(plan, "the __metadata__ of its safetensors header");
    }
    for (size_t i = 0; i < doc->leftover_count; i++)
        list_dropped(plan, doc->leftovers[i]);
}

static ckpt_status check_fit_for_replacing(const ckpt_plan *plan, ckpt_format format,
                                           ckpt_error *err)
{
    const ckpt_doc_info *info = &plan->doc->info;
    static const char advice[] = "so it is not replaced; name a new file with -o";
    if (!plan->doc->source)
        return CKPT_FAIL(err, CKPT_INVALID, NULL,
                         "the document has no file to replace; name an output");
    if (plan->doc->unwrapped)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, info->path,
                         "it would be unpacked from its archive, %s", advice);
    if (ckpt_doc_is_folder(plan->doc) || info->format == CKPT_FORMAT_SHARDED)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, info->path,
                         "a folder's files are not changed in place; give the command one of them, "
                         "or name a new file with -o, which gets all of it but is no longer the "
                         "folder that its framework resumes from");
    if (format != info->format)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, info->path,
                         "its container would change from %s to %s, %s",
                         ckpt_format_name(info->format), ckpt_format_name(format), advice);
    for (size_t i = 0; i < plan->change_count; i++)
        if (plan->changes[i].lossy)
            return CKPT_FAIL(err, CKPT_UNSUPPORTED, info->path,
                             "rewriting it would lose something (%s: %s), %s",
                             plan->changes[i].path, plan->changes[i].before, advice);
    const char *index = ckpt_index_at_odds(plan->doc);
    if (index)
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, info->path,
                         "it is a shard, and %s would list other names than it holds; edit the "
                         "whole folder, with -o",
                         index);
    return CKPT_OK;
}

static ckpt_destination choose_destination(const ckpt_doc *doc, const ckpt_apply_options *options)
{
    ckpt_destination to = {.path = options->output ? options->output : doc->info.path,
                           .dry_run = options->dry_run,
                           .mode = 0666};
    to.replace = options->force || !options->output;
    if (doc->source) {
        /* The original is kept however the output comes to name it. A new file is no more public.
         */
        const struct stat *input = doc->source->found;
        to.back_up = !options->output || ckpt_doc_reads_file(doc, to.path);
        to.mode = (input->st_mode & 0666) | 0600;
    }
    return to;
}

/* A folder's root is keyed by file name, or has its optimizer beside the weights, so a flat format
 * takes it only by way of a conversion. */
static ckpt_status flatten_folder(ckpt_plan *plan, const char *output, ckpt_error *err)
{
    const ckpt_format_type *format = output ? ckpt_format_asked_by(output) : NULL;
    if (plan->conversion || !ckpt_doc_is_folder(plan->doc) || !format ||
        format->root != CKPT_ROOT_FLAT)
        return CKPT_OK;
    return ckpt_plan_convert(plan, &(ckpt_convert_options){.output = output}, err);
}

ckpt_status ckpt_plan_apply(ckpt_outcome *out, ckpt_plan *plan, const ckpt_apply_options *options,
                            ckpt_error *err)
{
    ckpt_doc *doc = plan->doc;
    if (plan->applied)
        return CKPT_FAIL(err, CKPT_INVALID, doc->info.path,
                         "this plan has been applied; make a new one");
    if (options->output && ckpt_name_ends(options->output, ".pt2"))
        return CKPT_FAIL(err, CKPT_UNSUPPORTED, options->output,
                         "ckpt does not write torch.export archives; name the output .pth or "
                         ".safetensors, for the weights alone");
    plan->applied = true;
    CKPT_TRY(ckpt_plan_commit(plan, err));
    CKPT_TRY(flatten_folder(plan, options->output, err));
    bool writes = options->output || plan->change_count > 0;
    const ckpt_conversion *conversion = plan->conversion;
    ckpt_format format = conversion ? conversion->format : choose_format(doc, options->output);
    if (writes)
        list_container_changes(plan, format);
    CKPT_TRY(ckpt_doc_check_whole(doc, err));
    /* A dry run is how a user learns what would be lost, so it lists what it would refuse. */
    ckpt_error why;
    ckpt_mishap_watch watch;
    ckpt_mishaps_begin(&watch);
    ckpt_destination to = choose_destination(doc, options);
    ckpt_status fitness =
        writes && !options->output ? check_fit_for_replacing(plan, format, &why) : CKPT_OK;
    CKPT_TRY(ckpt_mishaps_end(&watch, CKPT_OK, err));
    if (fitness != CKPT_OK && !options->dry_run) {
        *err = why;
        return fitness;
    }
    if (fitness != CKPT_OK)
        ckpt_plan_remark(plan, true, "%s", why.message);
    plan->has_outcome = true;
    *out = (ckpt_outcome){
        plan->changes, plan->change_count, plan->remarks, plan->remark_count, NULL, NULL};
    if (!writes || fitness != CKPT_OK)
        return CKPT_OK;

    out->output = to.path;
    if (conversion && conversion->sharding.path)
        return ckpt_shards_write(&out->output, doc, format, &conversion->sharding, &to, err);
    return ckpt_doc_write(&out->backup, doc, format, &to, err);
}
