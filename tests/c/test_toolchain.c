#include "files_harness.h"

#include "compiler/toolchain.h"

#include <dlfcn.h>
#include <signal.h>

typedef struct Request {
    Text sources[5], *objects;
    int count;
    braze_status status;
} Request;

static void compile_request(void *context) {
    Request *request = context;
    request->objects =
        toolchain_compile(&arena, target_get(TARGET_PORTABLE), request->sources, request->count);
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
    if (!strstr(request->status.message, words))
        fail_msg("\"%s\" does not say \"%s\"", request->status.message, words);
}

static const char *put_script(const char *name, const char *commands) {
    put_file(in_root(name), arena_format(&arena, "#!/bin/sh\n%s\n", commands));
    chmod(in_root(name), S_IRWXU);
    return in_root(name);
}

static const char *fingerprint(TargetId id) {
    Text text = text_create(&arena);
    toolchain_fingerprint(target_get(id), &text);
    return text.data;
}

static int set_up(void **state) {
    return create_root(state) || setenv("TMPDIR", root, true) || unsetenv("CC");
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
    assert_non_null(strstr(request.status.message, "cc -shared"));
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

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(objects_load_and_are_reproducible),
        TEST(cc_may_be_several_words_or_a_path_with_spaces),
        TEST(a_missing_compiler_is_named),
        TEST(a_failure_shows_the_command_and_output),
        TEST(the_application_may_ignore_its_children),
        TEST(the_fingerprint_follows_the_compiler_without_running_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
