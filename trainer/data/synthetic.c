/* Data made from a seed, so that a model can be tried with no files: pictures of shapes, pairs of
 * them at two sizes, boxes to detect, and word problems. The arithmetic is in whole numbers, so
 * every machine makes the same bytes. */
#include "data/source.h"
#include "maths/random.h"

#include <stdlib.h>
#include <string.h>

enum { COUNT, SEED, SIZE, DETAIL };
#define COMMON_SETTINGS                                                                            \
    [COUNT] = {"count", SETTING_INT, {1024, 0}, 1, INT32_MAX}, [SEED] = {"seed",                   \
                                                                         SETTING_INT,              \
                                                                         {0, 0},                   \
                                                                         0,                        \
                                                                         LARGEST_COUNT}

enum { COLOURS = 3, CORNERS = 4, SHAPES = 6, LEVELS = 256, SMALLEST = 8, LARGEST = 4096 };

typedef struct {
    uint64_t key, used;
} dice;

static dice dice_for(const settings *values, int64_t sample)
{
    return (dice){random_key((uint64_t)values->at[SEED].value, RANDOM_SYNTHETIC, sample), 0};
}

/* From 0 to below `limit`. Never roll twice in one expression: C leaves the order open. */
static int64_t roll(dice *with, int64_t limit)
{
    return (int64_t)(random_bits(with->key, with->used++) % (uint64_t)limit);
}

static int64_t whole(const settings *values, int index)
{
    return (int64_t)values->at[index].value;
}

typedef struct {
    uint8_t *pixels;
    int64_t channels, side;
} canvas;

typedef struct {
    int64_t corner[2], size[2]; /* across, then down */
    int64_t colour[COLOURS];
    bool round;
    int64_t stripe; /* the width of its diagonal stripes, or 0 */
} figure;

static canvas canvas_of(const data_array *array, int64_t sample)
{
    return (canvas){(uint8_t *)array->values + sample * array->stride, array->stored.sizes[0],
                    array->stored.sizes[1]};
}

static void paint_background(const canvas *on, dice *with, int64_t levels)
{
    for (int64_t c = 0; c < on->channels; c++) {
        int64_t top = roll(with, levels);
        int64_t bottom = roll(with, levels);
        for (int64_t y = 0; y < on->side; y++)
            memset(on->pixels + (c * on->side + y) * on->side,
                   (int)(top + (bottom - top) * y / on->side), (size_t)on->side);
    }
}

static figure roll_figure(dice *with, int64_t side)
{
    figure made = {.round = roll(with, 2)};
    for (int axis = 0; axis < 2; axis++) {
        made.size[axis] = side / 4 + roll(with, side / 4 + 1);
        made.corner[axis] = roll(with, side - made.size[axis] + 1);
    }
    for (int c = 0; c < COLOURS; c++)
        made.colour[c] = roll(with, LEVELS);
    return made;
}

static bool covers(const figure *drawn, int64_t x, int64_t y)
{
    int64_t width = drawn->size[0], height = drawn->size[1];
    int64_t across = (2 * x + 1 - width) * height, down = (2 * y + 1 - height) * width;
    if (drawn->round && across * across + down * down > width * width * height * height)
        return false;
    return !drawn->stripe || (x + y) / drawn->stripe % 2;
}

static void paint_figure(const canvas *on, const figure *drawn)
{
    for (int64_t y = 0; y < drawn->size[1]; y++) {
        for (int64_t x = 0; x < drawn->size[0]; x++) {
            int64_t at = (drawn->corner[1] + y) * on->side + drawn->corner[0] + x;
            if (covers(drawn, x, y))
                for (int64_t c = 0; c < on->channels; c++)
                    on->pixels[c * on->side * on->side + at] = (uint8_t)drawn->colour[c % COLOURS];
        }
    }
}

static ckpt_status allocate_images(data_array *array, const settings *values, int64_t channels,
                                   int64_t side, ckpt_error *err)
{
    array->image = array->pixels = true;
    return array_allocate(array, CELL_BYTE, whole(values, COUNT),
                          (shape){3, {channels, side, side}}, err);
}

static ckpt_status paint_scenes(data_array *array, const settings *values, int64_t channels,
                                ckpt_error *err)
{
    TRY(allocate_images(array, values, channels, whole(values, SIZE), err));
    for (int64_t i = 0; i < array->count; i++) {
        canvas on = canvas_of(array, i);
        dice with = dice_for(values, i);
        paint_background(&on, &with, LEVELS);
        for (int n = 0; n < SHAPES; n++) {
            figure drawn = roll_figure(&with, on.side);
            drawn.stripe = n % 3 == 2 ? 3 + roll(&with, 4) : 0;
            paint_figure(&on, &drawn);
        }
    }
    return CKPT_OK;
}

static ckpt_status make_images(dataset *set, const settings *values, ckpt_error *err)
{
    return paint_scenes(&set->arrays[0], values, whole(values, DETAIL), err);
}

/* The small image is the mean of each square of the large one. */
static ckpt_status make_pairs(dataset *set, const settings *values, ckpt_error *err)
{
    data_array *low = &set->arrays[0], *high = &set->arrays[1];
    int64_t scale = whole(values, DETAIL), large = whole(values, SIZE), small = large / scale;
    if (large % scale)
        return section_fail(&set->place, "synthetic.size", err, "must be a multiple of scale");
    TRY(paint_scenes(high, values, COLOURS, err));
    TRY(allocate_images(low, values, COLOURS, small, err));
    uint8_t *to = low->values;
    for (int64_t line = 0; line < low->count * COLOURS * small; line++) {
        const uint8_t *from = (const uint8_t *)high->values + line * scale * large;
        for (int64_t x = 0; x < small; x++) {
            int64_t sum = scale * scale / 2;
            for (int64_t down = 0; down < scale; down++)
                for (int64_t across = 0; across < scale; across++)
                    sum += from[down * large + x * scale + across];
            *to++ = (uint8_t)(sum / (scale * scale));
        }
    }
    return CKPT_OK;
}

/* A red, a green and a blue figure, each there half the time: one image in eight has none. */
static ckpt_status make_boxes(dataset *set, const settings *values, ckpt_error *err)
{
    data_array *images = &set->arrays[0], *boxes = &set->arrays[1], *present = &set->arrays[2];
    TRY(allocate_images(images, values, COLOURS, whole(values, SIZE), err));
    TRY(array_allocate(boxes, CELL_FLOAT, images->count, (shape){2, {COLOURS, CORNERS}}, err));
    TRY(array_allocate(present, CELL_FLOAT, images->count, (shape){1, {COLOURS}}, err));
    images->image = false; /* a crop or a flip would leave the boxes behind */
    for (int64_t i = 0; i < images->count; i++) {
        canvas on = canvas_of(images, i);
        dice with = dice_for(values, i);
        paint_background(&on, &with, LEVELS / 4);
        for (int64_t kind = 0; kind < COLOURS; kind++) {
            figure drawn = roll_figure(&with, on.side);
            if (roll(&with, 2))
                continue;
            for (int c = 0; c < COLOURS; c++)
                drawn.colour[c] = drawn.colour[c] / 4 + (c == kind ? LEVELS * 3 / 4 : 0);
            paint_figure(&on, &drawn);
            ((float *)present->values)[i * COLOURS + kind] = 1;
            float *box = (float *)boxes->values + (i * COLOURS + kind) * CORNERS;
            for (int axis = 0; axis < 2; axis++) {
                box[axis] = (float)drawn.corner[axis] / (float)on.side;
                box[axis + 2] = (float)(drawn.corner[axis] + drawn.size[axis]) / (float)on.side;
            }
        }
    }
    return CKPT_OK;
}

static phrase word_problem(dice with)
{
    static const char *const people[] = {"Ada", "Boris", "Chen", "Dara", "Emil", "Farah", "Gus"};
    static const char *const things[] = {"apples", "coins", "shells", "stamps", "keys", "pears"};
    static const char *const places[] = {"market", "beach", "station", "library", "harbour"};
    static const char *const numbers[] = {"two",    "three",    "four",    "five", "six",
                                          "seven",  "eight",    "nine",    "ten",  "eleven",
                                          "twelve", "thirteen", "fourteen"};
    enum { LEAST = 2, CHOICES = 6 };
    const char *who = people[roll(&with, COUNT_OF(people))];
    const char *what = things[roll(&with, COUNT_OF(things))];
    const char *where = places[roll(&with, COUNT_OF(places))];
    int64_t few = roll(&with, CHOICES);
    int64_t change = roll(&with, CHOICES);
    int64_t many = few + change + LEAST;
    bool gains = roll(&with, 2);
    return phrase_of("%s takes %s %s to the %s and %s %s. Now %s has %s %s.\n", who,
                     numbers[gains ? few : many], what, where, gains ? "finds" : "loses",
                     numbers[change], who, numbers[gains ? many : few], what);
}

static ckpt_status make_text(dataset *set, const settings *values, ckpt_error *err)
{
    int64_t length = whole(values, SIZE), size = whole(values, COUNT) * length + 1;
    set->joined = malloc((size_t)size + sizeof(phrase));
    if (!set->joined)
        return fail_memory(err);
    char *end = set->joined;
    for (int64_t i = 0; end - set->joined < size; i++)
        end = stpcpy(end, word_problem(dice_for(values, i)).text);
    text_cut_windows(set, CELL_BYTE, size, length, length);
    return CKPT_OK;
}

typedef struct {
    const char *name;
    const char *arrays[4];
    ckpt_status (*make)(dataset *set, const settings *values, ckpt_error *err);
    setting table[DETAIL + 2];
} recipe;

static const recipe recipes[] = {
    {"images",
     {"image"},
     make_images,
     {COMMON_SETTINGS, [SIZE] = {"size", SETTING_INT, {32, 0}, SMALLEST, LARGEST},
      [DETAIL] = {"channels", SETTING_INT, {COLOURS, 0}, 1, COLOURS}}},
    {"pairs",
     {"low", "high"},
     make_pairs,
     {COMMON_SETTINGS, [SIZE] = {"size", SETTING_INT, {64, 0}, SMALLEST, LARGEST},
      [DETAIL] = {"scale", SETTING_INT, {2, 0}, 1, SMALLEST}}},
    {"boxes",
     {"image", "boxes", "present"},
     make_boxes,
     {COMMON_SETTINGS, [SIZE] = {"size", SETTING_INT, {32, 0}, SMALLEST, LARGEST}}},
    {"text",
     {"input", "target"},
     make_text,
     {COMMON_SETTINGS, [SIZE] = {"length", SETTING_INT, {256, 0}, 1, INT32_MAX}}},
};

static const char *recipe_name(size_t index)
{
    return index < COUNT_OF(recipes) ? recipes[index].name : NULL;
}

static ckpt_status read_recipe(const recipe **out, settings *values, const dataset *set,
                               ckpt_error *err)
{
    section in;
    size_t index;
    TRY(section_object(&in, &set->place, "synthetic", SECTION_REQUIRED, err));
    TRY(section_choose(&index, &in, "type", recipe_name, err));
    *out = &recipes[index];
    return section_read(values, &in, recipes[index].table, KEYS("type"), err);
}

static ckpt_status list(dataset *set, ckpt_error *err)
{
    const recipe *chosen;
    settings values;
    TRY(read_recipe(&chosen, &values, set, err));
    phrase place = phrase_of("%s.synthetic", set->place.path.text);
    for (const char *const *name = chosen->arrays; *name; name++)
        TRY(source_add_array(set, *name, place.text, err));
    return CKPT_OK;
}

static ckpt_status load(dataset *set, ckpt_error *err)
{
    const recipe *chosen;
    settings values;
    TRY(read_recipe(&chosen, &values, set, err));
    return chosen->make(set, &values, err);
}

const data_source source_synthetic = {"synthetic", list, load};
