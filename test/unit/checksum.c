/* A record's checksum comes out as zlib's, however its bytes are come across. */
#include <check.h>
#include <pthread.h>
#include <stdlib.h>
#include <zlib.h>

#include "io/checksum.h"
#include "util/bytes.h"

enum { SIZE = (5 << 20) + 77, THREADS = 4 };

static uint8_t record[SIZE];
static ckpt_arena arena;
static ckpt_sums *sums;

static void set_up(void)
{
    unsigned seed = 1;
    for (size_t i = 0; i < SIZE; i++)
        record[i] = (uint8_t)(rand_r(&seed) >> 8);
    sums = ckpt_sums_new(&arena, SIZE);
}

static void tear_down(void)
{
    ckpt_arena_free(&arena);
}

static void see(uint64_t offset, size_t size)
{
    ckpt_sums_add(sums, record + offset, offset, ckpt_min(size, SIZE - offset));
}

/* Returns how many bytes had to be seen again. */
static uint64_t finish(void)
{
    for (uint64_t gap_end, again = 0;;) {
        ckpt_summed_run front = ckpt_sums_front(sums, &gap_end);
        ck_assert_uint_eq(front.crc, crc32(0, record, (uInt)front.end));
        if (front.end == SIZE)
            return again;
        see(front.end, gap_end - front.end);
        again += gap_end - front.end;
    }
}

START_TEST(going_backwards_sees_everything_once)
{
    for (uint64_t end = SIZE, size; end > 0; end -= size) {
        size = ckpt_min(end, 100000);
        see(end - size, size);
    }
    ck_assert_uint_eq(finish(), 0);
}

START_TEST(one_read_fills_every_gap_that_it_covers)
{
    for (uint64_t offset = 10; offset < SIZE; offset += 1 << 20)
        see(offset, 1000);
    see(0, SIZE);
    ck_assert_uint_eq(finish(), 0);
}

START_TEST(more_runs_than_it_keeps_are_only_seen_again)
{
    for (uint64_t offset = 1; offset < SIZE; offset += 4096)
        see(offset, 16);
    ck_assert_uint_lt(finish(), SIZE);
}

static void *see_at_random(void *seed)
{
    for (int i = 0; i < 40; i++)
        see((uint64_t)rand_r(seed) % SIZE / 65536 * 65536, 65536 << rand_r(seed) % 3);
    return NULL;
}

START_TEST(threads_may_overlap)
{
    pthread_t threads[THREADS];
    unsigned seeds[THREADS];
    for (int i = 0; i < THREADS; i++) {
        seeds[i] = (unsigned)(_i * THREADS + i / 2);
        ck_assert_int_eq(pthread_create(&threads[i], NULL, see_at_random, &seeds[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    ck_assert_uint_lt(finish(), SIZE);
}

int main(void)
{
    Suite *suite = suite_create("checksum");
    TCase *tests = tcase_create("sums");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, going_backwards_sees_everything_once);
    tcase_add_test(tests, one_read_fills_every_gap_that_it_covers);
    tcase_add_test(tests, more_runs_than_it_keeps_are_only_seen_again);
    tcase_add_loop_test(tests, threads_may_overlap, 0, 8);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_NORMAL);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed != 0;
}
