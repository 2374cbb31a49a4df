/* The selected tensors: collecting and scanning them, and the table of --stats and --hash. */
#include <math.h>
#include <stdio.h>

#include "inspect.h"
#include "selection.h"
#include "terminal.h"

enum { WIDEST_COLUMN = 64 };

typedef struct {
    const inspection *in;
    tensor_visitor visit;
    void *context;
    size_t next;
} tensor_walk;

/* Only counts them while there is no room. */
static ckpt_walk_step collect(void *context, ckpt_value *value, const ckpt_path *path)
{
    inspection *in = context;
    if (ckpt_value_kind(value) == CKPT_TENSOR && is_selected(path, &in->filters)) {
        if (in->tensors)
            in->tensors[in->tensor_count].tensor = value;
        in->tensor_count++;
    }
    return CKPT_WALK_INTO;
}

ckpt_status scan_tensors(const inspection *in)
{
    return in->scan ? ckpt_tensors_scan(in->tensors, in->tensor_count, in->scan, in->err) : CKPT_OK;
}

ckpt_status collect_tensors(inspection *in)
{
    ckpt_status status = ckpt_doc_walk(in->doc, collect, in, in->err);
    if (status != CKPT_OK)
        return status;
    in->tensors = allocate(in->tensor_count, sizeof *in->tensors);
    in->tensor_count = 0;
    status = ckpt_doc_walk(in->doc, collect, in, in->err);
    return status == CKPT_OK ? scan_tensors(in) : status;
}

static ckpt_walk_step pass_on(void *context, ckpt_value *value, const ckpt_path *path)
{
    tensor_walk *walk = context;
    if (ckpt_value_kind(value) == CKPT_TENSOR && is_selected(path, &walk->in->filters))
        walk->visit(walk->context, &walk->in->tensors[walk->next++], path);
    return CKPT_WALK_INTO;
}

ckpt_status each_tensor(const inspection *in, tensor_visitor visit, void *context)
{
    return ckpt_doc_walk(in->doc, pass_on, &(tensor_walk){in, visit, context, 0}, in->err);
}

/* Any bin with members shows, so that a lone outlier can be seen. */
static void print_histogram(const ckpt_stats *stats)
{
    static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    uint64_t tallest = 1;
    for (int i = 0; i < CKPT_HISTOGRAM_BINS; i++)
        tallest = stats->histogram[i] > tallest ? stats->histogram[i] : tallest;
    for (int i = 0; i < CKPT_HISTOGRAM_BINS; i++)
        fputs(bars[(int)ceil(8 * (double)stats->histogram[i] / (double)tallest)], stdout);
}

static void print_stats(const ckpt_stats *stats)
{
    printf("min %-10.4g max %-10.4g mean %-10.4g std %-9.4g ", stats->min, stats->max, stats->mean,
           stats->deviation);
    print_histogram(stats);
    if (stats->nan)
        printf("  %s%s NaN%s", paint(STYLE_WARNING), grouped(stats->nan).text, paint(STYLE_PLAIN));
    if (stats->inf)
        printf("  %s%s Inf%s", paint(STYLE_WARNING), grouped(stats->inf).text, paint(STYLE_PLAIN));
}

void print_scan(const inspection *in, const ckpt_scan *scan)
{
    snippet hash = hexadecimal(scan->sha256, sizeof scan->sha256);
    if (in->scan & CKPT_SCAN_HASH)
        printf("%s%s", scan->has_hash ? hash.text : "no hash",
               in->scan & CKPT_SCAN_STATS ? "  " : "");
    if (scan->has_stats && scan->stats.finite + scan->stats.nan + scan->stats.inf > 0)
        print_stats(&scan->stats);
    else if (in->scan & CKPT_SCAN_STATS)
        printf("no numbers");
    if (scan->damaged)
        printf("  %sfails its checksum%s", paint(STYLE_WARNING), paint(STYLE_PLAIN));
    printf("\n");
}

typedef struct {
    const inspection *in;
    size_t widths[2];
    bool measuring;
} table;

static void table_row(void *context, const ckpt_scan *scan, const ckpt_path *path)
{
    table *t = context;
    char name[PATH_TEXT_SIZE];
    ckpt_path_format(name, sizeof name, path);
    snippet type = tensor_line(scan->tensor);
    const char *cells[] = {name, type.text};
    for (size_t i = 0; i < COUNT_OF(cells); i++) {
        size_t width = t->measuring ? display_width(cells[i]) : 0;
        if (width > t->widths[i] && width <= WIDEST_COLUMN)
            t->widths[i] = width;
        if (t->measuring)
            continue;
        printf("%s", paint(i == 0 ? STYLE_KEY : STYLE_DIM));
        print_padded(cells[i], t->widths[i]);
        printf("%s  ", paint(STYLE_PLAIN));
    }
    if (!t->measuring)
        print_scan(t->in, scan);
}

ckpt_status print_tensor_table(const inspection *in)
{
    if (in->tensor_count == 0 && in->filters.count > 0)
        return ckpt_fail(
            in->err, CKPT_INVALID, "%s: no tensor matches the filter; %s--tree lists the keys",
            ckpt_doc_describe(in->doc)->path, suggest_pattern(&in->doc, 1, &in->filters));
    table t = {.in = in, .measuring = true};
    ckpt_status status = each_tensor(in, table_row, &t);
    t.measuring = false;
    if (in->filters.count == 0)
        printf("\n");
    return status == CKPT_OK ? each_tensor(in, table_row, &t) : status;
}
