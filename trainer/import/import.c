/* Reads the config's "model" when that is a torch.export archive, and keeps the graphs made of it.
 */
#include "base/json.h"
#include "import/importer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool dtype_is_float(ckpt_dtype dtype)
{
    return dtype < CKPT_DTYPE_COUNT && strstr(ckpt_dtype_name(dtype), "float");
}

const ckpt_graph_value *port_tensor(const ckpt_port *port)
{
    const ckpt_graph_value *value = port->argument.value;
    return port->kind == CKPT_PORT_USER && value && value->is_tensor ? value : NULL;
}

void import_note(const importer *self, const char *format, ...)
{
    char text[sizeof(ckpt_error)];
    FORMAT_INTO(text, format);
    self->options.noted(self->options.context, text);
}

/* By its content, or by its name so that a file that is missing or no ZIP is explained as one. */
bool import_is_wanted(const section *root)
{
    const cJSON *given = section_get(root, "model");
    if (!cJSON_IsString(given))
        return cJSON_GetObjectItemCaseSensitive(given, "file") != NULL;
    const char *extension = strrchr(given->valuestring, '.');
    if (extension && strcmp(extension, ".pt2") == 0)
        return true;
    char *path = section_resolve(root, given->valuestring), start[2] = "";
    int file = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    bool is_zip = file >= 0 && pread(file, start, sizeof start, 0) == sizeof start &&
                  memcmp(start, "PK", sizeof start) == 0;
    if (file >= 0)
        close(file);
    free(path);
    return is_zip;
}

static ckpt_status choose_model(archive *self, const section *in, ckpt_error *err)
{
    const ckpt_exported *models;
    size_t count = ckpt_doc_exported(&models, self->doc);
    if (count == 0)
        return ckpt_fail(err, CKPT_INVALID,
                         "%s: is a checkpoint with no exported graph; save the model with "
                         "torch.export.save, and give this file to --resume or --init",
                         self->path);
    const char *wanted = cJSON_GetStringValue(section_get(in, "name"));
    phrase names = {""};
    for (size_t i = 0; i < count; i++) {
        if (wanted ? strcmp(models[i].name, wanted) == 0 : count == 1)
            self->model = &models[i];
        phrase_list(&names, models[i].name);
    }
    if (!self->model)
        return ckpt_fail(err, CKPT_INVALID,
                         "%s: holds these models: %s; choose one with \"model\": {\"file\": ..., "
                         "\"name\": \"%s\"}",
                         self->path, names.text, models[0].name);
    return CKPT_OK;
}

static ckpt_status open_archive(archive *self, const section *in, const char *key, ckpt_error *err)
{
    const char *given;
    TRY(section_text(&given, in, key, NULL, err));
    if (!(self->path = section_resolve(in, given)))
        return fail_memory(err);
    TRY(ckpt_doc_open(&self->doc, self->path, err));
    return choose_model(self, in, err);
}

static void close_archive(archive *self)
{
    ckpt_doc_close(self->doc);
    free(self->path);
    free(self->nodes);
}

/* A plain path is short for {"file": PATH}. */
static ckpt_status read_section(section *out, const section *root, ckpt_error *err)
{
    const char *path = cJSON_GetStringValue(section_get(root, "model"));
    if (path) {
        cJSON *whole = cJSON_CreateObject();
        if (!json_if_whole(whole, cJSON_AddStringToObject(whole, "file", path)))
            return fail_memory(err);
        json_replace(root->json, section_get(root, "model"), whole);
    }
    TRY(section_object(out, root, "model", SECTION_REQUIRED, err));
    return section_read(
        NULL, out, NULL,
        KEYS("file", "eval_file", "name", "inputs", "losses", "graph_checksum", "weights_checksum"),
        err);
}

static ckpt_status read_losses(importer *self, const section *in, ckpt_error *err)
{
    section names;
    TRY(section_list(&names, in, "losses", SECTION_OPTIONAL, err));
    for (const cJSON *item = names.json ? names.json->child : NULL; item; item = item->next) {
        if (!cJSON_IsString(item) || self->loss_count == MAX_LOSSES)
            return section_fail(&names, NULL, err, "must be at most %d names of outputs",
                                MAX_LOSSES);
        self->losses[self->loss_count++] = item->valuestring;
    }
    return CKPT_OK;
}

static ckpt_status record_checksum(const section *in, const char *key, uint32_t checksum,
                                   ckpt_error *err)
{
    cJSON_DeleteItemFromObjectCaseSensitive(in->json, key);
    return cJSON_AddStringToObject(in->json, key, phrase_of("%08" PRIx32, checksum).text)
               ? CKPT_OK
               : fail_memory(err);
}

/* The config goes into checkpoints, where a resume or `ckpt eval` finds these again. */
static ckpt_status record_checksums(const archive *source, const section *in, ckpt_error *err)
{
    const char *saved = cJSON_GetStringValue(section_get(in, "graph_checksum"));
    if (saved && strtoul(saved, NULL, 16) != source->model->graph_checksum)
        return ckpt_fail(err, CKPT_MISMATCH,
                         "%s: is not the model that %s was made with; put that archive back, or "
                         "use --set model.graph_checksum=null",
                         source->path, in->file);
    TRY(record_checksum(in, "graph_checksum", source->model->graph_checksum, err));
    return record_checksum(in, "weights_checksum", source->model->weights_checksum, err);
}

ckpt_status import_model(graph *model, const section *root, const import_options *options,
                         ckpt_error *err)
{
    importer *self = model->imported = calloc(1, sizeof *self);
    if (!self)
        return fail_memory(err);
    *self = (importer){*options, model, .validation = section_get(root, "validation")};
    section in, renames;
    TRY(read_section(&in, root, err));
    TRY(section_object(&renames, &in, "inputs", SECTION_OPTIONAL, err));
    TRY(read_losses(self, &in, err));
    TRY(open_archive(&self->training, &in, "file", err));
    TRY(record_checksums(&self->training, &in, err));
    TRY(import_weights(model, &self->training, err));
    self->shared_count = model->count;
    TRY(archive_connect(&self->training, model, &renames, err));
    if (section_get(&in, "eval_file")) {
        TRY(open_archive(&self->scoring, &in, "eval_file", err));
        TRY(archive_connect(&self->scoring, model, &renames, err));
    }
    self->example = archive_example(&self->training);
    TRY(import_translate(model, self, &self->training, &self->example, !options->evaluates, err));
    return import_mark_unused(model, err);
}

void import_close(importer *self)
{
    if (!self)
        return;
    for (variant *each = self->variants, *next; each; each = next) {
        next = each->next;
        graph_free(&each->graph);
        free(each);
    }
    close_archive(&self->training);
    close_archive(&self->scoring);
    free(self);
}
