#include "files_harness.h"

#include "compiler/toolchain.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/wait.h>

typedef struct Request {
    Text sources[5], *objects;
    int count;
    Interruption interruption;
    braze_status status;
} Request;

static void compile_request(void *context) {
    Request *request = context;
    request->objects = toolchain_compile(&arena, target_get(TARGET_PORTABLE), request->sources,
                                         request->count, request->interruption);
}

static braze_code compile(Request *request) {
    braze_code code = arena_try(&arena, &request->status, compile_request, request);
    assert_int_equal(find_files("braze-*", NULL), 0);
    return code;
}

static Request request_for(const char *source) {
    return (Request){.sources = {text_of(source)}, .count = 1};
}

static void expect_failure(Request *request, const char *words) {
    assert_int_equal(compile(request), BRAZE_TOOLCHAIN_FAILED);
    assert_contains(request->status.message, words);
}

static const char *fingerprint(TargetId id) {
    Text text = text_create(&arena);
    toolchain_fingerprint(target_get(id), &text);
    return text.data;
}

static int set_up(void **state) {
    return create_root(state) || setenv("TMPDIR", root, true) || unsetenv("CC") ||
           unsetenv("BRAZE_CC_TIMEOUT");
}

static void objects_load_and_are_reproducible(void **state) {
    (void)state;
    Request request = {.count = COUNT_OF(request.sources)};
    for (int i = 0; i < request.count; i++)
        request.sources[i] =
            text_of(arena_format(&arena, "double f(double x) { return __builtin_pow(x, %d.5); }", i % 2));
    assert_int_equal(compile(&request), BRAZE_OK);
    assert_int_equal(request.objects[0].length, request.objects[4].length);
    assert_memory_equal(request.objects[0].data, request.objects[4].data, request.objects[0].length);

    assert_true(file_write(AT_FDCWD, in_root("3.so"), request.objects[3].data, request.objects[3].length));
    void *library = dlopen(in_root("3.so"), RTLD_NOW);
    assert_non_null(library);
    assert_true(((double (*)(double))dlsym(library, "f"))(4) == 8);
    dlclose(library);
}

static void cc_may_be_several_words_or_a_path_with_spaces(void **state) {
    (void)state;
    Request request = request_for("int x = DEFINED;");
    setenv("CC", " env  cc -DDEFINED=1", true);
    assert_int_equal(compile(&request), BRAZE_OK);
    setenv("CC", put_script("my compiler", "exec cc -DDEFINED=1 \"$@\""), true);
    assert_int_equal(compile(&request), BRAZE_OK);
}

static void a_missing_compiler_is_named(void **state) {
    (void)state;
    Request request = request_for("int x;");
    setenv("CC", "no-such-compiler;true", true);
    expect_failure(&request, "\"no-such-compiler;true\" was not found");
}

static void a_failure_shows_the_command_and_output(void **state) {
    (void)state;
    Request request = {.sources = {text_of("#error the reason"), text_of("int x;")}, .count = 2};
    expect_failure(&request, "the reason");
    assert_contains(request.status.message, "cc -shared");
    setenv("CC", put_script("dies", "kill -9 $$"), true);
    expect_failure(&request, "signal 9");
    setenv("CC", "true", true);
    expect_failure(&request, "wrote no shared object");
}

static void the_application_may_ignore_its_children(void **state) {
    (void)state;
    Request good = request_for("int x;"), bad = request_for("#error the reason");
    signal(SIGCHLD, SIG_IGN);
    assert_int_equal(compile(&good), BRAZE_OK);
    expect_failure(&bad, "the reason");
    signal(SIGCHLD, SIG_DFL);
}

static void the_fingerprint_follows_the_compiler_without_running_it(void **state) {
    (void)state;
    setenv("CC", arena_format(&arena, "env %s", put_script("compiler", "touch \"$0.ran\"")), true);
    const char *before = fingerprint(TARGET_X86_V3);
    assert_string_equal(before, fingerprint(TARGET_X86_V3));
    assert_string_not_equal(before, fingerprint(TARGET_X86_V4));
    put_script("compiler", "touch \"$0.ran\" # upgraded");
    assert_string_not_equal(before, fingerprint(TARGET_X86_V3));
    assert_int_equal(find_files("*.ran", NULL), 0);
}

// The compiler and its child hold the pipe open for as long as either lives. Returns the end to read.
static int use_hanging_compiler(const char *first) {
    assert_int_equal(mkfifo(in_root("alive"), S_IRWXU), 0);
    const char *script = arena_format(
        &arena, "%s\nexec 3>\"$TMPDIR/alive\"\nsleep 1000 &\ntouch \"$TMPDIR/started\"\nwait", first);
    setenv("CC", put_script("hangs", script), true);
    return open(in_root("alive"), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static void expect_no_process(int alive) {
    char byte;
    fcntl(alive, F_SETFL, 0);
    assert_int_equal(read(alive, &byte, 1), 0);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    close(alive);
}

static bool has_started(void *path) {
    return access(path, F_OK) == 0;
}

static void an_interruption_ends_even_a_stubborn_compiler_and_its_children(void **state) {
    (void)state;
    int alive = use_hanging_compiler("trap '' TERM");
    Request request = request_for("int x;");
    request.interruption = (Interruption){has_started, in_root("started")};
    assert_int_equal(compile(&request), BRAZE_HOST_FAILED);
    expect_no_process(alive);
    unsetenv("CC");
    request = request_for("int x;");
    assert_int_equal(compile(&request), BRAZE_OK);
}

static bool has_a_temporary_file(void *context) {
    (void)context;
    return find_files("*.o", NULL);
}

static void an_interrupted_compiler_may_remove_its_own_files(void **state) {
    (void)state;
    assert_int_equal(mkfifo(in_root("endless.h"), S_IRWXU), 0);
    Request request = request_for(arena_format(&arena, "#include \"%s\"", in_root("endless.h")));
    request.interruption.is_wanted = has_a_temporary_file;
    assert_int_equal(compile(&request), BRAZE_HOST_FAILED);
    assert_int_equal(find_files("*", NULL), 1);
}

static void a_hanging_compiler_is_given_up(void **state) {
    (void)state;
    int alive = use_hanging_compiler("");
    Request request = request_for("int x;");
    setenv("BRAZE_CC_TIMEOUT", "1", true);
    expect_failure(&request, "did not end within BRAZE_CC_TIMEOUT, which is 1 s");
    expect_no_process(alive);
    setenv("BRAZE_CC_TIMEOUT", "soon", true);
    assert_int_equal(compile(&request), BRAZE_INVALID_ARGUMENT);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(objects_load_and_are_reproducible),
        TEST(cc_may_be_several_words_or_a_path_with_spaces),
        TEST(a_missing_compiler_is_named),
        TEST(a_failure_shows_the_command_and_output),
        TEST(the_application_may_ignore_its_children),
        TEST(the_fingerprint_follows_the_compiler_without_running_it),
        TEST(an_interruption_ends_even_a_stubborn_compiler_and_its_children),
        TEST(an_interrupted_compiler_may_remove_its_own_files),
        TEST(a_hanging_compiler_is_given_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
