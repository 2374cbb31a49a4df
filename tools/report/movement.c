/* Following each layer through a run's saves: the heat map, the jumps and the first NaN. */
#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "../json.h"
#include "report.h"

enum {
    MOST_CELLS = 1000000, /* beyond this many weights in all, neighbouring layers share a row */
    REMEMBERED = 3,       /* moves, which a jump is measured against */
    JUMP_FACTOR = 4,
};

/* Where layers share a cell, the later state here wins. */
typedef enum {
    CELL_ABSENT,
    CELL_UNCOMPARED,
    CELL_MOVED,
    CELL_NEW,
    CELL_RESHAPED,
    CELL_FROM_ZERO,
    CELL_NON_FINITE
} cell_state;

typedef struct {
    cell_state state;
    double moved;
} cell;

typedef struct {
    const char *name;
    size_t index;
    bool non_finite; /* in the last save that had it */
    size_t move_count;
    struct past_move {
        double moved, steps;
    } * moves; /* REMEMBERED of them, from its first move on */
} known_layer;

struct movement {
    training_run *run;
    void *tree; /* of known layers, by name */
    known_layer **layers;
    cell *cells; /* by row */
    size_t count, per_row;
    surge present;
    size_t calm_saves; /* since its last jump */
};

movement *movement_start(training_run *run)
{
    movement *m = allocate(1, sizeof *m);
    size_t weights = 0;
    for (size_t i = 0; i < run->saves.count; i++)
        weights += run->saves.items[i].weight_count;
    *m = (movement){.run = run, .per_row = 1 + weights / MOST_CELLS};
    return m;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const known_layer *)left)->name, ((const known_layer *)right)->name);
}

/* Layers come in the same order in most saves, so the one after `previous` is tried first. */
static known_layer *find_layer(movement *m, const char *name, const known_layer *previous)
{
    size_t likely = previous ? previous->index + 1 : 0;
    if (likely < m->count && strcmp(m->layers[likely]->name, name) == 0)
        return m->layers[likely];
    known_layer *const *found = tfind(&(known_layer){name}, &m->tree, by_name);
    if (found)
        return *found;
    known_layer *layer = allocate(1, sizeof *layer);
    *layer = (known_layer){duplicate(name), m->count};
    if (!tsearch(layer, &m->tree, by_name))
        exit(complain("out of memory; free some and try again"));
    m->layers = (known_layer **)grow((void *)m->layers, m->count, sizeof *m->layers);
    if (m->count % m->per_row == 0)
        m->cells = grow(m->cells, m->count / m->per_row, sizeof *m->cells);
    return m->layers[m->count++] = layer;
}

static cell judge_cell(const ckpt_layer_state *layer)
{
    double moved = ckpt_gap_relative(&layer->gap);
    if (layer->non_finite > 0)
        return (cell){CELL_NON_FINITE};
    if (layer->change != CKPT_LAYER_COMPARED)
        return (cell){layer->change == CKPT_LAYER_NEW        ? CELL_NEW
                      : layer->change == CKPT_LAYER_RESHAPED ? CELL_RESHAPED
                                                             : CELL_UNCOMPARED};
    if (isinf(layer->gap.largest)) /* it was not finite in the save before */
        return (cell){CELL_UNCOMPARED};
    return isfinite(moved) ? (cell){CELL_MOVED, moved} : (cell){CELL_FROM_ZERO};
}

/* How many times as far it moved as in any of its last moves, which are scaled up if they took
 * fewer steps; or 0 without two to go by. */
static double remember_move(known_layer *layer, double moved, double steps)
{
    double usual = 0;
    if (!layer->moves)
        layer->moves = allocate(REMEMBERED, sizeof *layer->moves);
    for (size_t i = 0; i < layer->move_count && i < REMEMBERED; i++)
        usual = fmax(usual, layer->moves[i].moved * fmax(1, steps / layer->moves[i].steps));
    layer->moves[layer->move_count++ % REMEMBERED] = (struct past_move){moved, steps};
    return layer->move_count > 2 && usual > 0 ? moved / usual : 0;
}

/* In steps, else in epochs, else 1. It is 0 between two saves of one moment, and where only the
 * order of unlike names, such as best.pt and epoch_1.pt, puts one after the other. */
static double distance_between(const ckpt_save *since, const ckpt_save *save)
{
    if (since->step >= 0 && save->step > since->step)
        return (double)(save->step - since->step);
    if (since->epoch >= 0 && save->epoch > since->epoch)
        return (double)(save->epoch - since->epoch);
    return !is_dated(save) && is_same_series(since, save);
}

static void count_in(event *e, const known_layer *layer, double moved, double factor)
{
    if (e->count++ == 0 || factor > e->factor)
        *e = (event){e->save, e->since, layer->name, e->count, moved, factor};
}

static void note_events(movement *m, const event *jump, const event *broken)
{
    training_run *run = m->run;
    if (m->calm_saves++ >= REMEMBERED)
        m->present = (surge){0};
    if (jump->count > 0) {
        m->calm_saves = 0;
        if (!m->present.first.save)
            m->present.first = *jump;
        if (jump->factor > m->present.largest.factor)
            m->present.largest = *jump;
    }
    /* Masks and unused observers hold infinities on purpose, and `check` knows them. */
    if (broken->count > 0 && !run->non_finite.save &&
        run->outcomes[broken->save - run->saves.items].broken_numbers) {
        run->non_finite = *broken;
        m->present.ends_in_nan = m->present.first.save != NULL;
    }
    if (!run->worst.ends_in_nan &&
        (m->present.ends_in_nan || m->present.largest.factor > run->worst.largest.factor))
        run->worst = m->present;
}

static void json_cell(const cell *c)
{
    static const char *const states[] = {[CELL_UNCOMPARED] = "uncompared",
                                         [CELL_NEW] = "new",
                                         [CELL_RESHAPED] = "reshaped",
                                         [CELL_FROM_ZERO] = "from-zero",
                                         [CELL_NON_FINITE] = "non-finite"};
    if (c->state == CELL_MOVED)
        json_rounded(NULL, c->moved);
    else
        json_string(NULL, states[c->state]);
}

/* Stretches of rows, each led by the number of its first. Leaves the cells absent. */
static void json_cells(const movement *m, size_t first, size_t end)
{
    json_open("cells", '[');
    for (size_t row = first; row < end; row++) {
        if (m->cells[row].state == CELL_ABSENT)
            continue;
        json_open(NULL, '[');
        json_integer(NULL, (int64_t)row);
        for (; row < end && m->cells[row].state != CELL_ABSENT; row++) {
            json_cell(&m->cells[row]);
            m->cells[row] = (cell){CELL_ABSENT};
        }
        json_close(']');
    }
    json_close(']');
}

void json_movement(movement *m, const ckpt_layer_state *layers, size_t count, const ckpt_save *save,
                   const ckpt_save *since)
{
    event jump = {save, since}, broken = {save, since};
    double steps = since ? distance_between(since, save) : 0;
    size_t first = SIZE_MAX, end = 0;
    known_layer *known = NULL;
    for (const ckpt_layer_state *layer = layers; layer < layers + count; layer++) {
        known = find_layer(m, layer->name, known);
        size_t row = known->index / m->per_row;
        cell c = judge_cell(layer), *shared = &m->cells[row];
        if (c.state > shared->state || (c.state == shared->state && c.moved > shared->moved))
            *shared = c;
        first = row < first ? row : first;
        end = row < end ? end : row + 1;
        double factor =
            c.state == CELL_MOVED && steps > 0 ? remember_move(known, c.moved, steps) : 0;
        if (factor >= JUMP_FACTOR)
            count_in(&jump, known, c.moved, factor);
        if (layer->non_finite > 0 && !known->non_finite)
            count_in(&broken, known, 0, 0);
        known->non_finite = layer->non_finite > 0;
    }
    json_integer("layers", (int64_t)count);
    json_cells(m, first, end);
    json_integer("jumped_layers", (int64_t)jump.count);
    note_events(m, &jump, &broken);
}

static void json_weight(const ckpt_weight *weight)
{
    ckpt_tensor_info info;
    const ckpt_stats *stats = &weight->scan->stats;
    if (!ckpt_tensor_describe(&info, weight->scan->tensor))
        return;
    json_open(NULL, '[');
    json_string(NULL, weight->name);
    json_string(NULL, ckpt_dtype_name(info.dtype));
    json_integers(NULL, info.shape, info.rank);
    double bytes = (double)info.count * (double)ckpt_dtype_size(info.dtype);
    json_number(NULL,
                weight->tied || info.storage < 0 ? 0 : fmin(bytes, (double)info.storage_size));
    if (weight->scan->has_stats) {
        const double moments[] = {stats->min, stats->max, stats->mean, stats->deviation};
        const uint64_t counts[] = {stats->zeros, stats->nan, stats->inf};
        for (size_t i = 0; i < COUNT_OF(moments); i++)
            json_rounded(NULL, moments[i]);
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            json_integer(NULL, (int64_t)counts[i]);
        json_integers(NULL, (const int64_t *)stats->histogram, CKPT_HISTOGRAM_BINS);
    }
    json_close(']');
}

void json_weights(const ckpt_layer_state *layers, size_t count)
{
    for (const ckpt_layer_state *layer = layers; layer < layers + count; layer++)
        for (const ckpt_weight *weight = layer->weights; weight; weight = weight->next)
            json_weight(weight);
}

static void leave_layer(void *layer)
{
    (void)layer;
}

void json_layer_names(movement *m)
{
    json_integer("layers_per_row", (int64_t)m->per_row);
    json_open("layers", '[');
    for (size_t i = 0; i < m->count; i++)
        json_string(NULL, m->layers[i]->name);
    json_close(']');
    tdestroy(m->tree, leave_layer);
}

static void json_event(const char *key, const event *e)
{
    if (!e->save) {
        json_raw(key, "null");
        return;
    }
    json_open(key, '{');
    json_string("path", e->save->path);
    json_string("since", e->since ? e->since->path : NULL);
    json_string("layer", e->layer);
    json_integer("layers", (int64_t)e->count);
    if (e->factor > 0) {
        json_number("moved", e->moved);
        json_number("factor", e->factor);
    }
    json_close('}');
}

void json_events(const training_run *run)
{
    json_event("onset", &run->worst.first);
    json_event("largest_jump", &run->worst.largest);
    json_bool("onset_ends_in_nan", run->worst.ends_in_nan);
    json_event("first_non_finite", &run->non_finite);
}
