// Writes a small archive as torch.export.save would, and calls the packages made from it:
//
//     def forward(x: [n, 4], z: [2n], k = 3):   n from 0 to 8, but not 5
//         return linear(x, weight, bias) + twin + total * total, z, k, n
//
// `twin` starts equal to `bias`, and `tied` is another name for `weight`.
#ifndef BRAZE_TESTS_PACKAGE_HARNESS_H
#define BRAZE_TESTS_PACKAGE_HARNESS_H

#include "braze/compiler.h"
#include "braze/model.h"
#include "files_harness.h"

#include <minizip/zip.h>

// What the function does first.
typedef enum Prologue { ONLY_READS, ADDS_TO_TOTAL, ADDS_TO_Z } Prologue;

enum { ROWS = 2, INPUTS = 3, OUTPUTS = 4 };

static const float stored_weight[12] = {1, 2, 3, 4, 5, 6, 7, 8, -1, -2, -3, -4},
                   stored_bias[3] = {10, 20, 30};
static const float zeros[3];
static const float example_x[8 * 4] = {1, 0, 2, 0, 0, 1, 0, 3, 4, 4, 4, 4};

static braze_status status;

static inline void add_entry(zipFile zip, const char *name, const void *bytes, size_t length, int method) {
    assert_int_equal(zipOpenNewFileInZip(zip, name, NULL, NULL, 0, NULL, 0, NULL, method, 1), ZIP_OK);
    assert_int_equal(zipWriteInFileInZip(zip, bytes, (unsigned)length), ZIP_OK);
    assert_int_equal(zipCloseFileInZip(zip), ZIP_OK);
}

// In the text ' stands for " and ` for '.
static inline void add_json(zipFile zip, const char *name, char *text) {
    for (char *at = text; *at; at++)
        *at = *at == '\'' ? '"' : *at == '`' ? '\'' : *at;
    add_entry(zip, name, text, strlen(text), 0);
}

#define SYMBOL "Symbol(`s0`, positive=True, integer=True)"
#define FIXED(number) "{'as_int': " #number "}"
#define VARYING(expression, hint) "{'as_expr': {'expr_str': '" expression "', 'hint': " FIXED(hint) "}}"
#define META(sizes, strides)                                                                          \
    "{'dtype': 7, 'layout': 7, 'device': {'type': 'cpu'}, 'sizes': [" sizes "], 'strides': [" strides \
    "], 'storage_offset': " FIXED(0) "}"
#define MATRIX(rows, columns) META(rows "," FIXED(columns), FIXED(columns) "," FIXED(1))
#define TRIPLE META(FIXED(3), FIXED(1))
#define RESULT MATRIX(VARYING(SYMBOL, 2), 3)
#define DOUBLED META(VARYING("Mul(Integer(2), " SYMBOL ")", 4), FIXED(1))
#define TENSOR(name) "{'as_tensor': {'name': '" name "'}}"
#define COUNT "{'as_sym_int': {'as_name': 'n'}}"
#define ARGUMENT(name, value) "{'name': '" name "', 'kind': 1, 'arg': " value "}"
#define NODE(target, arguments, result)                                                      \
    "{'target': 'torch.ops.aten." target "', 'inputs': [" arguments "], 'outputs': [" result \
    "], 'metadata': {}}"
#define BINARY(target, self, other, result) \
    NODE(target, ARGUMENT("self", TENSOR(self)) "," ARGUMENT("other", other), TENSOR(result))
#define PARAMETER(name) "{'parameter': {'arg': {'name': '" name "'}, 'parameter_name': '" name "'}}"
#define PAYLOAD(name, file, is_parameter, meta) \
    "'" name "': {'path_name': '" file "', 'is_param': " is_parameter ", 'tensor_meta': " meta "}"
#define LEAF "{\\'type\\': null, \\'context\\': null, \\'children_spec\\': []}"
#define BRANCH(type, context, children)                                \
    "{\\'type\\': \\'builtins." type "\\', \\'context\\': \\'" context \
    "\\', \\'children_spec\\': [" children "]}"

// clang-format off
static inline char *program_json(Prologue prologue) {
    static const char *const prologues[] = {
        "",
        BINARY("add_.Tensor", "total", FIXED(1), "total_after") ",",
        BINARY("add_.Tensor", "z", FIXED(1), "z_after") ","};
    return arena_format(&arena,
        "{'schema_version': {'major': 8, 'minor': 20}, 'range_constraints': {'s0': {'min_val': 0, 'max_val': 8}},"
        " 'guards_code': ['L[`x`].size()[0] != 5'], 'graph_module': {'graph': {"
        "'inputs': [" TENSOR("weight") "," TENSOR("bias") "," TENSOR("twin") "," TENSOR("total") ","
                      TENSOR("x") "," TENSOR("z") "," FIXED(3) "],"
        "'outputs': [" TENSOR("y") "," TENSOR("z") "," FIXED(3) "," COUNT "],"
        "'nodes': [%s"
            NODE("sym_size.int", ARGUMENT("self", TENSOR("x")) "," ARGUMENT("dim", FIXED(0)), COUNT) ","
            NODE("linear.default", ARGUMENT("input", TENSOR("x")) "," ARGUMENT("weight", TENSOR("weight")) ","
                                   ARGUMENT("bias", TENSOR("bias")), TENSOR("product")) ","
            BINARY("add.Tensor", "product", TENSOR("twin"), "sum") ","
            BINARY("mul.Tensor", "total", TENSOR("total"), "square") ","
            BINARY("add.Tensor", "sum", TENSOR("square"), "y") "],"
        "'sym_int_values': {'n': " VARYING(SYMBOL, 2) "}, 'sym_bool_values': {}, 'sym_float_values': {},"
        "'tensor_values': {'weight': " MATRIX(FIXED(3), 4) ", 'bias': " TRIPLE ", 'twin': " TRIPLE
            ", 'total': " TRIPLE ", 'total_after': " TRIPLE ", 'square': " TRIPLE ", 'z': " DOUBLED
            ", 'z_after': " DOUBLED ", 'x': " MATRIX(VARYING(SYMBOL, 2), 4) ", 'product': " RESULT
            ", 'sum': " RESULT ", 'y': " RESULT "}},"
        "'signature': {'input_specs': [" PARAMETER("weight") "," PARAMETER("bias") "," PARAMETER("twin") ","
            "{'buffer': {'arg': {'name': 'total'}, 'buffer_name': 'total', 'persistent': true}},"
            "{'user_input': {'arg': " TENSOR("x") "}}, {'user_input': {'arg': " TENSOR("z") "}},"
            "{'constant_input': {'name': 'k', 'value': " FIXED(3) "}}],"
            "'output_specs': [{'user_output': {'arg': " TENSOR("y") "}}, {'user_output': {'arg': " TENSOR("z") "}},"
            "{'user_output': {'arg': " FIXED(3) "}}, {'user_output': {'arg': " COUNT "}}]},"
        "'module_call_graph': [{'fqn': '', 'signature': {'forward_arg_names': ['x', 'z', 'k'],"
            "'in_spec': '[1, " BRANCH("tuple", "null", BRANCH("tuple", "null", LEAF "," LEAF "," LEAF) ","
                                                       BRANCH("dict", "[]", "")) "]',"
            "'out_spec': '[1, " BRANCH("tuple", "null", LEAF "," LEAF "," LEAF "," LEAF) "]'}}]}}",
        prologues[prologue]);
}

static inline char *weights_json(void) {
    return arena_format(&arena, "{'config': {"
        PAYLOAD("weight", "0", "true", MATRIX(FIXED(3), 4)) "," PAYLOAD("tied", "0", "true", MATRIX(FIXED(3), 4)) ","
        PAYLOAD("bias", "1", "true", TRIPLE) "," PAYLOAD("twin", "2", "true", TRIPLE) ","
        PAYLOAD("total", "3", "false", TRIPLE) "}}");
}
// clang-format on

// Returns its path.
static inline const char *export_json(const char *name, char *json) {
    const char *path = in_root(name);
    zipFile zip = zipOpen(path, APPEND_STATUS_CREATE);
    add_entry(zip, "p/archive_format", "pt2", 3, 0);
    add_json(zip, "p/models/model.json", json);
    add_json(zip, "p/data/weights/model_weights_config.json", weights_json());
    add_entry(zip, "p/data/weights/0", stored_weight, sizeof stored_weight, 0);
    add_entry(zip, "p/data/weights/1", stored_bias, sizeof stored_bias, 0);
    add_entry(zip, "p/data/weights/2", stored_bias, sizeof stored_bias, 0);
    add_entry(zip, "p/data/weights/3", zeros, sizeof zeros, 0);
    assert_int_equal(zipClose(zip, NULL), ZIP_OK);
    return path;
}

static inline const char *export_program(Prologue prologue) {
    return export_json(arena_format(&arena, "program %d é.pt2", prologue), program_json(prologue));
}

// The tests of a group share one folder, and so one cache.
static inline int create_root_and_cache(void **state) {
    return create_root(state) || setenv("BRAZE_CACHE_DIR", in_root("cache"), true);
}

static inline void use_compiler(const char *commands) {
    setenv("CC", put_script("cc", commands), true);
}

// For packages that are never loaded.
static inline void use_stand_in_compiler(void) {
    use_compiler("while [ \"$1\" != -o ]; do shift; done\necho code >\"$2\"");
}

#define SUCCEEDS(call)                      \
    do {                                    \
        if ((call) != BRAZE_OK)             \
            fail_msg("%s", status.message); \
    } while (0)

#define FAILS(call, expected, words)            \
    do {                                        \
        assert_int_equal(call, expected);       \
        assert_contains(status.message, words); \
    } while (0)

// Returns its path. `options` may be NULL.
static inline const char *make_package(Prologue prologue, const braze_package_options *options) {
    const char *path = in_root("a package é.brz");
    SUCCEEDS(braze_package(&(braze_source){.path = export_program(prologue)}, 1, options, path, &status));
    return path;
}

static inline braze_method *method_of(braze_model *model, const char *name) {
    braze_method *method = NULL;
    SUCCEEDS(braze_model_method(model, name, &method, &status));
    return method;
}

static inline braze_model *open_model(const char *path) {
    braze_model *model = NULL;
    SUCCEEDS(braze_model_open(path, NULL, &model, &status));
    return model;
}

static inline braze_tensor vector(const float *data, int64_t length) {
    return braze_tensor_contiguous((void *)data, BRAZE_FLOAT32, 1, &length);
}

static inline braze_tensor matrix(const float *data, int64_t rows, int64_t columns) {
    return braze_tensor_contiguous((void *)data, BRAZE_FLOAT32, 2, (int64_t[]){rows, columns});
}

typedef struct Exchange {
    float z[16];
    braze_item inputs[INPUTS], outputs[OUTPUTS];
} Exchange;

static inline void set_inputs(Exchange *exchange, int64_t rows) {
    *exchange = (Exchange){.z = {1, 2, 3, 4},
                           .inputs = {{.tensor = matrix(example_x, rows, 4)},
                                      {.tensor = vector(exchange->z, 2 * rows)},
                                      {BRAZE_ITEM_INTEGER, .integer = 3}}};
}

static inline braze_code call_with(braze_method *method, Exchange *exchange, braze_status *outcome) {
    return braze_method_call(method, exchange->inputs, INPUTS, exchange->outputs, OUTPUTS, NULL, outcome);
}

// The weights that an answer should come from.
typedef struct Weights {
    const float *weight, *bias, *twin;
    float total;
} Weights;

static const Weights as_stored = {stored_weight, stored_bias, stored_bias, 0};

// Releases the outputs. The numbers are small integers, so every order of summing is exact.
static inline bool is_right(Exchange *exchange, Weights weights) {
    const braze_tensor *y = &exchange->outputs[0].tensor;
    int64_t rows = exchange->inputs[0].tensor.sizes[0];
    bool right = y->rank == 2 && y->sizes[0] == rows && y->sizes[1] == 3 &&
                 exchange->outputs[2].integer == 3 && exchange->outputs[3].integer == rows;
    for (int64_t i = 0; right && i < rows * 3; i++) {
        int64_t row = i / 3, column = i % 3;
        float sum = weights.bias[column] + weights.twin[column] + weights.total * weights.total;
        for (int k = 0; k < 4; k++)
            sum += example_x[row * 4 + k] * weights.weight[column * 4 + k];
        right = ((float *)y->data)[row * y->strides[0] + column * y->strides[1]] == sum;
    }
    braze_items_release(exchange->outputs, OUTPUTS);
    return right;
}

static inline bool answers_with(braze_method *method, Weights weights) {
    Exchange exchange;
    set_inputs(&exchange, ROWS);
    SUCCEEDS(call_with(method, &exchange, &status));
    return is_right(&exchange, weights);
}

#endif
