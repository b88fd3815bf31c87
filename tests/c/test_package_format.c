// The .brz file: how it is written, and what is said of one that is damaged, newer or for another machine.
#include "package/zipfile_write.h"
#include "package_harness.h"

// Fails the test on a wrong answer.
static braze_code load_and_call(const char *bytes, size_t length) {
    braze_model *model = NULL;
    braze_method *method;
    braze_code code = braze_model_open_memory(bytes, length, NULL, &model, &status);
    if (code == BRAZE_OK)
        code = braze_model_method(model, NULL, &method, &status);
    if (code == BRAZE_OK)
        assert_true(answers_with(method, as_stored));
    braze_model_destroy(model);
    return code;
}

static bool collect(void *text, const void *bytes, size_t length) {
    text_append(text, bytes, length);
    return true;
}

static void equal_input_gives_equal_bytes(void **state) {
    (void)state;
    braze_metadata metadata[] = {{"a", "1"}, {"b", "2"}, {"a", "1"}};
    braze_package_options options = {.metadata = metadata, .metadata_count = 2};
    Text first = read_whole(make_package(ONLY_READS, &options)), second = text_create(&arena);
    Text program = read_whole(export_program(ONLY_READS));
    assert_true(directory_remove(in_root("cache")));
    options.metadata++;
    SUCCEEDS(braze_package_write(&(braze_source){.bytes = program.data, .length = program.length}, 1,
                                 &options, collect, &second, &status));
    assert_int_equal(first.length, second.length);
    assert_memory_equal(first.data, second.data, first.length);

    ZipFile *zip = zipfile_open_memory(&arena, first.data, first.length, "");
    FOR_EACH (entry, zip->entries)
        assert_true(!entry->is_deflated && entry->offset % ZIP_ALIGNMENT == 0);
}

static bool stop_at_writing(void *context, const char *stage, int64_t done, int64_t total) {
    (void)context;
    assert_true(done <= total);
    return strcmp(stage, "writing") != 0;
}

static void a_failure_leaves_the_old_file(void **state) {
    (void)state;
    const braze_source source = {.path = export_program(ONLY_READS)}, twice[] = {source, source};
    assert_true(directory_create(in_root("out")));
    const char *path = in_root("out/model.brz");
    put_file(path, "old");
    FAILS(braze_package(&source, 1, &(braze_package_options){.progress = stop_at_writing}, path, &status),
          BRAZE_HOST_FAILED, "cancelled");
    FAILS(braze_package(twice, 2, NULL, path, &status), BRAZE_INVALID_ARGUMENT,
          "two methods are called \"model\"");
    FAILS(braze_package(&source, 1, &(braze_package_options){(const char *[]){"z80"}, .target_count = 1},
                        path, &status),
          BRAZE_INVALID_ARGUMENT, "'z80' is not a target");
    FAILS(braze_package(
              &source, 1,
              &(braze_package_options){.metadata = &(braze_metadata){"key", "\xff"}, .metadata_count = 1},
              path, &status),
          BRAZE_INVALID_ARGUMENT, "UTF-8");
    assert_string_equal(read_whole(path).data, "old");
    assert_int_equal(find_files("out/*", NULL) + find_files("out/.[!.]*", NULL), 1);
    FAILS(braze_package(&source, 1, NULL, in_root("absent/model.brz"), &status), BRAZE_IO_FAILED,
          "No such file");
}

static void a_flipped_bit_is_refused_or_harmless(void **state) {
    (void)state;
    enum { SAMPLE = 509 };
    Text file = read_whole(make_package(ONLY_READS, NULL));
    const ZipFile *zip = zipfile_open_memory(&arena, file.data, file.length, "");
    for (int64_t at = 0; at < zip->bytes; at++) {
        const ZipEntry *inside = NULL;
        FOR_EACH (entry, zip->entries)
            inside = at >= entry->offset && at < entry->offset + entry->bytes ? entry : inside;
        if (inside && inside->bytes > SAMPLE && at % SAMPLE)
            continue;
        file.data[at] = (char)(file.data[at] ^ 1 << at % 8);
        braze_code code = load_and_call(file.data, file.length);
        file.data[at] = (char)(file.data[at] ^ 1 << at % 8);
        if (inside)
            FAILS(code, BRAZE_INVALID_ARGUMENT, inside->name);
        if (code != BRAZE_OK && !strstr(status.message, "damaged"))
            fail_msg("byte %d: %s", (int)at, status.message);
    }
}

static void a_truncated_file_is_refused(void **state) {
    (void)state;
    Text file = read_whole(make_package(ONLY_READS, NULL));
    for (size_t missing = 1; missing < file.length - 2; missing += 1 + missing / 4)
        FAILS(load_and_call(file.data, file.length - missing), BRAZE_INVALID_ARGUMENT, "truncated");
    FAILS(load_and_call("", 0), BRAZE_INVALID_ARGUMENT, "is empty");
    FAILS(load_and_call("some text", 9), BRAZE_INVALID_ARGUMENT, "not a zip");
}

// Zips a package again as a user would, deflated and in a folder, with a change to its manifest.
static braze_code load_edited(const char *path, const char *old, const char *replacement) {
    ZipFile *from = zipfile_open(&arena, path);
    zipFile to = zipOpen(in_root("edited.zip"), APPEND_STATUS_CREATE);
    add_entry(to, "folder/", "", 0, 0);
    FOR_EACH (entry, from->entries) {
        const char *data = zipfile_read(from, entry), *end = data + entry->bytes;
        Text text = text_create(&arena);
        if (entry == from->entries.items) {
            const char *found = memmem(data, (size_t)entry->bytes, old, strlen(old));
            assert_non_null(found);
            text_print(&text, "%.*s%s", (int)(found - data), data, replacement);
            data = found + strlen(old);
        }
        text_append(&text, data, (size_t)(end - data));
        add_entry(to, arena_format(&arena, "folder/%s", entry->name), text.data, text.length, Z_DEFLATED);
    }
    assert_int_equal(zipClose(to, NULL), ZIP_OK);
    Text file = read_whole(in_root("edited.zip"));
    return load_and_call(file.data, file.length);
}

static void what_is_newer_is_refused_unless_it_can_be_ignored(void **state) {
    (void)state;
    const char *path = make_package(ONLY_READS, NULL);
    SUCCEEDS(load_edited(path, "\"version\"", "\"later\":[1],\"version\""));
    SUCCEEDS(
        load_edited(path, "\"programs\":[",
                    "\"programs\":[{\"target\":\"later\",\"machine\":\"x\",\"entry\":\"manifest.json\"},"));
    FAILS(load_edited(path, "\"version\":1", "\"version\":2"), BRAZE_UNSUPPORTED, "newer format, version 2");
    FAILS(load_edited(path, "\"requires\":[", "\"requires\":[\"magic\""), BRAZE_UNSUPPORTED,
          "feature \"magic\"");
    FAILS(load_edited(path, "float32", "float4"), BRAZE_UNSUPPORTED, "dtype \"float4\"");
}

static void a_manifest_must_agree_with_the_rest(void **state) {
    (void)state;
    const char *path = make_package(ONLY_READS, NULL);
    const char *edits[][2] = {{"\"offset\":0", "\"offset\":1"},     {"\"storage\":0", "\"storage\":9"},
                              {"\"slot\":0", "\"slot\":1"},         {"\"bytes\":48", "\"bytes\":64"},
                              {"[\"symbol\",0]", "[\"symbol\",1]"}, {"\"inputs\"", "\"inptus\""}};
    for (int i = 0; i < COUNT_OF(edits); i++)
        FAILS(load_edited(path, edits[i][0], edits[i][1]), BRAZE_INVALID_ARGUMENT, "damaged");
}

// The gap before them is a hole, which takes no room.
static void entries_may_lie_past_four_gigabytes(void **state) {
    (void)state;
    ZipFile *near = zipfile_open(&arena, make_package(ONLY_READS, NULL));
    FILE *stream = fopen(in_root("far.brz"), "w");
    assert_int_equal(fseeko(stream, UINT32_MAX - 1000, SEEK_SET), 0);
    ZipWriter writer;
    assert_true(zipfile_begin(&writer, stream));
    FOR_EACH (entry, near->entries)
        assert_true(zipfile_begin_entry(&writer, entry->name, entry->bytes) &&
                    zipfile_append(&writer, zipfile_read(near, entry), (uint32_t)entry->bytes));
    assert_true(zipfile_end(&writer) && fclose(stream) == 0);
    braze_model *model = open_model(in_root("far.brz"));
    assert_true(answers_with(method_of(model, NULL), as_stored));
    braze_model_destroy(model);
}

static void the_best_target_is_picked(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ONLY_READS, NULL));
    const char *best = arena_format(&arena, "%s", braze_method_target(method_of(model, NULL)));
    braze_model_destroy(model);
    const char *path = make_package(
        ONLY_READS, &(braze_package_options){(const char *[]){"portable", best}, .target_count = 2});
    model = open_model(path);
    assert_string_equal(braze_method_target(method_of(model, NULL)), best);
    braze_model_destroy(model);

    path =
        make_package(ONLY_READS, &(braze_package_options){(const char *[]){"portable"}, .target_count = 1});
    FAILS(load_edited(path, "\"machine\":\"", "\"machine\":\"not "), BRAZE_UNSUPPORTED,
          "runs on this machine. It was compiled for portable not ");
    braze_method *method;
    SUCCEEDS(braze_model_open(path, &(braze_model_options){.device = BRAZE_DEVICE_GPU}, &model, &status));
    FAILS(braze_model_method(model, NULL, &method, &status), BRAZE_UNSUPPORTED, "runs on this machine's GPU");
    braze_model_destroy(model);
}

static void other_files_are_named(void **state) {
    (void)state;
    braze_model *model;
    FAILS(braze_model_open(export_program(ONLY_READS), NULL, &model, &status), BRAZE_INVALID_ARGUMENT,
          "is an exported program");
    FAILS(braze_model_open(root, NULL, &model, &status), BRAZE_IO_FAILED, "Is a directory");
    FAILS(braze_model_open(in_root("absent"), NULL, &model, &status), BRAZE_IO_FAILED, "No such file");

    Text program = read_whole(export_program(ONLY_READS));
    *(char *)memmem(program.data, program.length, stored_weight, sizeof stored_weight) ^= 1;
    FAILS(braze_package(&(braze_source){.bytes = program.data, .length = program.length}, 1, NULL,
                        in_root("x.brz"), &status),
          BRAZE_INVALID_ARGUMENT, "does not match its checksum");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_input_gives_equal_bytes),
        cmocka_unit_test(a_failure_leaves_the_old_file),
        cmocka_unit_test(a_flipped_bit_is_refused_or_harmless),
        cmocka_unit_test(a_truncated_file_is_refused),
        cmocka_unit_test(what_is_newer_is_refused_unless_it_can_be_ignored),
        cmocka_unit_test(a_manifest_must_agree_with_the_rest),
        cmocka_unit_test(entries_may_lie_past_four_gigabytes),
        cmocka_unit_test(the_best_target_is_picked),
        cmocka_unit_test(other_files_are_named),
    };
    return cmocka_run_group_tests(tests, create_root_and_cache, remove_root);
}
