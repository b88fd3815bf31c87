// Packaging on a disk that fills up, in a process that is killed, and in many processes at once.
#include "package_harness.h"

#include <linux/capability.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { PROCESSES = 8 };

static braze_source source;
static Text expected;

static void assert_is_the_package(const char *path) {
    Text made = read_whole(path);
    assert_int_equal(made.length, expected.length);
    assert_memory_equal(made.data, expected.data, made.length);
}

// The child's exit status is the code.
static pid_t package_in_child(const char *path, void (*first)(void), const braze_package_options *options) {
    pid_t child = fork();
    if (child)
        return child;
    if (first)
        first();
    _exit((int)braze_package(&source, 1, options, path, &status));
}

// The exit status, or minus the signal.
static int outcome_of(pid_t child) {
    int outcome;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    return WIFSIGNALED(outcome) ? -WTERMSIG(outcome) : WEXITSTATUS(outcome);
}

// A limit on the size of files stops a write at an exact byte: with an error as a full disk does, or with a
// signal.
static struct {
    // From which on it holds, or NULL for once the C compiler is at work.
    const char *stage;
    rlim_t bytes;
} limit;

static bool limit_files(void *context, const char *stage, int64_t done, int64_t total) {
    (void)context, (void)done, (void)total;
    if (limit.stage ? strcmp(stage, limit.stage) == 0 : find_files("braze-*", NULL) > 0)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit.bytes, limit.bytes});
    return true;
}

static void get_errors(void) {
    (void)signal(SIGXFSZ, SIG_IGN);
}

static void get_killed(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
}

static int package_with_limit(const char *stage, size_t bytes, void (*first)(void)) {
    limit.stage = stage;
    limit.bytes = bytes;
    return outcome_of(
        package_in_child(in_root("out/model.brz"), first, &(braze_package_options){.progress = limit_files}));
}

static void stop_at_each_part_of_the_package(void (*first)(void), int outcome) {
    put_file(in_root("out/model.brz"), "old");
    for (size_t missing = 1; missing <= expected.length; missing += 1 + missing / 2) {
        assert_int_equal(package_with_limit("writing", expected.length - missing, first), outcome);
        assert_string_equal(read_whole(in_root("out/model.brz")).data, "old");
    }
    assert_int_equal(package_with_limit("writing", expected.length, first), BRAZE_OK);
    assert_is_the_package(in_root("out/model.brz"));
}

static void a_full_disk_is_an_error_and_leaves_the_old_package(void **state) {
    (void)state;
    stop_at_each_part_of_the_package(get_errors, BRAZE_IO_FAILED);
    assert_int_equal(find_files("out/.[!.]*", NULL), 0);
    FAILS(braze_package(&source, 1, NULL, "/dev/full", &status), BRAZE_IO_FAILED, "No space left");
}

static void a_kill_leaves_the_old_package(void **state) {
    (void)state;
    stop_at_each_part_of_the_package(get_killed, -SIGXFSZ);
}

static void use_empty_cache(const char *name) {
    setenv("BRAZE_CACHE_DIR", in_root(name), true);
}

static void a_full_temporary_folder_is_an_error(void **state) {
    (void)state;
    use_empty_cache("unused");
    assert_int_equal(package_with_limit("compiling", 100, get_errors), BRAZE_IO_FAILED);
    assert_int_equal(find_files("braze-*", NULL), 0);
}

static void a_kill_while_it_writes_the_cache_does_no_harm(void **state) {
    (void)state;
    use_empty_cache("killed");
    char *partial = NULL;
    assert_int_equal(package_with_limit(NULL, 1000, get_killed), -SIGXFSZ);
    assert_int_equal(find_files("killed/*/*" FILE_TEMPORARY_SUFFIX, &partial), 1);
    assert_int_equal(read_whole(partial).length, 1000);
    assert_is_the_package(make_package(ONLY_READS, NULL));
}

// Root would write anyway.
static void drop_privileges(void) {
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0}, none);
}

static void use_no_compiler(void) {
    drop_privileges();
    setenv("TMPDIR", in_root("absent"), true);
}

static void a_read_only_cache_is_read_and_no_error(void **state) {
    (void)state;
    char *folder = NULL, *path = in_root("out/read only.brz");
    find_files("cache/*", &folder);
    chmod(folder, S_IRUSR | S_IXUSR);
    int outcome = outcome_of(package_in_child(path, use_no_compiler, NULL));
    chmod(folder, S_IRWXU);
    assert_int_equal(outcome, BRAZE_OK);

    use_empty_cache("locked");
    folder = in_root(arena_format(&arena, "locked%s", strrchr(folder, '/')));
    assert_true(directory_create(folder));
    chmod(folder, S_IRUSR | S_IXUSR);
    assert_int_equal(outcome_of(package_in_child(path, drop_privileges, NULL)), BRAZE_OK);
    assert_is_the_package(path);
    assert_int_equal(find_files("locked/*/*", NULL), 0);
}

static void eight_processes_share_an_empty_cache_and_one_path(void **state) {
    (void)state;
    use_empty_cache("shared");
    const char *path = in_root("out/shared.brz");
    pid_t children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++)
        children[i] = package_in_child(path, NULL, NULL);
    for (int i = 0; i < PROCESSES; i++)
        assert_int_equal(outcome_of(children[i]), BRAZE_OK);
    assert_is_the_package(path);
    assert_int_equal(find_files("shared/*/*", NULL), find_files("cache/*/*", NULL));
    assert_int_equal(outcome_of(package_in_child(path, use_no_compiler, NULL)), BRAZE_OK);
}

static int set_up_group(void **state) {
    if (create_root_and_cache(state) || setenv("TMPDIR", root, true) || !directory_create(in_root("out")))
        return 1;
    use_stand_in_compiler();
    expected = read_whole(make_package(ONLY_READS, NULL));
    source.path = export_program(ONLY_READS);
    return 0;
}

static int use_warm_cache(void **state) {
    (void)state;
    return setenv("BRAZE_CACHE_DIR", in_root("cache"), true);
}

#define TEST(function) cmocka_unit_test_setup(function, use_warm_cache)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_full_disk_is_an_error_and_leaves_the_old_package),
        TEST(a_kill_leaves_the_old_package),
        TEST(a_full_temporary_folder_is_an_error),
        TEST(a_kill_while_it_writes_the_cache_does_no_harm),
        TEST(a_read_only_cache_is_read_and_no_error),
        TEST(eight_processes_share_an_empty_cache_and_one_path),
    };
    return cmocka_run_group_tests(tests, set_up_group, remove_root);
}
