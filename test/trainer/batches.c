/* Random crops and flips, and the thread that makes batches ahead. */
#include "data/batch.h"
#include "suites.h"

#include <string.h>

enum { SIDE = 8, CROP = 7, PADDING = 2, PLACES = SIDE + 2 * PADDING - CROP + 1, ROWS = 3 };

static const char config[] = "{\"synthetic\": {\"type\": \"images\", \"count\": 7, \"size\": 8, "
                             "\"channels\": 1}, \"batch_size\": 3, "
                             "\"augment\": {\"crop\": 7, \"padding\": 2, \"flip\": true}}";

static section data;
static dataset set;
static batch_column column;
static const batch_layout plan = {&set, &column, 1, ROWS, sizeof(char[ROWS][CROP][CROP])};
static ckpt_error err;

/* Every pixel of a sample gets its own value, and none is 0. */
static void open_set(void)
{
    data = (section){.json = cJSON_Parse(config), .file = "test"};
    set = (dataset){0};
    ASSERT_OK(dataset_configure(&set, &data, 1, &err));
    ASSERT_OK(dataset_use(&set, "image", &err));
    ASSERT_OK(dataset_load(&set, &err));
    for (int i = 0; i < set.samples * SIDE * SIDE; i++)
        ((uint8_t *)set.arrays[0].values)[i] = (uint8_t)(1 + i % (SIDE * SIDE) + i / (SIDE * SIDE));
    column = (batch_column){&set.arrays[0], ELEMENT_BYTE, 0};
}

static void close_set(void)
{
    dataset_free(&set);
    cJSON_Delete(data.json);
}

/* torchvision's RandomCrop with padding, then RandomHorizontalFlip, a pixel at a time. */
static bool shows(const char *row, const uint8_t *image, int top, int left, bool flipped)
{
    for (int i = 0; i < CROP * CROP; i++) {
        int y = top + i / CROP - PADDING;
        int x = left + (flipped ? CROP - 1 - i % CROP : i % CROP) - PADDING;
        bool inside = y >= 0 && y < SIDE && x >= 0 && x < SIDE;
        if ((uint8_t)row[i] != (inside ? image[y * SIDE + x] : 0))
            return false;
    }
    return true;
}

/* Each count has a mean of 97 and a deviation of 10. */
START_TEST(every_crop_and_flip_is_equally_likely)
{
    enum { WAYS = PLACES * PLACES * 2, BATCHES = 3000 };
    int counts[WAYS] = {0};
    for (int64_t batch = 0; batch < BATCHES; batch++) {
        int64_t samples[ROWS], scratch[ROWS];
        char block[ROWS][CROP * CROP];
        batch_fill(*block, scratch, &plan, batch, &err);
        for (int64_t row = 0, rows = dataset_select(samples, &set, batch); row < rows; row++) {
            const uint8_t *image = array_row(&set.arrays[0], samples[row]);
            int way = 0;
            while (way < WAYS &&
                   !shows(block[row], image, way / 2 / PLACES, way / 2 % PLACES, way % 2))
                way++;
            if (way == WAYS)
                ck_abort_msg("row %d of batch %d is no crop of its sample", (int)row, (int)batch);
            counts[way]++;
        }
    }
    for (int way = 0; way < WAYS; way++)
        ck_assert(counts[way] > 55 && counts[way] < 140);
}

START_TEST(a_batch_is_the_same_however_it_is_reached)
{
    const int64_t order[] = {0, 1, 1, 2, 5, 3, 1000000000000, 1000000000001, 0, 9, 8, 8, 10, 17};
    prefetcher *ahead;
    ASSERT_OK(prefetcher_open(&ahead, &plan, &err));
    for (size_t i = 0; i < COUNT_OF(order) + 200; i++) {
        int64_t batch = i < COUNT_OF(order) ? order[i] : (int64_t)i, scratch[ROWS];
        char direct[ROWS * CROP * CROP];
        const char *taken;
        ASSERT_OK(prefetcher_take(&taken, ahead, batch, &err));
        batch_fill(direct, scratch, &plan, batch, &err);
        ck_assert_mem_eq(taken, direct, (size_t)dataset_rows(&set, batch) * CROP * CROP);
    }
    prefetcher_close(ahead);
}

TCase *batch_tests(void)
{
    TCase *tests = tcase_create("batches");
    tcase_add_checked_fixture(tests, open_set, close_set);
    tcase_add_test(tests, every_crop_and_flip_is_equally_likely);
    tcase_add_test(tests, a_batch_is_the_same_however_it_is_reached);
    return tests;
}
