/* The order of samples, and the random numbers behind it. */
#include "data/dataset.h"
#include "maths/random.h"
#include "suites.h"

/* Checkpoints store only a seed, so the generator must never change. These are the first outputs of
 * SplitMix64 from state 0. */
START_TEST(the_generator_is_splitmix64)
{
    ck_assert_uint_eq(random_bits(0, 0), 0xe220a8397b1dcdafu);
    ck_assert_uint_eq(random_bits(0, 1), 0x6e789e6aa1b965f4u);
}

static const int64_t sizes[] = {1, 2, 7, 16, 17, 64, 1000};

START_TEST(an_epoch_holds_each_sample_once)
{
    const dataset set = {.samples = sizes[_i], .batch_size = 8, .shuffle = true, .seed = 5};
    const int64_t epoch = 1000000007;
    int seen[1000] = {0};
    for (int64_t batch = 0; batch < dataset_batches(&set); batch++) {
        int64_t samples[8];
        int64_t count = dataset_select(samples, &set, epoch * dataset_batches(&set) + batch);
        for (int64_t i = 0; i < count; i++) {
            ck_assert_int_lt(samples[i], set.samples);
            seen[samples[i]]++;
        }
    }
    for (int64_t i = 0; i < set.samples; i++)
        ck_assert_int_eq(seen[i], 1);
}

/* Each count has a mean of 500 and a deviation of 21. */
START_TEST(over_epochs_each_sample_visits_each_place_equally)
{
    enum { SAMPLES = 10, EPOCHS = 5000 };
    const dataset set = {.samples = SAMPLES, .batch_size = SAMPLES, .shuffle = true};
    int visits[SAMPLES][SAMPLES] = {{0}};
    for (int64_t epoch = 0; epoch < EPOCHS; epoch++) {
        int64_t samples[SAMPLES];
        dataset_select(samples, &set, epoch);
        for (int place = 0; place < SAMPLES; place++)
            visits[place][samples[place]]++;
    }
    for (int place = 0; place < SAMPLES; place++)
        for (int sample = 0; sample < SAMPLES; sample++)
            ck_assert(visits[place][sample] > 400 && visits[place][sample] < 600);
}

TCase *order_tests(void)
{
    TCase *tests = tcase_create("order");
    tcase_add_test(tests, the_generator_is_splitmix64);
    tcase_add_loop_test(tests, an_epoch_holds_each_sample_once, 0, COUNT_OF(sizes));
    tcase_add_test(tests, over_epochs_each_sample_visits_each_place_equally);
    return tests;
}
