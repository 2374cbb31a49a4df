/* Prints the range of each weight in a checkpoint of any format or framework.
 * cc ranges.c -o ranges $(pkg-config --cflags --libs ckpt) && ./ranges last.ckpt */
#include <ckpt.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    ckpt_error err = {.message = "usage: ranges CHECKPOINT"};
    ckpt_doc *doc = NULL;
    const ckpt_roles *found = NULL;
    bool ok = argc == 2 && ckpt_doc_open(&doc, argv[1], &err) == CKPT_OK &&
              ckpt_roles_find(&found, doc, &err) == CKPT_OK;
    for (size_t r = 0; ok && r < found->count; r++) {
        if (found->roles[r].kind != CKPT_ROLE_WEIGHTS)
            continue;
        const ckpt_value *weights = found->roles[r].tensors;
        for (size_t i = 0; ok && i < ckpt_value_count(weights); i++) {
            char name[200]; /* as safe text, since it comes from the file */
            ckpt_path_format(name, sizeof name, &(ckpt_path){.key = ckpt_value_key(weights, i)});
            ckpt_scan scan = {.tensor = ckpt_value_item(weights, i)};
            ok = ckpt_tensors_scan(&scan, 1, CKPT_SCAN_STATS, &err) == CKPT_OK;
            if (ok && scan.has_stats)
                printf("%s %g %g%s\n", name, scan.stats.min, scan.stats.max,
                       scan.damaged ? " (damaged)" : "");
        }
    }
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    ckpt_doc_close(doc); /* which owns all that it handed out */
    return ok ? 0 : 2;
}
