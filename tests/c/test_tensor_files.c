#include "braze/tensors.h"

#include "files_harness.h"

#include <stdio.h>

static braze_status status;

static const char *put_bytes(const char *name, const void *head, size_t head_bytes, const char *text,
                             const void *data, size_t data_bytes) {
    Text all = text_create(&arena);
    text_append(&all, head, head_bytes);
    text_append(&all, text, strlen(text));
    text_append(&all, data, data_bytes);
    assert_true(file_write(AT_FDCWD, in_root(name), all.data, all.length));
    return in_root(name);
}

static const char *put_npy(int version, const char *dict, const void *data, size_t bytes) {
    char head[12] = "\x93NUMPY";
    head[6] = (char)version;
    head[8] = (char)strlen(dict);
    return put_bytes("a.npy", head, version == 1 ? 10 : 12, dict, data, bytes);
}

static const char *put_safetensors(const char *name, const char *header, const void *data, size_t bytes) {
    return put_bytes(name, &(uint64_t){strlen(header)}, sizeof(uint64_t), header, data, bytes);
}

static braze_tensor_file *open_file(const char *path) {
    braze_tensor_file *file;
    if (braze_tensor_file_open(path, &file, &status) != BRAZE_OK)
        fail_msg("%s", status.message);
    return file;
}

static void assert_refused(const char *path, const char *cause) {
    braze_tensor_file *file;
    assert_int_not_equal(braze_tensor_file_open(path, &file, &status), BRAZE_OK);
    assert_contains(status.message, cause);
    assert_contains(status.message, root);
}

static void npy_of_any_version_order_and_alignment(void **state) {
    (void)state;
    const uint8_t big_endian[] = {0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 1, 0};
    const char *dicts[] = {"{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n",
                           "{\"shape\":(2L,3L,),\"fortran_order\":True,\"descr\":\">i2\"}",
                           " { 'descr' : '>i2' , 'fortran_order' : True , 'shape' : ( 2 , 3 ) } "};
    for (int version = 1; version <= 3; version++) {
        braze_tensor_file *file =
            open_file(put_npy(version, dicts[version - 1], big_endian, sizeof big_endian));
        const braze_tensor *tensor = file->tensors;
        assert_int_equal(tensor->dtype, BRAZE_INT16);
        assert_memory_equal(tensor->sizes, ((int64_t[]){2, 3}), 2 * sizeof(int64_t));
        assert_memory_equal(tensor->strides, ((int64_t[]){1, 2}), 2 * sizeof(int64_t));
        assert_int_equal((uintptr_t)tensor->data % 2, 0);
        assert_memory_equal(tensor->data, ((int16_t[]){1, 2, 3, 4, 5, 256}), sizeof big_endian);
        braze_tensor_file_close(file);
    }
}

static void bad_npy_is_refused(void **state) {
    (void)state;
    const char *cases[][3] = {
        {"'<f4'", "(3,)", "truncated"},
        {"'<f4'", "(-1,)", "a size"},
        {"'<f4'", "(1 1)", "damaged"},
        {"'<f4'", "(4611686018427387904, 4)", "too large"},
        {"'<f4'", "(99999999999999999999999,)", "too large"},
        {"'<f4'", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)", "16 dimensions"},
        {"'|O'", "()", "pickled"},
        {"'<V2'", "()", "bfloat16"},
        {"'<c8'", "()", "'<c8' is not supported"},
        {"[('a', '<f4')]", "()", "structured"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *dict = arena_format(&arena, "{'descr': %s, 'fortran_order': False, 'shape': %s}",
                                        cases[i][0], cases[i][1]);
        assert_refused(put_npy(1, dict, "12345678", 8), cases[i][2]);
    }
    assert_refused(put_npy(1, "{'descr': '<f4', 'shape': ()}", "1234", 4), "fortran_order");
    assert_refused(put_npy(4, "{}", "", 0), "version 4");
}

static void bad_safetensors_are_refused(void **state) {
    (void)state;
    const char *cases[][2] = {
        {"\"F32\", \"shape\": [3], \"data_offsets\": [0, 12]", "truncated"},
        {"\"F32\", \"shape\": [3], \"data_offsets\": [0, 8]", "does not agree"},
        {"\"F32\", \"shape\": [1], \"data_offsets\": [-4, 0]", "does not agree"},
        {"\"F32\", \"shape\": [-1, -1], \"data_offsets\": [0, 4]", "does not agree"},
        {"\"F32\", \"shape\": [4611686018427387904], \"data_offsets\": [0, 0]", "does not agree"},
        {"\"F32\", \"shape\": [2], \"data_offsets\": [0, 8]", "overlap"},
        {"\"F32\", \"shape\": 1, \"data_offsets\": [0, 4]", "needs a dtype, a shape"},
        {"\"C64\", \"shape\": [1], \"data_offsets\": [0, 8]", "dtype C64"},
        {"\"F32\", \"dtype\": \"I32\"", "not valid JSON"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *header = arena_format(
            &arena,
            "{\"a\": {\"dtype\": \"U8\", \"shape\": [1], \"data_offsets\": [0, 1]}, \"b\": {\"dtype\": %s}}",
            cases[i][0]);
        assert_refused(put_safetensors("a", header, "12345678", 8), cases[i][1]);
    }
    assert_refused(put_bytes("a", &(uint64_t){1ULL << 40}, 8, "{}", "", 0), "limit");
    assert_refused(put_bytes("a", "", 0, "PK\3\4 and so on", "", 0), "zip archive");
    assert_refused(put_bytes("a", "", 0, "", "", 0), "empty");
    assert_refused(in_root("missing"), "No such file");
}

static int32_t numbers[] = {1, 2, 3, 4, 5, 6};
static const char *const names[] = {"flag", "caf\xc3\xa9 \"turned\"", "empty"};
static const braze_tensor samples[] = {
    {(bool[]){true}, BRAZE_BOOL, 0, {0}, {0}},
    {numbers + 2, BRAZE_INT32, 2, {3, 2}, {-1, 3}},
    {NULL, BRAZE_BFLOAT16, 2, {0, 5}, {5, 1}},
};

static void assert_holds_turned_numbers(const char *path, const char *name) {
    braze_tensor_file *file = open_file(path);
    assert_string_equal(file->names[0], name);
    assert_memory_equal(file->tensors[0].data, ((int32_t[]){3, 6, 2, 5, 1, 4}), sizeof numbers);
    braze_tensor_file_close(file);
}

static void what_is_written_reads_back(void **state) {
    (void)state;
    const char *path = in_root("a");
    assert_int_equal(braze_npy_write(path, &samples[1], &status), BRAZE_OK);
    assert_holds_turned_numbers(path, "");
    assert_int_equal(braze_safetensors_write(path, names, samples, 3, &status), BRAZE_OK);
    assert_holds_turned_numbers(path, names[1]);

    assert_int_not_equal(braze_npy_write(path, &samples[2], &status), BRAZE_OK);
    assert_int_not_equal(braze_safetensors_write(path, (const char *[]){"a", "a"}, samples, 2, &status),
                         BRAZE_OK);
    assert_int_equal(braze_npy_write(in_root("no/such"), samples, &status), BRAZE_IO_FAILED);
    assert_holds_turned_numbers(path, names[1]);
    assert_int_equal(find_files(".*partial", NULL), 0);
}

static void an_index_gathers_its_shards(void **state) {
    (void)state;
    braze_safetensors_write(in_root("1.safetensors"), names, samples, 2, &status);
    braze_safetensors_write(in_root("2.safetensors"), names, samples, 3, &status);
    assert_refused(root, "several checkpoints");
    const char *index = in_root("model.safetensors.index.json");
    put_file(index,
             "\xef\xbb\xbf\r\n{\"weight_map\": {\"flag\": \"1.safetensors\", \"empty\": \"2.safetensors\"}}");
    braze_tensor_file *file = open_file(root);
    assert_int_equal(file->count, 2);
    assert_string_equal(file->names[1], "empty");
    braze_tensor_file_close(file);

    put_file(index, "{\"weight_map\": {\"empty\": \"1.safetensors\"}}");
    assert_refused(index, "lacks tensor 'empty'");
    put_file(index, "{\"weight_map\": {\"empty\": \"3.safetensors\"}}");
    assert_refused(index, "3.safetensors: No such file");
    put_file(index, "{\"weight_map\": {\"empty\": \"../2.safetensors\"}}");
    assert_refused(index, "in the index's folder");
}

// Under the sanitizers, this shows that no damage makes a reader leave its memory.
static void every_cut_and_flipped_bit_is_survived(void **state) {
    (void)state;
    braze_npy_write(in_root("0"), &samples[1], &status);
    braze_safetensors_write(in_root("1"), names, samples, 3, &status);
    for (int format = 0; format < 2; format++) {
        Text whole = read_whole(in_root(format ? "1" : "0"));
        for (size_t at = 0; at < whole.length; at++) {
            braze_tensor_file *file = NULL;
            assert_refused(put_bytes("cut", whole.data, at, "", "", 0), "");
            whole.data[at] ^= 1 << at % 8;
            braze_tensor_file_open(put_bytes("flipped", whole.data, whole.length, "", "", 0), &file, &status);
            whole.data[at] ^= 1 << at % 8;
            braze_tensor_file_close(file);
        }
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, create_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(npy_of_any_version_order_and_alignment),
        TEST(bad_npy_is_refused),
        TEST(bad_safetensors_are_refused),
        TEST(what_is_written_reads_back),
        TEST(an_index_gathers_its_shards),
        TEST(every_cut_and_flipped_bit_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
