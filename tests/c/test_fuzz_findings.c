// What the fuzzers have found, each as the least change to a sound file.
#include "package_harness.h"

#include "package/program.h"
#include "package/zipfile_write.h"

// Replaces the first occurrence.
static braze_code package_edited(const char *old, const char *new) {
    const char *json = program_json(ONLY_READS), *at = strstr(json, old);
    assert_non_null(at);
    char *edited = arena_format(&arena, "%.*s%s%s", (int)(at - json), json, new, at + strlen(old));
    return braze_package(&(braze_source){.path = export_json("edited.pt2", edited)}, 1, NULL,
                         in_root("edited.brz"), &status);
}

static void a_fixed_input_cannot_be_a_tensor(void **state) {
    (void)state;
    FAILS(package_edited("'value': " FIXED(3), "'value': " TENSOR("x")), BRAZE_INVALID_ARGUMENT,
          "is a tensor in the signature");
}

static braze_code call_edited(void (*edit)(Program *program)) {
    ZipFile *zip = zipfile_open(&arena, make_package(ONLY_READS, NULL));
    ZipWriter writer;
    assert_true(zipfile_begin(&writer, fopen(in_root("edited.brz"), "w")));
    FOR_EACH (entry, zip->entries) {
        Text content = {.data = (char *)zipfile_read(zip, entry), .length = (size_t)entry->bytes};
        if (strstr(entry->name, "programs/")) {
            Program program = program_decode(&arena, content.data, content.length);
            edit(&program);
            content = text_create(&arena);
            program_encode(&program, &content);
        }
        assert_true(zipfile_begin_entry(&writer, entry->name, (int64_t)content.length) &&
                    zipfile_append(&writer, content.data, (uint32_t)content.length));
    }
    assert_true(zipfile_end(&writer) && fclose(writer.stream) == 0);
    braze_model *model = open_model(in_root("edited.brz"));
    Exchange exchange;
    set_inputs(&exchange, ROWS);
    braze_code code = call_with(method_of(model, NULL), &exchange, &status);
    braze_items_release(exchange.outputs, OUTPUTS);
    braze_model_destroy(model);
    return code;
}

static int32_t add_size(Program *program, int64_t value) {
    PUSH(&arena, program->sizes, (ProgramSize){.left = value, .kind = SIZE_CONSTANT});
    return program->sizes.count - 1;
}

static void reverse_a_stride(Program *program) {
    const ProgramLayout *layout = &program->buffers.items[program->outputs.items[0].buffer].layout;
    program->words.items[layout->strides.first] = add_size(program, -3);
}

static void view_past_the_end(Program *program) {
    ProgramOutput *output = &program->outputs.items[0];
    *output = (ProgramOutput){output->buffer, true, program->buffers.items[output->buffer].layout,
                              add_size(program, 1)};
}

static void an_output_lies_within_its_memory(void **state) {
    (void)state;
    FAILS(call_edited(reverse_a_stride), BRAZE_INVALID_ARGUMENT, "an output has an impossible layout");
    FAILS(call_edited(view_past_the_end), BRAZE_INVALID_ARGUMENT, "an output has an impossible layout");
}

// Its last step becomes a copy of the first output onto itself.
static void copy_too_much(Program *program) {
    int32_t output = program->outputs.items[0].buffer, first = program->words.count;
    PUSH(&arena, program->words, output);
    PUSH(&arena, program->words, output);
    program->steps.items[program->steps.count - 1] = (ProgramStep){
        .kind = STEP_JUMP, .number = program->steps.count, .writes = {first, 1}, .reads = {first + 1, 1}};
    program->buffers.items[output].bytes = add_size(program, 1 << 20);
}

static void a_copy_stays_within_its_buffers(void **state) {
    (void)state;
    FAILS(call_edited(copy_too_much), BRAZE_INVALID_ARGUMENT, "past the end of a buffer");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fixed_input_cannot_be_a_tensor),
        cmocka_unit_test(an_output_lies_within_its_memory),
        cmocka_unit_test(a_copy_stays_within_its_buffers),
    };
    return cmocka_run_group_tests(tests, create_root_and_cache, remove_root);
}
