#include "files_harness.h"

#include "base/cache.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <utime.h>

#define ENTRIES "cache/*/*.entry"

enum { VALUE_BYTES = 1000 };

static Text key_for(int number) {
    return text_of(arena_format(&arena, "key %d", number));
}

static Text value_for(int number) {
    return text_of(arena_format(&arena, "%*d", VALUE_BYTES, number));
}

static void store(int number) {
    Text key = key_for(number), value = value_for(number);
    cache_write(&key, &value);
}

// A hit with the wrong value ends the program, since it may be a child of the test.
static bool holds(int number) {
    Text key = key_for(number), value;
    if (!cache_read(&key, &value))
        return false;
    if (value.length != VALUE_BYTES || strcmp(value.data, value_for(number).data) != 0)
        abort();
    return true;
}

static void make_old(const char *path) {
    assert_int_equal(utime(path, &(struct utimbuf){1, 1}), 0);
}

static void expect_success(pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

static int set_up(void **state) {
    return create_root(state) || setenv("BRAZE_CACHE_DIR", in_root("cache"), true) ||
           unsetenv("BRAZE_CACHE_SIZE");
}

static void it_lies_where_the_environment_says(void **state) {
    (void)state;
    setenv("XDG_CACHE_HOME", in_root("a/b"), true);
    setenv("HOME", in_root("home"), true);
    const char *const settings[] = {"BRAZE_CACHE_DIR", "XDG_CACHE_HOME", "HOME"};
    const char *const places[] = {ENTRIES, "a/b/braze/*/*.entry", "home/.cache/braze/*/*.entry"};
    for (int i = 0; i < COUNT_OF(settings); i++) {
        assert_false(holds(1));
        store(1);
        assert_true(holds(1));
        assert_false(holds(2));
        assert_int_equal(find_files(places[i], NULL), 1);
        unsetenv(settings[i]);
    }
    store(1);
    assert_false(holds(1));
}

static void damage_is_a_miss(void **state) {
    (void)state;
    char *path = NULL;
    store(1);
    find_files(ENTRIES, &path);
    Text entry = read_whole(path);
    for (size_t i = 0; i < entry.length; i += 13) {
        entry.data[i] ^= 1;
        assert_true(file_write(AT_FDCWD, path, entry.data, entry.length));
        assert_false(holds(1));
        entry.data[i] ^= 1;
        assert_true(file_write(AT_FDCWD, path, entry.data, i));
        assert_false(holds(1));
    }
    store(1);
    assert_true(holds(1));

    // A sound entry under another key's name.
    unlink(path);
    store(2);
    find_files(ENTRIES, &path);
    assert_true(file_write(AT_FDCWD, path, entry.data, entry.length));
    assert_false(holds(2));
}

static void a_directory_that_others_can_write_is_not_used(void **state) {
    (void)state;
    char *directory = NULL;
    struct stat about;
    store(1);
    find_files("cache/*", &directory);
    stat(directory, &about);
    assert_int_equal(about.st_mode & ALLPERMS, S_IRWXU);
    chmod(directory, S_IRWXU | S_IWGRP);
    assert_false(holds(1));
    store(2);
    assert_int_equal(find_files(ENTRIES, NULL), 1);
}

static void the_least_recently_used_go_first(void **state) {
    (void)state;
    setenv("BRAZE_CACHE_SIZE", "4500", true);
    for (int number = 0; number < 4; number++)
        store(number);
    glob_t entries;
    glob(in_root(ENTRIES), 0, NULL, &entries);
    for (size_t i = 0; i < entries.gl_pathc; i++)
        make_old(entries.gl_pathv[i]);
    globfree(&entries);
    assert_true(holds(0) && holds(2));
    store(4);
    assert_true(holds(0) && holds(2) && holds(4));
    assert_false(holds(1) || holds(3));

    setenv("BRAZE_CACHE_SIZE", "0", true);
    store(5);
    assert_int_equal(find_files(ENTRIES, NULL), 0);
}

static void only_our_own_files_are_removed(void **state) {
    (void)state;
    char *entry = NULL, *directory = NULL;
    store(1);
    find_files(ENTRIES, &entry);
    find_files("cache/*", &directory);
    const char *paths[] = {arena_format(&arena, "%s.1" FILE_TEMPORARY_SUFFIX, entry),
                           arena_format(&arena, "%s.2" FILE_TEMPORARY_SUFFIX, entry),
                           arena_format(&arena, "%s.backup", entry),
                           arena_format(&arena, "%s/my.entry", directory)};
    enum { ABANDONED, IN_PROGRESS };
    for (int i = 0; i < COUNT_OF(paths); i++) {
        put_file(paths[i], "text");
        if (i != IN_PROGRESS)
            make_old(paths[i]);
    }
    setenv("BRAZE_CACHE_SIZE", "1", true);
    store(2);
    for (int i = 0; i < COUNT_OF(paths); i++)
        assert_int_equal(access(paths[i], F_OK) == 0, i != ABANDONED);
}

static void many_processes_share_it(void **state) {
    (void)state;
    setenv("BRAZE_CACHE_SIZE", "10000", true);
    pid_t children[6];
    for (int i = 0; i < COUNT_OF(children); i++)
        if ((children[i] = fork()) == 0) {
            for (int round = 0; round < 100; round++)
                if (!holds(round * (i + 1) % 23))
                    store(round * (i + 1) % 23);
            _exit(0);
        }
    for (int i = 0; i < COUNT_OF(children); i++)
        expect_success(children[i]);
    assert_in_range(find_files(ENTRIES, NULL), 1, 10000 / VALUE_BYTES);
    assert_int_equal(find_files("cache/*/*" FILE_TEMPORARY_SUFFIX, NULL), 0);
}

static void a_disk_that_takes_nothing_is_no_error(void **state) {
    (void)state;
    pid_t child = fork();
    if (child == 0) {
        signal(SIGXFSZ, SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, 10});
        store(1);
        _exit(holds(1));
    }
    expect_success(child);
    assert_int_equal(find_files("cache/*/*", NULL), 0);

    put_file(in_root("file"), "in the way");
    setenv("BRAZE_CACHE_DIR", in_root("file/cache"), true);
    store(1);
    assert_false(holds(1));
}

static void look_up(void *context) {
    *(bool *)context = holds(1);
}

static void a_size_that_is_no_number_is_an_error(void **state) {
    (void)state;
    braze_status status;
    setenv("BRAZE_CACHE_SIZE", "2G", true);
    assert_int_equal(arena_try(&arena, &status, look_up, &(bool){false}), BRAZE_INVALID_ARGUMENT);
    assert_contains(status.message, "BRAZE_CACHE_SIZE");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(it_lies_where_the_environment_says),
        TEST(damage_is_a_miss),
        TEST(a_directory_that_others_can_write_is_not_used),
        TEST(the_least_recently_used_go_first),
        TEST(only_our_own_files_are_removed),
        TEST(many_processes_share_it),
        TEST(a_disk_that_takes_nothing_is_no_error),
        TEST(a_size_that_is_no_number_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
