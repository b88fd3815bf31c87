// NumPy's .npy: a magic string, a version, a length, a Python dict as text, and then the elements.
#include "package/tensors/tensors.h"

#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = 6, LENGTH_OFFSET = 8, NEWEST_VERSION = 3, MOST_DICT_BYTES = 1 << 20, ALIGNMENT = 64 };

static const char *const codes[BRAZE_OPAQUE] = {
    [BRAZE_BOOL] = "b1",  [BRAZE_UINT8] = "u1",   [BRAZE_INT8] = "i1",    [BRAZE_UINT16] = "u2",
    [BRAZE_INT16] = "i2", [BRAZE_UINT32] = "u4",  [BRAZE_INT32] = "i4",   [BRAZE_UINT64] = "u8",
    [BRAZE_INT64] = "i8", [BRAZE_FLOAT16] = "f2", [BRAZE_FLOAT32] = "f4", [BRAZE_FLOAT64] = "f8",
};

typedef struct Parser {
    Reader *reader;
    const Content *content;
    // In a zero-terminated copy of the dict.
    char *start, *next;
    braze_tensor tensor;
    bool fortran, big_endian;
} Parser;

#define REFUSE(parser, ...) reader_refuse((parser)->reader, (parser)->content, __VA_ARGS__)

static _Noreturn void expected(const Parser *parser, const char *what) {
    REFUSE(parser, "the .npy header is damaged: expected %s at byte %td of its dict", what,
           parser->next - parser->start);
}

static bool accept(Parser *parser, const char *token) {
    parser->next += strspn(parser->next, " \t\r\n");
    bool found = has_prefix(parser->next, token);
    parser->next += found ? strlen(token) : 0;
    return found;
}

static void expect(Parser *parser, const char *token) {
    if (!accept(parser, token))
        expected(parser, token);
}

// Before each item of a dict or a tuple, whose last may be followed by a comma.
static bool has_item(Parser *parser, bool first, const char *closer) {
    if (first || accept(parser, ","))
        return !accept(parser, closer);
    expect(parser, closer);
    return false;
}

static const char *parse_string(Parser *parser) {
    char *end = accept(parser, "'") || accept(parser, "\"") ? strchr(parser->next, parser->next[-1]) : NULL;
    if (!end)
        expected(parser, "a string");
    const char *string = parser->next;
    *end = '\0';
    parser->next = end + 1;
    return string;
}

static void parse_dtype(Parser *parser) {
    if (accept(parser, "["))
        REFUSE(parser, "it holds a structured array, which is no tensor");
    const char *descr = parse_string(parser), *code = descr + (*descr && strchr("<>=|", *descr));
    parser->big_endian = *descr == '>';
    for (int dtype = 0; dtype < COUNT_OF(codes); dtype++)
        if (codes[dtype] && strcmp(codes[dtype], code) == 0) {
            parser->tensor.dtype = (braze_dtype)dtype;
            return;
        }
    REFUSE(parser, "its dtype '%.32s' is not supported: %s", descr,
           *code == 'O'   ? "it holds pickled objects"
           : *code == 'V' ? ".npy cannot name bfloat16 or float8, so save those as safetensors"
                          : "a tensor holds bools, integers or floats of up to 64 bits");
}

static void parse_order(Parser *parser) {
    parser->fortran = accept(parser, "True");
    if (!parser->fortran && !accept(parser, "False"))
        expected(parser, "True or False");
}

static void parse_shape(Parser *parser) {
    braze_tensor *tensor = &parser->tensor;
    expect(parser, "(");
    for (tensor->rank = 0; has_item(parser, tensor->rank == 0, ")"); tensor->rank++) {
        if (tensor->rank == BRAZE_MAX_RANK)
            REFUSE(parser, "the array has more than the %d dimensions that are supported", BRAZE_MAX_RANK);
        accept(parser, "");
        if (!isdigit((unsigned char)*parser->next))
            expected(parser, "a size");
        // One that overflows becomes the largest, which no file can hold.
        tensor->sizes[tensor->rank] = strtoll(parser->next, &parser->next, 10);
        // Python 2 wrote its long integers so.
        accept(parser, "L");
    }
}

static void parse_dict(Parser *parser) {
    static const struct {
        const char *name;
        void (*parse)(Parser *);
    } keys[] = {{"descr", parse_dtype}, {"fortran_order", parse_order}, {"shape", parse_shape}};
    bool seen[COUNT_OF(keys)] = {0};
    expect(parser, "{");
    for (bool first = true; has_item(parser, first, "}"); first = false) {
        const char *name = parse_string(parser);
        int key = 0;
        while (key < COUNT_OF(keys) && strcmp(keys[key].name, name) != 0)
            key++;
        if (key == COUNT_OF(keys))
            expected(parser, "descr, fortran_order or shape");
        expect(parser, ":");
        keys[key].parse(parser);
        seen[key] = true;
    }
    for (int key = 0; key < COUNT_OF(keys); key++)
        if (!seen[key])
            expected(parser, keys[key].name);
}

static void reverse_bytes(char *data, int64_t bytes, int width) {
    for (char *element = data; element < data + bytes; element += width)
        for (int low = 0, high = width - 1; low < high; low++, high--) {
            char kept = element[low];
            element[low] = element[high];
            element[high] = kept;
        }
}

bool is_npy(const Content *content) {
    return content->length >= MAGIC_BYTES && memcmp(content->bytes, MAGIC, MAGIC_BYTES) == 0;
}

void npy_read(Reader *reader, const Content *content) {
    uint32_t dict_bytes = 0;
    if (content->length < LENGTH_OFFSET + sizeof dict_bytes)
        reader_refuse(reader, content, "the file is truncated within its header");
    int version = (unsigned char)content->bytes[MAGIC_BYTES];
    if (version < 1 || version > NEWEST_VERSION)
        reader_refuse(reader, content, "it is in version %d of the .npy format, and Braze reads 1 to %d",
                      version, NEWEST_VERSION);
    size_t length_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    memcpy(&dict_bytes, content->bytes + LENGTH_OFFSET, length_bytes);
    if (dict_bytes > MOST_DICT_BYTES)
        reader_refuse(reader, content, "its header is longer than the limit of %d bytes", MOST_DICT_BYTES);
    size_t start = LENGTH_OFFSET + length_bytes + dict_bytes;
    if (start > content->length)
        reader_refuse(reader, content, "the file is truncated within its header");

    char *dict = arena_format(&reader->arena, "%.*s", (int)dict_bytes, content->bytes + start - dict_bytes);
    Parser parser = {.reader = reader, .content = content, .start = dict, .next = dict};
    parse_dict(&parser);
    int64_t bytes = lay_out_densely(&parser.tensor, parser.fortran);
    if (bytes < 0)
        reader_refuse(reader, content, "its shape is too large for any memory");
    if ((size_t)bytes > content->length - start)
        reader_refuse(reader, content,
                      "the file is truncated: its shape needs %" PRId64 " bytes, and %zu follow", bytes,
                      content->length - start);
    parser.tensor.data = content->bytes + start;
    if (parser.big_endian)
        reverse_bytes(parser.tensor.data, bytes, braze_dtype_bytes(parser.tensor.dtype));
    reader_add(reader, "", parser.tensor, bytes);
}

braze_code braze_npy_write(const char *path, const braze_tensor *tensor, braze_status *status) {
    if (bytes_to_write(path, tensor, status) < 0)
        return status->code;
    if (!codes[tensor->dtype])
        return status_set(status, BRAZE_INVALID_ARGUMENT, "%s: .npy cannot hold %s, but safetensors can",
                          path, braze_dtype_name(tensor->dtype));
    enum { DICT_OFFSET = LENGTH_OFFSET + sizeof(uint16_t), SIZE_DIGITS = 24 };
    char header[3 * ALIGNMENT + BRAZE_MAX_RANK * SIZE_DIGITS] = MAGIC "\1", *end = header + DICT_OFFSET;
    end += sprintf(end, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                   braze_dtype_bytes(tensor->dtype) == 1 ? '|' : '<', codes[tensor->dtype]);
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        end += sprintf(end, "%" PRId64 ", ", tensor->sizes[axis]);
    end = stpcpy(end, ")}");
    while ((end + 1 - header) % ALIGNMENT)
        *end++ = ' ';
    *end++ = '\n';
    uint16_t dict_bytes = (uint16_t)(end - header - DICT_OFFSET);
    memcpy(header + LENGTH_OFFSET, &dict_bytes, sizeof dict_bytes);
    return write_tensor_file(path, header, (size_t)(end - header), &tensor, 1, status);
}
